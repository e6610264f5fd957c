"""All that a Trainer has learnt and counted, under the model's state names, and so free of any placement."""

from collections.abc import Mapping
from typing import Any

from containers.graph.stored import Parameter, Stored, mark_written
from containers.graph.values import Array
from containers.modules.component import DesignWatch
from containers.modules.optimizer import Optimizer
from containers.modules.schedules import Progress
from containers.training.accumulation import Accumulation
from containers.training.checkpoints.adjustments import Adjustments
from containers.training.checkpoints.identity import Identity, differences, identity_of
from containers.training.deployment import Deployment
from containers.training.steps import Recipe
from parallel import DeferredInterrupt


class TrainingState:
    def __init__(self, recipe: Recipe, deployment: Deployment, seed: int) -> None:
        self.recipe, self.deployment, self.seed, self.epochs = recipe, deployment, seed, 0
        self._adjustments, self._watch = Adjustments(recipe), DesignWatch()

    @property
    def identity(self) -> Identity:
        if self._watch.has_changed(self.recipe.model):
            self._identity = identity_of(self.recipe)
        return self._identity

    def capture(self) -> dict[str, Any]:
        """Its arrays are the model's own, and change with the next step."""
        self.deployment.refresh()
        parameters, earlier = dict(self.recipe.model.named_parameters()), self.deployment.accumulation
        first_names = {stored: name for name, stored in reversed(self.recipe.model.named_state().items())}
        kept = self.recipe.accumulators if earlier.steps else {}
        return {
            "identity": self.identity,
            "adjustments": self._adjustments.capture(),
            "seed": self.seed,
            "steps": self.deployment.steps,
            "epochs": self.epochs,
            "model": {name: stored.storage() for stored, name in reversed(first_names.items())},
            "optimizers": [_capture_optimizer(own, parameters) for own in self.recipe.optimizers],
            "accumulation": {
                "steps": earlier.steps,
                "count": earlier.count,
                "dense": {name: kept[p].storage() for name, p in parameters.items() if p in kept},
                "sparse": {name: earlier.rows[p.key] for name, p in parameters.items() if p.key in earlier.rows},
            },
        }

    def difference_from(self, saved: Mapping[str, Any]) -> str | None:
        state = self.recipe.model.named_state()
        is_tied_alike = sorted(state[name].key for name in saved["model"] if name in state) == sorted(
            {stored.key for stored in state.values()}
        )
        return next(differences(saved["identity"], self.identity), None if is_tied_alike else "other weights are tied")

    def restore(self, saved: Mapping[str, Any]) -> None:
        """It takes over the arrays."""
        with self.deployment.lock, DeferredInterrupt():
            self.deployment.require_open()
            self.deployment.refresh()
            self._restore(saved)

    def _restore(self, saved: Mapping[str, Any]) -> None:
        self._adjustments.restore(saved["adjustments"])
        state, parameters = self.recipe.model.named_state(), dict(self.recipe.model.named_parameters())
        for name, array in saved["model"].items():
            _overwrite(state[name], array)
        for optimizer, own in zip(self.recipe.optimizers, saved["optimizers"], strict=True):
            _restore_optimizer(optimizer, own, parameters)
        self.seed, self.epochs = saved["seed"], saved["epochs"]
        self.deployment.go_on_from(saved["steps"], self._restore_accumulation(saved["accumulation"], parameters))

    def _restore_accumulation(self, saved: Mapping[str, Any], parameters: Mapping[str, Parameter]) -> Accumulation:
        for name, parameter in parameters.items():
            if name in saved["dense"] or parameter in self.recipe.accumulators:
                _overwrite(self.recipe.accumulator(parameter), saved["dense"].get(name, 0.0))
        accumulation = Accumulation(saved["steps"], saved["count"])
        accumulation.rows |= {parameters[name].key: rows for name, rows in saved["sparse"].items()}
        return accumulation


def _capture_optimizer(optimizer: Optimizer, parameters: Mapping[str, Parameter]) -> dict[str, Any]:
    counts = optimizer.counts.by_parameter()
    return {
        "progress": tuple(optimizer.counts.progress),
        "counts": {name: counts[p] for name, p in parameters.items() if p in counts},
        "slots": {
            name: [slot and slot.storage() for slot in optimizer.slots(p)]
            for name, p in parameters.items()
            if optimizer.has_slots(p)
        },
    }


def _restore_optimizer(optimizer: Optimizer, saved: Mapping[str, Any], parameters: Mapping[str, Parameter]) -> None:
    counts = {parameter: saved["counts"].get(name, 0) for name, parameter in parameters.items()}
    optimizer.counts = optimizer.counts.replaced(Progress(*saved["progress"]), counts)
    for name, parameter in parameters.items():
        if name in saved["slots"] or optimizer.has_slots(parameter):
            arrays, slots = dict(enumerate(saved["slots"].get(name, ()))), optimizer.slots(parameter)
            for index, start in enumerate(optimizer.slot_starts()):
                if slot := slots[index]:
                    _overwrite(slot, start if arrays.get(index) is None else arrays[index])


def _overwrite(stored: Stored, numbers: Array | float | None) -> None:
    if isinstance(numbers, int | float | None):
        stored.storage()[...] = numbers
    else:
        stored.adopt(numbers)
    mark_written([stored])
