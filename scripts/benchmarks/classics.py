"""Well-known networks for 224 x 224 images, which are built in PyTorch and then imported."""

from dataclasses import replace

from .description import Case, Layer, nn
from .models import cbr, googlenet, on_images

_IMAGES = (4, 3, 224, 224)
_STEM = cbr(3, 64, 7, stride=2), nn.MaxPool2d(3, 2, 1)


def densenet121(growth: int = 32) -> Case:
    """The widths of Huang et al., "Densely connected convolutional networks"."""

    def normed_conv(inputs: int, outputs: int, size: int) -> tuple[Layer, ...]:
        return nn.BatchNorm2d(inputs), nn.ReLU(), nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=False)

    def grow(inputs: int) -> Layer:
        return nn.Sequential(*normed_conv(inputs, 4 * growth, 1), *normed_conv(4 * growth, growth, 3))

    layers, width = [*_STEM], 64
    for index, depth in enumerate((6, 12, 24, 16)):
        if index:
            layers += *normed_conv(width, width // 2, 1), nn.AvgPool2d(2)
            width //= 2
        layers.append(nn.DenseBlock(*(grow(width + growth * n) for n in range(depth))))
        width += growth * depth
    return on_images(_IMAGES, [*layers, nn.BatchNorm2d(width), nn.ReLU()], width, classes=1000)


def resnet50() -> Case:
    """The widths of He et al., "Deep residual learning for image recognition", with the stride in the 3 x 3 layers."""

    def projection(inputs: int, outputs: int, stride: int = 1) -> Layer:
        return nn.Sequential(nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs))

    layers, width = [*_STEM], 64
    for stage, depth in enumerate((3, 4, 6, 3)):
        for index in range(depth):
            narrow, stride = 64 << stage, 2 if stage and not index else 1
            main = nn.Sequential(cbr(width, narrow, 1), cbr(narrow, narrow, 3, stride), projection(narrow, 4 * narrow))
            layers.append(nn.Residual(main, nn.Identity() if index else projection(width, 4 * narrow, stride)))
            width = 4 * narrow
    return on_images(_IMAGES, layers, width, classes=1000)


# At a higher rate, rounding alone sets the first losses of such deep networks too far apart to compare them.
CLASSICS = {
    name: replace(case, rows=_IMAGES[0], lr=1e-5)
    for name, case in {"googlenet": googlenet(), "densenet-121": densenet121(), "resnet-50": resnet50()}.items()
}
