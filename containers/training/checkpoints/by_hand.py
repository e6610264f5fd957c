"""The checkpoints that a program asks for itself."""

import contextlib
from typing import Any

from containers.training.checkpoints import files
from containers.training.checkpoints.folder import BY_FIT, BY_HAND, Folder
from containers.training.checkpoints.places import Place
from containers.training.checkpoints.run import KEEP, Record
from containers.training.checkpoints.state import TrainingState


def save(folder: Folder, state: TrainingState, call: Record | None) -> None:
    """The folder is held."""
    for place in folder.checkpoints()[:1]:
        with contextlib.suppress(files.Damaged):
            _require_same_model(place, files.read_without_arrays(place), state)
    with state.deployment.lock:
        folder.add(files.Content.of(state.capture() | {"fit": call}), KEEP)


def load(place: Place, state: TrainingState) -> Record | None:
    """Returns the record of the call of `fit` during which it was written."""
    if files.files_of(place):
        saved = files.read(place)
    elif newest := Folder(place, BY_HAND, BY_FIT).read_newest():
        saved = newest[1]
    else:
        raise FileNotFoundError(f"there is no checkpoint in {place}")
    _require_same_model(place, saved, state)
    state.restore(saved)
    call: Record | None = saved["fit"]
    return call


def _require_same_model(place: Place, saved: Any, state: TrainingState) -> None:
    if difference := state.difference_from(saved):
        raise ValueError(f"{place} holds a checkpoint of another model: {difference}")
