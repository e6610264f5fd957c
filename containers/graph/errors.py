class ShapeError(ValueError):
    """Arrays do not fit the module, or each other."""


class LabelError(ValueError, IndexError):
    """A label, or an embedding's id, is out of range."""
