"""`torch.nn`, with the containers that it lacks."""

import functools
from collections.abc import Callable, Sequence
from types import SimpleNamespace

import torch
from torch import Tensor, nn


class Concat(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([child(x) for child in self], 1)


class Towers(nn.Sequential):
    def __init__(self, *children: nn.Module, merge: Callable[[list[Tensor]], Tensor]) -> None:
        super().__init__(*children)
        self.merge = merge

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        return self.merge([child(x) for child, x in zip(self, inputs, strict=True)])


class DenseBlock(nn.Sequential):
    """As DenseNets are usually written: each layer joins a list of all earlier features."""

    def forward(self, x: Tensor) -> Tensor:
        features = [x]
        for layer in self:
            features.append(layer(torch.cat(features, 1)))
        return torch.cat(features, 1)


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        main, shortcut = self
        y = main(x)
        y += shortcut(x)
        return y.relu_()


class Permute(nn.Module):
    def __init__(self, *dims: int) -> None:
        super().__init__()
        self.dims = dims

    def forward(self, x: Tensor) -> Tensor:
        return x.permute(self.dims)


class ChannelsLastConv1d(nn.Conv1d):
    """PyTorch has channels-last kernels only for images, so this treats a sequence as an image of one row."""

    def forward(self, x: Tensor) -> Tensor:
        geometry = (1, *self.stride), (0, *self.padding), (1, *self.dilation), self.groups
        image = x.unsqueeze(2).contiguous(memory_format=torch.channels_last)
        return nn.functional.conv2d(image, self.weight.unsqueeze(2), self.bias, *geometry).squeeze(2)


class ChannelsLastAdaptiveMaxPool1d(nn.AdaptiveMaxPool1d):
    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.adaptive_max_pool2d(x.unsqueeze(2), (1, self.output_size)).squeeze(2)


_PLAIN = vars(nn) | {
    "Concat": Concat,
    "Concatenate": lambda: functools.partial(torch.cat, dim=1),
    "DenseBlock": DenseBlock,
    "Residual": Residual,
    "Towers": Towers,
    "Permute": Permute,
    "ReLU": lambda: nn.ReLU(inplace=True),
}
PLAIN = SimpleNamespace(**_PLAIN)
TUNED = SimpleNamespace(**_PLAIN | {"Conv1d": ChannelsLastConv1d, "AdaptiveMaxPool1d": ChannelsLastAdaptiveMaxPool1d})
