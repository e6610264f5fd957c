"""What one worker has of a parameter, a buffer or an optimizer's slot."""

from typing import NamedTuple

from containers.graph.values import Array, Spec, resized


class Piece(NamedTuple):
    key: int  # of the stored array
    site: int
    span: range | None = None  # all of it by default
    axis: int | None = None  # that the span lies along; by default it counts elements in C order

    def of(self, whole: Array) -> Array:
        if self.span is None:
            return whole
        index = (*[slice(None)] * (self.axis or 0), slice(self.span.start, self.span.stop))
        return (whole.reshape(-1) if self.axis is None else whole)[index]

    def spec(self, whole: Spec) -> Spec:
        if self.span is None:
            return whole
        shape = (len(self.span),) if self.axis is None else resized(whole.shape, self.axis, len(self.span))
        return Spec(shape, whole.dtype)
