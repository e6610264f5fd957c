"""`from_torch`."""

from typing import Any

from containers.formats.extras import import_extra
from containers.modules.model import Model


def from_torch(module: Any, example: Any) -> Model:
    """A `Model` of built-in modules that computes what a PyTorch module does in training, with a copy of its state.

    `example` is an array or tensor, a tuple of arguments or a dict of keywords. It fixes all sizes but the first of
    each. The model is checked against the module on it, and `FormatError` lists whatever cannot be imported.
    """
    import_extra("torch", "torch")
    from containers.formats.pytorch.capture import Capture
    from containers.formats.pytorch.checking import check
    from containers.formats.pytorch.translation import translated

    capture = Capture(module, example)
    check(model := translated(capture), capture)
    return model
