"""ATen's layers. Each rule takes the wiring, then the operation's arguments."""

import math
from collections.abc import Sequence
from typing import Any

from containers.formats.pytorch.naming import TorchWiring
from containers.formats.pytorch.shapes import full, is_below_diagonal, transpose
from containers.formats.pytorch.values import Rule, scaled, where
from containers.formats.wiring import arithmetic, layers, shapes
from containers.formats.wiring.arithmetic import pointwise
from containers.formats.wiring.operands import Unsupported, rank_of
from containers.modules import pooling
from containers.modules.basic import Dropout
from containers.modules.component import joined
from containers.modules.elementary import Pow
from containers.modules.embedding import Embedding, EmbeddingBag
from containers.modules.masked_softmax import MaskedSoftmax
from containers.modules.merges import Add, Multiply
from containers.modules.normalization import BatchNorm1d, BatchNorm2d, GroupNorm
from containers.modules.products import MatMul
from containers.modules.rectifiers import PReLU
from containers.modules.shaping import ReduceMean, ReduceSum

_NO_INDICES = Unsupported("only the first result of the operation before it is supported")


def _per_axis(x: Any, sizes: Sequence[int] | int) -> list[int]:
    given = [sizes] if isinstance(sizes, int) else list(sizes)
    return given * (rank_of(x) - 2) if len(given) == 1 else given


def _convolution(
    w: TorchWiring, x: Any, weight: Any, bias: Any, stride: Any, padding: Any, dilation: Any, groups: int
) -> Any:
    padding = "same_upper" if padding == "same" else _per_axis(x, 0 if padding == "valid" else padding)
    return layers.convolution(w, x, weight, bias, _per_axis(x, stride), padding, _per_axis(x, dilation), groups)


def _transposed(
    w: TorchWiring, x: Any, weight: Any, bias: Any, stride: Any, padding: Any, extra: Any, groups: int, dilation: Any
) -> Any:
    stride, padding, dilation, extra = (_per_axis(x, own) for own in (stride, padding, dilation, extra))
    return layers.transposed_convolution(w, x, weight, bias, stride, padding, dilation, extra, groups)


def _max_pool(w: TorchWiring, x: Any, kernel: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool) -> Any:
    sizes: Any = [_per_axis(x, own) for own in (kernel, stride or kernel, padding, dilation)]
    return layers.max_pool(w, x, *sizes, ceil_mode=ceil_mode)  # type: ignore[misc]


def _average_pool(
    w: TorchWiring, x: Any, kernel: Any, stride: Any, padding: Any, ceil_mode: bool, counts: bool, divisor: Any = None
) -> Any:
    if divisor is not None:
        raise Unsupported("divisor_override is not supported")
    kernel, stride, padding = (_per_axis(x, own) for own in (kernel, stride or kernel, padding))
    return layers.average_pool(w, x, kernel, stride, padding, ceil_mode, counts)


def _average_in_depth(w: TorchWiring, x: Any, kernel: Any, stride: Any, padding: Any, *rest: Any) -> Any:
    """It is what PyTorch makes a local response norm of."""
    kernel, stride, padding = (_per_axis(x, own) for own in (kernel, stride or kernel, padding))
    if [*kernel[1:], *stride[1:]] != [1] * 4:
        raise Unsupported("only pooling along the depth alone is supported")
    y = _average_pool(w, shapes.reshape(w, x, (*x.shape[:3], -1)), kernel[:2], stride[:2], padding[:2], *rest)
    return shapes.reshape(w, y, (*y.shape[:3], *x.shape[3:]))


def _of_rank(rank: int, rule: Rule) -> Rule:
    """PyTorch takes an input with one axis less for a single sample."""

    def checked(w: TorchWiring, x: Any, *settings: Any) -> Any:
        if rank_of(x) == rank:
            return rule(w, x, *settings)
        y = rule(w, shapes.unsqueeze(w, x, [1]), *settings)  # the channels serve as the batch
        return [shapes.squeeze(w, y[0], [1]), _NO_INDICES] if isinstance(y, list) else shapes.squeeze(w, y, [1])

    return checked


def _upsample(mode: str) -> Rule:
    def rule(w: TorchWiring, x: Any, size: Any, *settings: Any) -> Any:
        corners, factors = (None, *settings) if mode == "nearest" else settings
        return w.call(pooling.Upsample(size and tuple(size), factors and tuple(factors), mode, corners), x)

    return rule


