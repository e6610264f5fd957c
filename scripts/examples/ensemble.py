"""Train 200 small networks as one model, and let Ray Tune choose their learning rate.

Each member learns as it would alone, and their mean score beats the average member. The data is synthetic.
It needs `ray[tune]`.
"""

import argparse
import tempfile

import numpy as np
from ray import tune

import containers as nn
from parallel import Ray

MEMBERS, FEATURES, CLASSES = 200, 16, 4


def points(rows: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Each class is a few overlapping blobs."""
    centres, random = np.random.default_rng(0).normal(size=(10 * CLASSES, FEATURES)), np.random.default_rng(seed)
    blob = random.integers(len(centres), size=rows)
    return (centres[blob] + random.normal(scale=0.7, size=(rows, FEATURES))).astype("float32"), blob % CLASSES


def trial(config: dict[str, float]) -> dict[str, float]:
    nn.manual_seed(0)
    members = [nn.Sequential(nn.Linear(FEATURES, 12), nn.ReLU(), nn.Linear(12, CLASSES)) for _ in range(MEMBERS)]
    model, loss = nn.Branches(*members, merge=nn.Stack()), nn.PerMember(nn.CrossEntropyLoss())
    (x, y), validation, (x_test, y_test) = points(config["size"], 1), points(2000, 2), points(2000, 3)
    # The default engine stays within the trial's CPU.
    with nn.Trainer(model, loss, nn.Adam(lr=config["lr"]), metrics=[nn.Accuracy()]) as trainer:
        trainer.fit((x, y), epochs=10, batch_size=100, progress=False)
        chosen_by = trainer.evaluate(validation, batch_size=100)["accuracy"]
    scores = model(x_test)  # (rows, members, classes)
    return {
        "validation": chosen_by,
        "ensemble": np.mean(scores.mean(1).argmax(1) == y_test),
        "member": np.mean(scores.argmax(2) == y_test[:, None]),
        "majority": np.mean(np.bincount(y).argmax() == y_test),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=5000, help="rows to train on (default: 5000)")
    parser.add_argument("--rates", type=float, nargs="+", default=[1e-3, 1e-2, 1e-1], help="learning rates to try")
    options = parser.parse_args()

    # Tune runs inside `with Ray`. Outside it, Tune would start a Ray that listens on every interface.
    with tempfile.TemporaryDirectory() as folder, Ray("local", workers=1):
        space = {"size": options.size, "lr": tune.grid_search(options.rates)}
        results = tune.Tuner(trial, param_space=space, run_config=tune.RunConfig(storage_path=folder, verbose=0)).fit()
    for result in results:
        print(f"learning rate {result.config['lr']:g}: validation accuracy {result.metrics['validation']:.3f}")
    best = results.get_best_result("validation", "max").metrics
    baselines = f"its average member: {best['member']:.3f}, the majority: {best['majority']:.3f}"
    print(f"the best ensemble's accuracy on held-out synthetic points: {best['ensemble']:.3f} ({baselines})")


if __name__ == "__main__":
    main()
