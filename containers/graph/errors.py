class ShapeError(ValueError):
    """Arrays do not fit the module, or each other."""


class LabelError(ValueError):
    """A label is no class of the output."""
