"""Train a wide-and-deep click model from Parquet files, streamed by Ray Data, on two Ray workers.

The clicks are synthetic, and the files are temporary. It needs `branchwise[data]`.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
import ray.data

import containers as nn
from parallel import Ray

USERS, ADS, WIDTH = 500, 200, 8


def write_clicks(folder: Path, rows: int) -> None:
    """Each user and ad has a click rate to memorise. A price puts people off, unless its discount is large."""
    random = np.random.default_rng(0)
    eagerness, appeal = random.normal(size=USERS), random.normal(size=ADS)
    for number, part in enumerate(["train"] * 4 + ["test"]):
        user, ad = random.integers([USERS, ADS], size=(rows // 4, 2)).T
        price, discount = random.standard_normal((2, rows // 4), "float32")
        logit = eagerness[user] + appeal[ad] + price * (2 * discount - 1) - 1
        clicked = (logit > random.logistic(size=logit.shape)).astype("float32")
        table = pyarrow.table({"user": user, "ad": ad, "price": price, "discount": discount, "clicked": clicked})
        pyarrow.parquet.write_to_dataset(table, folder / part, basename_template=f"{number}-{{i}}.parquet")


def read_clicks(folder: Path) -> nn.Columns:
    dataset = ray.data.read_parquet(str(folder))
    return nn.Columns(dataset, inputs={"user": "user", "ad": "ad", "offer": ["price", "discount"]}, target="clicked")


def features(width: int, offer: nn.Module, merge: nn.Module) -> nn.Module:
    user, ad = nn.Embedding(USERS, width, sparse=True), nn.Embedding(ADS, width, sparse=True)
    return nn.Towers({"user": user, "ad": ad, "offer": offer}, merge=merge)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=100_000, help="rows to train on (default: 100000)")
    size = parser.parse_args().size

    nn.manual_seed(0)
    wide = features(1, nn.Linear(2, 1), nn.Add())
    top = nn.Sequential(nn.Linear(2 * WIDTH + 2, 64), nn.ReLU(), nn.Linear(64, 1))
    deep = nn.Sequential({"features": features(WIDTH, nn.Identity(), nn.Concatenate()), "top": top})
    model = nn.Sequential({"paths": nn.Branches({"wide": wide, "deep": deep}, merge=nn.Add()), "logit": nn.Reshape(-1)})
    loss = nn.BCEWithLogitsLoss()
    optimizers = [nn.Adagrad(lr=0.5, params="paths.wide.*"), nn.Adam(lr=1e-2, params="paths.deep.*")]

    # Datasets are made inside `with Ray`. Outside it, Ray Data would start a Ray that listens on every interface.
    with (
        tempfile.TemporaryDirectory() as scratch,
        Ray(workers=2) as engine,
        nn.Trainer(model, loss, optimizers, engine=engine, strategy="branch", metrics=[nn.AUC()]) as trainer,
    ):
        write_clicks(folder := Path(scratch), size)
        trainer.fit(read_clicks(folder / "train"), epochs=2, batch_size=256)
        print(trainer.explain())
        auc = trainer.evaluate(read_clicks(folder / "test"))["auc"]
    print(f"AUC on held-out synthetic clicks: {auc:.3f} (a constant score: 0.500)")


if __name__ == "__main__":
    main()