def _batch_norm(
    w: TorchWiring,
    x: Any,
    weight: Any,
    bias: Any,
    mean: Any,
    variance: Any,
    training: bool,
    momentum: float,
    eps: float,
    _: bool,
) -> Any:
    path = w.owner_of(mean)
    counter = None if path is None else w.state.get(joined(path, "num_batches_tracked"))
    state = {"weight": weight, "bias": bias, "running_mean": mean, "running_var": variance}
    kind, flat = (
        BatchNorm2d if rank_of(x) == 4 else BatchNorm1d,
        shapes.reshape(w, x, (*x.shape[:2], -1)) if rank_of(x) > 4 else x,
    )
    is_cumulative = path in w.momenta and w.momenta[path] is None
    layer = kind(
        x.shape[1], eps, None if is_cumulative else momentum, weight is not None or bias is not None, mean is not None
    )
    layer.frozen_statistics = not training
    if not layer.own_state():
        return shapes.reshape(w, w.call(layer, flat), x.shape)
    if (counter or mean is None or not training) and (y := w.layer(layer, flat, **state, num_batches_tracked=counter)):
        return shapes.reshape(w, y, x.shape)
    if training or weight is None or bias is None:
        raise Unsupported("its weights and statistics must be those of one BatchNorm module")
    return layers.batch_norm(w, x, weight, bias, mean, variance, eps)


def _group_norm(w: TorchWiring, x: Any, groups: int, weight: Any, bias: Any, eps: float, _: bool = True) -> Any:
    if weight is None and bias is None:
        return w.call(GroupNorm(groups, x.shape[1], eps, affine=False), x)
    if weight is None:
        raise Unsupported("a bias without a weight is not supported")
    return layers.group_norm(w, x, groups, weight, bias, eps)


def _instance_norm(w: TorchWiring, x: Any, weight: Any, bias: Any, mean: Any, *settings: Any) -> Any:
    if mean is not None:
        raise Unsupported("track_running_stats is not supported")
    return _group_norm(w, x, x.shape[1], weight, bias, eps=settings[3])


def _rms_norm(w: TorchWiring, x: Any, shape: Sequence[int], weight: Any, eps: float | None) -> Any:
    square = shapes.reduce(w, ReduceMean, pointwise(w, Pow(2), x), range(-len(shape), 0), True)
    square = pointwise(w, Add(), square, 2.0 ** (-52 if x.dtype.itemsize == 8 else -23) if eps is None else eps)
    return pointwise(w, Multiply(), x, pointwise(w, Pow(-0.5), square), *([] if weight is None else [weight]))


def _weight_norm(w: TorchWiring, direction: Any, length: Any, axis: int) -> Any:
    others = [own for own in range(rank_of(direction)) if own != axis]
    square = shapes.reduce(w, ReduceSum, pointwise(w, Pow(2), direction), others, True)
    return pointwise(w, Multiply(), direction, pointwise(w, Multiply(), length, pointwise(w, Pow(-0.5), square)))


def _bilinear(w: TorchWiring, a: Any, b: Any, weight: Any, bias: Any) -> Any:
    halfway = arithmetic.linear(w, b, shapes.reshape(w, weight, (-1, weight.shape[2])))
    halfway = shapes.reshape(w, halfway, (*b.shape[:-1], *weight.shape[:2]))
    y = shapes.reduce(w, ReduceSum, pointwise(w, Multiply(), halfway, shapes.unsqueeze(w, a, [-2])), [-1], False)
    return y if bias is None else pointwise(w, Add(), y, bias)


def _prelu(w: TorchWiring, x: Any, weight: Any) -> Any:
    return _as_layer(w, PReLU(weight.shape[0]), x, weight)


def _as_layer(w: TorchWiring, layer: Any, x: Any, weight: Any) -> Any:
    if (y := w.layer(layer, x, weight=weight)) is None:
        raise Unsupported("its weight must be a module's own, named 'weight', and always used with the same settings")
    return y


def _embedding(w: TorchWiring, table: Any, ids: Any, padding: int, by_frequency: bool, sparse: bool) -> Any:
    if by_frequency:
        raise Unsupported("scale_grad_by_freq is not supported")
    layer = Embedding(table.shape[0], table.shape[1], None if padding < 0 else padding, sparse=sparse)
    if sparse or padding >= 0:
        return _as_layer(w, layer, ids, table)
    return w.layer(layer, ids, weight=table) or shapes.gather(w, table, ids)


