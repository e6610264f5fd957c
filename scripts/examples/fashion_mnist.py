"""Train an Inception on Fashion-MNIST, Zalando Research's 70,000 labelled pictures of clothes."""

import argparse
import itertools
import math
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from engines import ENGINES
from idx import read_idx
from inception import block, conv

from containers import (
    Accuracy,
    Adam,
    AdaptiveAvgPool2d,
    CrossEntropyLoss,
    Flatten,
    Linear,
    MaxPool2d,
    Sequential,
    Trainer,
    manual_seed,
)

CLASSES, PEAK_RATE = 10, 4e-3


def inception() -> Sequential:
    return Sequential(
        conv(1, 32, 3),
        MaxPool2d(2),
        block(32, 32, (48, 64), (8, 16), 16),
        block(128, 64, (64, 96), (16, 48), 32),
        MaxPool2d(2),
        block(240, 96, (48, 104), (8, 24), 32),
        AdaptiveAvgPool2d(1),
        Flatten(),
        Linear(256, CLASSES),
    )


@dataclass
class LinearDecay:
    """A callback that lowers the learning rate to zero over `steps`."""

    steps: int

    def on_step_end(self, trainer: Trainer, logs: dict[str, float]) -> None:
        trainer.optimizer.lr = PEAK_RATE * (1 - trainer.steps / self.steps)


def load(folder: Path, split: str) -> tuple[np.ndarray, np.ndarray]:
    """Images (N, 1, H, W) from 0 to 1, and their labels."""
    images = read_idx(folder, f"{split}-images-idx3-ubyte", rank=3)
    labels = read_idx(folder, f"{split}-labels-idx1-ubyte", rank=1)
    if len(images) != len(labels) or not len(labels):
        raise ValueError(f"the {split} files in {folder} hold {len(images)} images and {len(labels)} labels")
    if labels.max() >= CLASSES:
        raise ValueError(f"the {split} labels in {folder} must be below {CLASSES}, but one is {labels.max()}")
    return images[:, None].astype(np.float32) / 255, labels.astype(np.int64)


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument(
        "folder",
        nargs="?",
        type=Path,
        default="/usr/share/datasets/fashion-mnist",
        help="the four IDX files, gzipped or plain; Debian's dataset-fashion-mnist installs them in the default",
    )
    parser.add_argument("--engine", choices=ENGINES, default="threads", help="where the model runs")
    parser.add_argument("--workers", type=count, help="how many; None leaves it to the engine")
    parser.add_argument("--epochs", type=count, default=3, help="passes over the training images")
    parser.add_argument("--batch-size", type=count, default=64, help="images per step")
    parser.add_argument("--dtype", choices=["float32", "float64"], default="float32", help="of the model")
    parser.add_argument("--seed", type=int, default=0, help="sets the weights and the shuffling")
    parser.add_argument("--steps", type=count, metavar="N", help="print the losses of N unshuffled steps, and stop")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    try:
        (x, y), test = load(options.folder, "train"), load(options.folder, "t10k")
    except ValueError as error:
        sys.exit(f"error: {error}")

    manual_seed(options.seed)
    model, loss, optimizer, rows = (
        inception().astype(options.dtype),
        CrossEntropyLoss(),
        Adam(lr=PEAK_RATE),
        options.batch_size,
    )
    with (
        ENGINES[options.engine](options.workers) as engine,
        Trainer(
            model, loss, optimizer, engine=engine, strategy="branch", seed=options.seed, metrics=[Accuracy()]
        ) as trainer,
    ):
        if options.steps:
            for start in itertools.islice(itertools.cycle(range(0, len(x), rows)), options.steps):
                print(trainer.step(x[start : start + rows], y[start : start + rows]))
            return
        decay = LinearDecay(options.epochs * math.ceil(len(x) / rows))
        history = trainer.fit((x, y), epochs=options.epochs, batch_size=rows, validation=test, callbacks=[decay])
    print(f"test accuracy: {history['val_accuracy'][-1]:.2%}")


if __name__ == "__main__":
    main()
