class ShapeError(ValueError):
    """Arrays do not fit the module, or each other."""


class FormatError(ValueError):
    """A file or a configuration is not one that can be read."""


class LabelError(ValueError, IndexError):
    """A label, or an embedding's id, is out of range."""
