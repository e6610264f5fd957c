"""A user's job: FOLDER ROWS EPOCHS OUTPUT. It is uploaded with the examples, whose data and model it takes."""

import json
import sys
from pathlib import Path

from containers import Accuracy, Adam, CrossEntropyLoss, Trainer, manual_seed, save
from parallel import Ray


class Hosts:
    def on_epoch_end(self, trainer, logs):
        print("hosts:", json.dumps(sorted(own.host for own in trainer.explain().workers if own.state_bytes)))


if __name__ == "__main__":
    from fashion_mnist import inception, load  # beside this file only once it is uploaded

    folder, rows, epochs, output = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]), Path(sys.argv[4])
    data = tuple(array[:rows] for array in load(folder, "train"))
    manual_seed(0)
    model, loss, optimizer = inception(), CrossEntropyLoss(), Adam(lr=1e-3)
    with (
        Ray(min_workers=2, timeout=5) as engine,
        Trainer(model, loss, optimizer, engine=engine, strategy="branch", metrics=[Accuracy()]) as trainer,
    ):
        trainer.fit(data, epochs=epochs, batch_size=16, checkpoint_dir=output / "run", callbacks=[Hosts()])
    save(model, output / "model.safetensors")
