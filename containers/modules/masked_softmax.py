"""The softmax of attention, for imported models that spell that out."""

from containers.modules.activations import Softmax
from containers.ops import rowwise


class MaskedSoftmax(Softmax):
    """A `Softmax` in which a line that is minus infinity throughout gives zeros."""

    operation = rowwise.MaskedSoftmax()
