"""The settings that were changed since the Trainer was made: a lowered learning rate, a thawed layer, a dropout rate.

A program that is run again makes its first settings anew, and may have been edited to. What its callbacks did to
them on the way, only a checkpoint can tell.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from containers.modules import schedules
from containers.modules.schedules import Schedule
from containers.training.recovery import LOG
from containers.training.steps import Recipe

Key = tuple[str, str, str]  # the kind of owner, its name, and the attribute
_SCHEDULES = {kind.__name__: kind for kind in Schedule.__subclasses__() if kind.__module__ == schedules.__name__}


class Adjustments:
    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self._first = {key: value for key, _, value in self._settings()}

    def _settings(self) -> Iterator[tuple[Key, object, Any]]:
        model, optimizers = self._recipe.model, [(str(n), own) for n, own in enumerate(self._recipe.optimizers)]
        losses = [(head.name, head.loss) for head in self._recipe.objective.heads]
        for kind, owners in ("module", model.named_modules()), ("loss", losses), ("optimizer", optimizers):
            for name, owner in owners:
                for attribute, value in vars(owner).items():
                    if not attribute.startswith("_") and _is_setting(value):
                        yield (kind, name, attribute), owner, value
        yield from ((("optimizer", name, "lr"), own, own.lr) for name, own in optimizers)
        yield from ((("parameter", name, "requires_grad"), p, p.requires_grad) for name, p in model.named_parameters())

    def capture(self) -> dict[Key, Any]:
        return {key: _described(value) for key, _, value in self._settings() if value != self._first.get(key)}

    def restore(self, saved: Mapping[Key, Any]) -> None:
        for key, owner, value in list(self._settings()):
            wanted = _rebuilt(saved[key]) if key in saved else self._first.get(key, value)
            if wanted is None:
                LOG.warning(
                    "the run had set a learning rate of your own making, which no checkpoint holds; set it again"
                )
            elif wanted != value:
                setattr(owner, key[-1], wanted)


def _is_setting(value: Any) -> bool:
    return all(isinstance(own, int | float | str) for own in (value if type(value) is tuple else [value]))


def _described(value: Any) -> Any:
    """A built-in schedule as a dict. What would take code to describe has no kind, and is rebuilt as None."""
    if type(value) in _SCHEDULES.values():
        return {"kind": type(value).__name__, "settings": {name: _described(own) for name, own in vars(value).items()}}
    return {"kind": None} if isinstance(value, Schedule) or callable(value) else value


def _rebuilt(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    settings = {name: _rebuilt(own) for name, own in value.get("settings", {}).items()}
    if not value["kind"] or any(own is None is not value["settings"][name] for name, own in settings.items()):
        return None
    vars(schedule := object.__new__(_SCHEDULES[value["kind"]])).update(settings)
    return schedule
