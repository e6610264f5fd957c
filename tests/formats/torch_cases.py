"""PyTorch modules that between them use every operation that can be imported."""

import torch
import torch.nn.functional as F
from torch import nn


class Net(nn.Module):
    """`function(self, *inputs)`, with those attributes."""

    def __init__(self, function, **attributes):
        super().__init__()
        self.function = function
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def parameter(*shape):
    return nn.Parameter(torch.randn(shape))


def each(*modules):
    return Net(lambda net, x: [part(x) for part in net.parts], parts=nn.ModuleList(modules))


def normal(*shape):
    return lambda rows: torch.randn(rows, *shape, dtype=torch.float64)


def ids(rows):
    return torch.randint(6, (rows, 3))


def functions(_, x):
    p = x.abs() + 0.5
    unary = torch.abs, torch.ceil, torch.cos, torch.erf, torch.exp, torch.floor, torch.round, torch.sign, torch.sin
    return (
        *(function(x) for function in (*unary, torch.square, torch.neg, torch.tanh, torch.sigmoid, F.logsigmoid)),
        *(function(p) for function in (torch.log, torch.log1p, torch.sqrt, torch.rsqrt, torch.reciprocal)),
        *(
            x.add(p, alpha=2),
            1 - x,
            x - p,
            2 / p,
            x / p,
            p**x,
            p**1.3,
            2**x,
            x * x.sigmoid(),
            x % p,
            x.fmod(p),
            (x // p).detach(),
        ),
        *(x.clamp(-0.5, 0.5), x.clamp(min=0), x.clamp_min(0.1), x.clamp_max(0.1), x.clamp(-p / 2, p / 2)),
        *(x.maximum(p - 1), torch.min(x, -x), torch.where(x > 0, x, p), x.masked_fill((x < 0) & ~(p >= 1), 3)),
        *(x.div(p / 9, rounding_mode="trunc"), (x <= 0).logical_or(x == p), x * (x != 0).long(), x.detach() * x),
        *(x / x.shape[0], x.float().double(), F.glu(x), F.normalize(x), F.cosine_similarity(x, p), x.clone().relu_()),
    )


def reductions(_, x):
    return (
        *(
            x.sum(),
            x.sum(0),
            x.mean((1, 2), True),
            x.mean(-1),
            x.amax(1),
            x.amin((0, 2)),
            x.max(),
            *x.max(1),
            *x.min(2, True),
        ),
        *(x.argmax(1), x.argmin(), x.var(), x.var(1, False, True), x.std(0), x.var(2, correction=2), x.norm(dim=1)),
        *(x.norm(1, 2), (x > 0).sum(1), x.softmax(1), x.log_softmax(-1), x @ x.mT, x[:, 0].T.mm(x[:, 1])),
        *(torch.einsum("nab,mcb->nmac", x, x), torch.baddbmm(x[:, :, :1], x, x.transpose(1, 2), beta=2, alpha=0.5)),
    )


def views(_, x):
    rows = x.size(0)
    return (
        *(x.view(rows, -1), x.reshape(-1, 2), x.reshape(rows * 2, 2, -1), x.flatten(0, 1), x.unflatten(2, (2, 3))),
        *(x.permute(2, 0, 1), x.movedim(0, 2), x[:, None].squeeze(), x.unsqueeze(-1).expand(-1, -1, -1, 2), x[-1]),
        *(x[:, 1:, ::2], x[1:], x[: rows - 1], x[..., -2], x.narrow(2, 1, 3), x.flip(0, 2), x.roll((1, -2), (1, 2))),
        *(*x.chunk(4, 2), *x.split([1, 3], 1), *x.unbind(1), torch.cat([x, x.float()], -1), torch.stack([x, x * 2], 2)),
        *(x.repeat(2, 1, 3), x.repeat_interleave(2, 1), x[:, [2, 0]], x[torch.arange(rows), x[:, :, 0].argmax(1)]),
        *(x.index_select(2, torch.tensor([5, 5])), x.gather(2, x.argmax(2, True)), x.tril(), x.triu(1), x.view_as(x)),
        *(F.pad(x, (1, 2, -1, 1), value=2), *(F.pad(x, (2, 1), mode) for mode in ("reflect", "replicate", "circular"))),
        *(x + x.new_ones(rows, 1, 6) + torch.full_like(x, 2) + torch.zeros(6), torch.arange(2, 3 * rows + 2, 3)),
    )


def recommending(net, x):
    above, below = torch.triu_indices(4, 4, 1), torch.tril_indices(4, 3, -1)
    products, masked = x @ x.mT, x.masked_fill(x < x.mean(2, True), -torch.inf)
    return (
        *(products[:, above[0], above[1]], products[:, below[0], below[1]], F.one_hot(x.argmax(2), 6)),
        *((1000 * x).logsumexp((0, 2), True), masked.logsumexp(-1), F.pairwise_distance(x, x.flip(1))),
        *(net.pairs(x, x[..., :2]), F.pairwise_distance(x, 2 * x, 1, keepdim=True)),
    )


def scanning(_, x):
    holed = x.masked_fill(x > 1, torch.nan).masked_fill(x < -1, -torch.inf).masked_fill(x.abs() < 0.2, torch.inf)
    return (
        *(x.cumsum(2), (x > 0).cumsum(1), (x > 1).any(1), (x > -1).all(2, True), x.any()),
        *(holed.isnan(), holed.nan_to_num(1, 2, 3), holed.nan_to_num().sign()),
    )


def without_spread(_, x):
    zeros = x - x.detach()
    return zeros.std(1), zeros.norm(dim=1), zeros.norm(dim=1) > 0


def free_weights(net, x):
    tokens = torch.cat([net.token.expand(x.shape[0], -1, -1), x], 1)
    tokens = F.linear(tokens, net.w, net.b) @ net.w + net.offset
    return F.conv1d(tokens, net.filters / net.filters.norm(), padding=1), F.layer_norm(tokens, (6,), net.b)


def attention(net, x):
    mask = (x[:, :, 0] > 0) & (torch.arange(4) > 0)
    return (
        net.encoder(x),
        *net.heads(x, 2 * x, x, key_padding_mask=mask),
        F.scaled_dot_product_attention(x, x, x, is_causal=True, scale=0.3),
        F.scaled_dot_product_attention(x, x, x, attn_mask=mask[:, :, None]),
    )


CASES = {
    "functions": (lambda: Net(functions), normal(6)),
    "reductions": (lambda: Net(reductions), normal(4, 6)),
    "views": (lambda: Net(views), normal(4, 6)),
    "recommending": (lambda: Net(recommending, pairs=nn.Bilinear(6, 2, 3)), normal(4, 6)),
    "scanning": (lambda: Net(scanning), normal(4, 6)),
    "without spread": (lambda: Net(without_spread), normal(6)),
    "activations": (
        lambda: each(
            *(kind() for kind in (nn.ReLU, nn.ReLU6, nn.ELU, nn.SELU, nn.GELU, nn.SiLU, nn.Mish, nn.Hardtanh)),
            *(nn.Hardswish(), nn.Hardsigmoid(), nn.LeakyReLU(0.2), nn.GELU("tanh"), nn.Softplus(2), nn.PReLU(6)),
            *(nn.BatchNorm1d(6, momentum=None), nn.BatchNorm1d(6, affine=False), nn.RMSNorm(6), nn.Linear(6, 2, False)),
        ),
        normal(6),
    ),
    "series": (
        lambda: each(
            *(nn.Conv1d(4, 2, 3, padding="same", dilation=2), nn.MaxPool1d(2), nn.AvgPool1d(3, 2, 1), nn.LayerNorm(6)),
            *(nn.AdaptiveAvgPool1d(4), nn.AdaptiveMaxPool1d(1), nn.Upsample(9, mode="linear"), nn.Upsample(None, 2)),
            *(nn.BatchNorm1d(4, track_running_stats=False), nn.AdaptiveAvgPool2d(2), nn.Linear(6, 3)),
        ),
        normal(4, 6),
    ),
    "images": (
        lambda: each(
            *(nn.Conv2d(4, 6, 3, 2, (1, 0), groups=2), nn.Conv2d(4, 2, 3, padding=1, padding_mode="reflect")),
            *(nn.MaxPool2d(3, 2, ceil_mode=True), nn.AvgPool2d(3, 2, 1, count_include_pad=False), nn.BatchNorm2d(4)),
            *(nn.AdaptiveAvgPool2d((None, 2)), nn.AdaptiveMaxPool2d(2), nn.GroupNorm(2, 4), nn.InstanceNorm2d(4)),
            *(nn.Upsample(None, 1.5), nn.Upsample((9, 4), None, "bilinear", True), nn.PixelShuffle(2), nn.Flatten()),
            *(nn.ConvTranspose2d(4, 2, 3, 2, 1, 1, 2), nn.Sequential(nn.Flatten(2), nn.ConvTranspose1d(4, 2, 2, 3))),
            *(nn.LocalResponseNorm(3, 0.1), nn.utils.parametrizations.weight_norm(nn.Conv2d(4, 2, 3))),
            *(nn.ChannelShuffle(2), nn.Sequential(nn.ZeroPad2d((0, 1, 0, 1)), nn.Conv2d(4, 2, 3, 2))),
        ),
        normal(4, 6, 7),
    ),
    "ids": (
        lambda: each(nn.Embedding(6, 2, padding_idx=1), *(nn.EmbeddingBag(6, 2, mode=own) for own in ("sum", "max"))),
        ids,
    ),
    "free weights": (
        lambda: Net(
            free_weights,
            token=parameter(1, 1, 6),
            w=parameter(6, 6),
            b=parameter(6),
            filters=parameter(2, 5, 3),
            unused=nn.BatchNorm1d(2),
            offset=nn.Buffer(torch.ones(6), persistent=False),
        ),
        normal(4, 6),
    ),
    "attention": (
        lambda: Net(
            attention,
            encoder=nn.TransformerEncoderLayer(6, 2, 8, dropout=0, batch_first=True),
            heads=nn.MultiheadAttention(6, 3, batch_first=True),
        ),
        normal(4, 6),
    ),
    "a bare layer": (lambda: nn.BatchNorm1d(6), normal(6)),
}
