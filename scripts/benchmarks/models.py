"""The models that are timed."""

from collections.abc import Sequence

from .description import Case, Input, Layer, nn


def cbr(inputs: int, outputs: int, size: int | tuple[int, int], stride: int = 1, groups: int = 1) -> Layer:
    kernel = (size, size) if isinstance(size, int) else size
    padding = tuple(side // 2 for side in kernel)
    conv = nn.Conv2d(inputs, outputs, kernel, stride=stride, padding=padding, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU())


def mlp(inputs: int, hidden: int, outputs: int) -> Layer:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs), nn.ReLU())


def block(inputs: int, a: int, b: int, c: int, d: int, e: int, f: int) -> Layer:
    return nn.Concat(
        cbr(inputs, a, 1),
        nn.Sequential(cbr(inputs, b, 1), cbr(b, c, 3)),
        nn.Sequential(cbr(inputs, d, 1), cbr(d, e, 5)),
        nn.Sequential(nn.MaxPool2d(3, 1, 1), cbr(inputs, f, 1)),
    )


def on_images(shape: tuple[int, int, int, int], layers: Sequence[Layer], width: int, classes: int = 10) -> Case:
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, classes))
    return Case(model, shape[0], (Input(shape[1:]),))


def inception(rows: int = 64) -> Case:
    layers = [
        cbr(1, 32, 3),
        nn.MaxPool2d(2),
        block(32, 32, 48, 64, 8, 16, 16),
        block(128, 64, 64, 96, 16, 48, 32),
        nn.MaxPool2d(2),
        block(240, 96, 48, 104, 8, 24, 32),
    ]
    return on_images((rows, 1, 28, 28), layers, 256)


def dense(depth: int = 8) -> Case:
    def grow(width: int) -> Layer:
        conv = nn.Conv2d(64, 16, 3, padding=1, bias=False)
        return nn.Concat(nn.Identity(), nn.Sequential(nn.BatchNorm2d(width), nn.ReLU(), cbr(width, 64, 1), conv))

    stem = [nn.Conv2d(1, 32, 3, padding=1, bias=False), nn.MaxPool2d(2)]
    return on_images((64, 1, 28, 28), stem + [grow(32 + 16 * n) for n in range(depth)], 32 + 16 * depth)


def mlps(rows: int, inputs: int, widths: Sequence[tuple[int, int]]) -> Case:
    """Side by side, one for each pair of hidden and output widths."""
    branches = nn.Concat(*(mlp(inputs, *pair) for pair in widths))
    return Case(nn.Sequential(branches, nn.Linear(sum(last for _, last in widths), 10)), rows, (Input((inputs,)),))


def ensemble(members: int = 32, rows: int = 128) -> Case:
    return mlps(rows, 64, [(128, 16)] * members)


def text(rows: int, length: int, vocabulary: int, width: int, filters: int, sizes: Sequence[int]) -> Case:
    branches = [nn.Sequential(nn.Conv1d(width, filters, k), nn.ReLU(), nn.AdaptiveMaxPool1d(1)) for k in sizes]
    model = nn.Sequential(
        nn.Embedding(vocabulary, width),
        nn.Permute(0, 2, 1),
        nn.Concat(*branches),
        nn.Flatten(),
        nn.Linear(filters * len(sizes), 10),
    )
    return Case(model, rows, (Input((length,), vocabulary),))


def recommender(rows: int, tables: Sequence[int], width: int, floats: int, hidden: int) -> Case:
    embeddings = [nn.Embedding(size, width, sparse=True) for size in tables]
    model = nn.Sequential(
        nn.Towers(*embeddings, mlp(floats, 128, width), merge=nn.Concatenate()),
        nn.Linear(width * (len(tables) + 1), hidden),
        nn.ReLU(),
        nn.Linear(hidden, 2),
    )
    return Case(model, rows, (*(Input((), size) for size in tables), Input((floats,))), "Adagrad", lr=1e-2)


