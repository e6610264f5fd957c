"""Train a small Inception on handwritten digits, with its branches spread over two workers.

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits", by E. Alpaydin and C. Kaynak.
"""

import argparse

from engines import ENGINES
from inception import block, conv
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from containers import Accuracy, Adam, CrossEntropyLoss, Flatten, Linear, MaxPool2d, Sequential, Trainer, manual_seed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", choices=ENGINES, default="ray", help="where the branches run (default: ray)")
    parser.add_argument("--seed", type=int, default=0, help="sets the weights and the shuffling (default: 0)")
    options = parser.parse_args()

    digits = load_digits()
    images, labels = digits.images[:, None].astype("float32") / 16, digits.target
    x, x_test, y, y_test = train_test_split(images, labels, test_size=0.25, stratify=labels, random_state=0)

    manual_seed(options.seed)
    model = Sequential(conv(1, 16, 3), block(16, 16, (16, 24), (8, 16), 8), MaxPool2d(2), Flatten(), Linear(1024, 10))
    print(model, end="\n\n", flush=True)

    loss, optimizer = CrossEntropyLoss(), Adam(lr=3e-3)
    with (
        ENGINES[options.engine](2) as engine,
        Trainer(
            model, loss, optimizer, engine=engine, strategy="branch", seed=options.seed, metrics=[Accuracy()]
        ) as trainer,
    ):
        trainer.fit((x, y), epochs=4, batch_size=50)
        optimizer.lr /= 10
        trainer.fit((x, y), epochs=2, batch_size=50)
        print(f"\n{trainer.explain()}\n")
        accuracy = trainer.evaluate((x_test, y_test))["accuracy"]
    print(f"test accuracy: {accuracy:.2%} on {len(y_test)} held-out digits")


if __name__ == "__main__":
    main()