def _embedding_bag(
    w: TorchWiring, table: Any, ids: Any, offsets: Any, by_frequency: bool, mode: int, sparse: bool, *rest: Any
) -> Any:
    sample_weights, includes_last, padding = (*rest, None)[:3]
    if by_frequency or sample_weights is not None or includes_last:
        raise Unsupported("scale_grad_by_freq, per_sample_weights and include_last_offset are not supported")
    layer = EmbeddingBag(
        table.shape[0], table.shape[1], mode=("sum", "mean", "max")[mode], sparse=sparse, padding_idx=padding
    )
    return [_as_layer(w, layer, (ids, offsets), table), *[_NO_INDICES] * 3]


def _dropout(w: TorchWiring, x: Any, p: float, training: bool = True) -> Any:
    return w.call(Dropout(p), w.symbol(x)) if training and p else x


def _channel_dropout(w: TorchWiring, x: Any, p: float, training: bool) -> Any:
    ones = full(w, (*x.shape[:2], *[1] * (rank_of(x) - 2)), 1)
    return pointwise(w, Multiply(), x, _dropout(w, ones, p)) if training and p else x


def _bernoulli(w: TorchWiring, x: Any, p: Any = None) -> Any:
    """In inference this gives the mean, p, which is what makes stochastic depth vanish there."""
    if not isinstance(p, float):
        raise Unsupported("the probability must be one number")
    return scaled(w, _dropout(w, full(w, x.shape, 1), 1 - p), p)


def _attention(
    w: TorchWiring,
    query: Any,
    key: Any,
    value: Any,
    mask: Any,
    p: float,
    is_causal: bool,
    scale: Any,
    enable_gqa: bool = False,
) -> Any:
    if enable_gqa and key.shape[-3] != query.shape[-3]:
        raise Unsupported("enable_gqa is not supported")
    query = scaled(w, query, query.shape[-1] ** -0.5 if scale is None else scale)
    scores = w.call(MatMul(), query, transpose(w, key))
    for own in (mask, is_below_diagonal(w, scores) if is_causal else None):
        if own is not None:  # added, since a mask is much smaller than the scores, and adding has a kernel
            bias = where(w, own, full(w, (), 0), -math.inf) if own.dtype == bool else own
            scores = pointwise(w, Add(), scores, bias)
    return w.call(MatMul(), _dropout(w, w.call(MaskedSoftmax(-1), scores), p), value)


def _adaptive(kind: Any) -> Rule:
    def rule(w: TorchWiring, x: Any, size: Sequence[int]) -> Any:
        y = w.call(kind(tuple(size)), x)
        return [y, _NO_INDICES] if kind.takes_maximum else y

    return _of_rank(kind.axes + 2, rule)


RULES: dict[str, Rule] = {
    **dict.fromkeys(("conv1d", "conv2d"), _convolution),
    **dict.fromkeys(("conv_transpose1d", "conv_transpose2d"), _transposed),
    **dict.fromkeys(("upsample_nearest1d", "upsample_nearest2d"), _upsample("nearest")),
    "_weight_norm": _weight_norm,
    "adaptive_avg_pool1d": _adaptive(pooling.AdaptiveAvgPool1d),
    "adaptive_avg_pool2d": _adaptive(pooling.AdaptiveAvgPool2d),
    "adaptive_max_pool1d": _adaptive(pooling.AdaptiveMaxPool1d),
    "adaptive_max_pool2d": _adaptive(pooling.AdaptiveMaxPool2d),
    "avg_pool1d": _of_rank(3, _average_pool),
    "avg_pool2d": _of_rank(4, _average_pool),
    "avg_pool3d": _average_in_depth,
    "batch_norm": _batch_norm,
    "bernoulli": _bernoulli,
    "bilinear": _bilinear,
    "dropout": _dropout,
    "embedding": _embedding,
    "embedding_bag": _embedding_bag,
    "feature_dropout": _channel_dropout,
    "group_norm": _group_norm,
    "instance_norm": _instance_norm,
    "layer_norm": lambda w, x, shape, weight, bias, eps, _: layers.layer_norm(w, x, len(shape), weight, bias, eps),
    "linear": arithmetic.linear,
    "max_pool1d": _of_rank(3, _max_pool),
    "max_pool2d": _of_rank(4, _max_pool),
    "prelu": _prelu,
    "rms_norm": _rms_norm,
    "scaled_dot_product_attention": _attention,
    "upsample_bilinear2d": _upsample("bilinear"),
    "upsample_linear1d": _upsample("linear"),
}