def squeezenet() -> Case:
    def conv(inputs: int, outputs: int, size: int, stride: int = 1) -> Layer:
        return nn.Sequential(nn.Conv2d(inputs, outputs, size, stride=stride, padding=size // 2), nn.ReLU())

    def fire(inputs: int, narrow: int, wide: int) -> Layer:
        return nn.Sequential(conv(inputs, narrow, 1), nn.Concat(conv(narrow, wide, 1), conv(narrow, wide, 3)))

    pool = nn.MaxPool2d(3, 2)
    layers = [conv(3, 64, 3, 2), pool, fire(64, 16, 64), fire(128, 16, 64), pool, fire(128, 32, 128)]
    return on_images((32, 3, 96, 96), [*layers, fire(256, 32, 128), pool, fire(256, 48, 192)], 384)


def resnext() -> Case:
    def halve(width: int) -> Layer:
        grouped = nn.Sequential(cbr(width, width, 1), cbr(width, width, 3, stride=2, groups=16), cbr(width, width, 1))
        return nn.Concat(grouped, cbr(width, width, 1, stride=2))

    return on_images((32, 3, 32, 32), [cbr(3, 64, 3), halve(64), halve(128), halve(256)], 512)


def mobilenet() -> Case:
    def mix(inputs: int, outputs: int, stride: int) -> Layer:
        depthwise = [cbr(inputs, inputs, size, stride, groups=inputs) for size in (3, 5)]
        return nn.Sequential(nn.Concat(*depthwise), cbr(2 * inputs, outputs, 1))

    layers = [cbr(3, 32, 3, stride=2), mix(32, 64, 1), mix(64, 128, 2), mix(128, 128, 1), mix(128, 256, 2)]
    return on_images((32, 3, 64, 64), layers, 256)


def googlenet() -> Case:
    """The widths of Szegedy et al., "Going deeper with convolutions", with batch norm and one classifier."""
    pool = nn.MaxPool2d(3, 2, 1)
    layers = [
        *(cbr(3, 64, 7, stride=2), pool, cbr(64, 64, 1), cbr(64, 192, 3), pool),
        block(192, 64, 96, 128, 16, 32, 32),
        block(256, 128, 128, 192, 32, 96, 64),
        pool,
        block(480, 192, 96, 208, 16, 48, 64),
        block(512, 160, 112, 224, 24, 64, 64),
        block(512, 128, 128, 256, 24, 64, 64),
        block(512, 112, 144, 288, 32, 64, 64),
        block(528, 256, 160, 320, 32, 128, 128),
        pool,
        block(832, 256, 160, 320, 32, 128, 128),
        block(832, 384, 192, 384, 48, 128, 128),
    ]
    return on_images((8, 3, 224, 224), layers, 1024, classes=1000)


def odd_inception() -> Case:
    layers = [
        cbr(3, 29, 3, stride=2),
        block(29, 27, 35, 51, 7, 13, 11),
        nn.Concat(cbr(102, 75, 3, stride=2), nn.MaxPool2d(3, 2, 1)),
        block(177, 61, 43, 83, 9, 21, 19),
    ]
    return on_images((37, 3, 45, 45), layers, 184, classes=7)


def inception_v3() -> Case:
    def factored(width: int, narrow: int) -> Layer:
        def sevens(outputs: int) -> Layer:
            return nn.Sequential(cbr(narrow, narrow, (1, 7)), cbr(narrow, outputs, (7, 1)))

        return nn.Concat(
            cbr(width, 64, 1),
            nn.Sequential(cbr(width, narrow, 1), sevens(64)),
            nn.Sequential(cbr(width, narrow, 1), sevens(narrow), sevens(64)),
            nn.Sequential(nn.AvgPool2d(3, 1, 1), cbr(width, 64, 1)),
        )

    return on_images((16, 3, 34, 34), [cbr(3, 96, 3, stride=2), factored(96, 48), factored(256, 64)], 256)


MODELS = {
    "inception": inception(),
    "dense": dense(),
    "towers": mlps(256, 512, [(1024, 256)] * 8),
    "ensemble": ensemble(),
    "text": text(rows=64, length=128, vocabulary=20_000, width=128, filters=128, sizes=(3, 4, 5)),
    "recommender": recommender(rows=512, tables=[100_000] * 26, width=32, floats=13, hidden=256),
}

# Models of the same kinds in other shapes, to show how far the figures above carry.
UNTUNED = {
    "squeezenet": squeezenet(),
    "resnext": resnext(),
    "mobilenet": mobilenet(),
    "googlenet": googlenet(),
    "tiny-mlps": mlps(64, 20, [(5 + 7 * n % 36, 2 + n % 7) for n in range(200)]),
    "inception-batch-1": inception(rows=1),
    "ensemble-batch-1000": ensemble(rows=1000),
    "odd-inception": odd_inception(),
    "inception-v3": inception_v3(),
    "wide-text": text(rows=50, length=60, vocabulary=8000, width=300, filters=100, sizes=(2, 3, 5, 7)),
    "wide-recommender": recommender(rows=2048, tables=[50, 3000, 40_000, 250_000] * 3, width=48, floats=20, hidden=400),
}
