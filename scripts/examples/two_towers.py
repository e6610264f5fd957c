"""Train a two-tower retrieval model with in-batch negatives: on one core, then with each batch split over processes.

Every query is still scored against the items of the whole batch, so the two agree. The searches are synthetic.
"""

import argparse

import numpy as np

import containers as nn
from parallel import Engine, Processes, Serial

ITEMS, FEATURES, WIDTH, K, TEMPERATURE = 1000, 24, 16, 10, 0.1


def searches(rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Each query is a noisy, distorted view of the hidden traits of the item that was chosen."""
    random = np.random.default_rng(0)
    traits, view = random.normal(size=(ITEMS, 8)), random.normal(scale=0.4, size=(8, FEATURES))
    chosen = random.integers(ITEMS, size=rows)
    return np.tanh((traits[chosen] + random.normal(scale=0.5, size=(rows, 8))) @ view), chosen


def own_item(x: tuple, chosen: np.ndarray) -> tuple[tuple, np.ndarray]:
    """The right answer to query i is item i of its batch. The others are its negatives."""
    return x, np.arange(len(chosen))


def train(queries: np.ndarray, chosen: np.ndarray, engine: Engine, strategy: str) -> nn.Module:
    nn.manual_seed(0)
    query = nn.Sequential(nn.Linear(FEATURES, 64), nn.ReLU(), nn.Linear(64, WIDTH), nn.Normalize())
    item = nn.Sequential(nn.Embedding(ITEMS, WIDTH, sparse=True), nn.Normalize())
    asked, offered = nn.Input(("queries", FEATURES)), nn.Input(("items",), "int64")
    # In float64, adding up in another order hardly moves the result.
    model = nn.Model((asked, offered), query(asked) @ item(offered).T / TEMPERATURE).astype("float64")
    optimizer = nn.Adagrad(lr=0.3)
    with engine, nn.Trainer(model, nn.CrossEntropyLoss(), optimizer, engine=engine, strategy=strategy) as trainer:
        trainer.fit(((queries, chosen), chosen), epochs=5, batch_size=256, transform=own_item)
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=50_000, help="searches to train on (default: 50000)")
    size = parser.parse_args().size
    queries, chosen = searches(size + 2000)

    scores = []
    for engine, strategy in (Serial(), "auto"), (Processes(workers=2), "data"):
        model = train(queries[:size], chosen[:size], engine, strategy)
        scores.append(model((queries[size:], np.arange(ITEMS))))  # against the whole catalogue
        recall = nn.TopKAccuracy(K)
        recall.update(scores[-1], chosen[size:])
        print(f"{engine}: recall at {K} on held-out synthetic queries: {recall.result():.3f} (chance: {K / ITEMS:.3f})")
    print(f"largest difference between their scores: {np.abs(scores[0] - scores[1]).max():.1e}")


if __name__ == "__main__":
    main()
