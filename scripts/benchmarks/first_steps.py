"""A whole program that trains a model for a few steps, and prints when it reached each stage.

Its argument is "inception", or the number of an ensemble's branches.
"""

import json
import sys
import time


def main(name: str) -> None:
    began = time.monotonic()
    import containers

    imported = time.monotonic()
    import numpy as np

    from .models import ensemble, inception

    case, random = inception() if name == "inception" else ensemble(int(name)), np.random.default_rng(0)
    x, labels = case.batch(random), case.labels(random)
    with containers.Trainer(case.model.build(containers), containers.CrossEntropyLoss(), containers.Adam()) as trainer:
        moments = [time.monotonic()]
        trainer.fit((x, labels), epochs=0, batch_size=case.rows, progress=False)  # which plans, and runs nothing
        planning = time.monotonic() - moments[0]
        for _ in range(6):
            trainer.step(x, labels)
            moments.append(time.monotonic())
    first, *later = np.diff(moments)
    times = {"import": imported - began, "planning": planning, "first": first, "steady": np.median(later)}
    print(json.dumps(times | {"done_at": moments[1]}))


if __name__ == "__main__":
    main(sys.argv[1])
