"""Noticing that users' code or settings are no longer what the workers were sent."""

import sys
from collections.abc import Sequence

from parallel.marks import mark_of
from parallel.settings import Setting, is_small, reach_of

# For each setting: the hash of its last mark, and how often that has changed. A value that was set back may meanwhile
# have gone to the workers with another model.
_REVISIONS: dict[tuple[int, str], tuple[int, int]] = {}


class Fingerprint:
    """Of some objects and all that their code can reach, taken when they are shipped.

    The search for what they reach is not repeated: what leads it further is a changed setting, a new name or type in
    a namespace, a container that has become small, or a new import.
    """

    def __init__(self, objects: Sequence[object]) -> None:
        self._objects = objects
        settings, self._imports, owners = reach_of(mark_of(objects)[1])
        self._namespaces = list(map(vars, owners))
        self._keys = list(map(_note_revision, settings))
        self._marked = [(vars(own.owner), own.name) for own in settings if own.mark]
        self._unmarked = [(vars(own.owner), own.name) for own in settings if not own.mark]
        self._containers = [
            (namespace, name)
            for namespace in self._namespaces
            for name, value in list(namespace.items())
            if type(value) in (list, tuple, dict) and name[:2] != "__" and not is_small(value)
        ]
        self._signs = self._present_signs()

    def is_outdated(self) -> bool:
        """Objects that cannot be pickled always are. Shipping them will say why."""
        return bool(self._objects) and (not self._signs[0] or self._present_signs() != self._signs)

    def _present_signs(self) -> tuple[object, ...]:
        return (
            mark_of([self._objects, *[namespace.get(name) for namespace, name in self._marked]])[0],
            [mark_of(namespace.get(name))[0] for namespace, name in self._unmarked],
            [list(map(type, namespace.values())) for namespace in self._namespaces],
            [is_small(namespace.get(name)) for namespace, name in self._containers],
            [name in sys.modules for name in self._imports],
            list(map(_REVISIONS.get, self._keys)),
        )


def _note_revision(setting: Setting) -> tuple[int, str]:
    mark, key = hash(setting.mark), (id(setting.owner), setting.name)
    last, count = _REVISIONS.get(key, (mark, 0))
    _REVISIONS[key] = mark, count + (mark != last)
    return key
