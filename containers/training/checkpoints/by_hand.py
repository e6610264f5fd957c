"""The checkpoints that a program asks for itself."""

from containers.training.checkpoints import files
from containers.training.checkpoints.folder import BY_FIT, BY_HAND, Folder
from containers.training.checkpoints.places import Place
from containers.training.checkpoints.run import Record
from containers.training.checkpoints.state import TrainingState


def save(place: Place, state: TrainingState, call: Record | None) -> None:
    with (folder := Folder(place, BY_HAND)).held(), state.deployment.lock:
        folder.add(files.Content.of(state.capture() | {"fit": call}), keep=1)


def load(place: Place, state: TrainingState) -> Record | None:
    """Returns the record of the call of `fit` during which it was written."""
    saved = files.read(place) if files.files_of(place) else Folder(place, BY_HAND, BY_FIT).read_newest()
    if saved is None:
        raise FileNotFoundError(f"there is no checkpoint in {place}")
    if difference := state.difference_from(saved):
        raise ValueError(f"{place} holds a checkpoint of another model: {difference}")
    state.restore(saved)
    call: Record | None = saved["fit"]
    return call
