"""A model's structure and settings as JSON data, and back. Reading it runs only the constructors of known classes."""

import contextlib
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from containers.graph.errors import FormatError
from containers.graph.stored import Buffer, Parameter, Stored
from containers.graph.values import Array
from containers.modules.description import describe
from containers.modules.layer import Layer
from containers.modules.module import Module

VERSION = 1


def to_config(root: Module) -> dict[str, Any]:
    """A flat list, so that depth is no limit, with the root last."""
    description, modules = describe(root), []
    for module, children, own in zip(*description[:3], strict=True):
        modules.append(
            _entry(module) | {key: value for key, value in (("children", children), ("state", own)) if value}
        )
    state = [
        {"shape": list(stored.shape), "dtype": stored.dtype.name}
        | ({"requires_grad": stored.requires_grad} if isinstance(stored, Parameter) else {})
        for stored in description.state
    ]
    return {"version": VERSION, "modules": modules, "state": state}


def _entry(module: Module) -> dict[str, Any]:
    entry: dict[str, Any] = {"type": type(module).__name__, "settings": {}}
    if not type(module).is_built_in():
        entry["custom"] = True
    if isinstance(module, Layer):
        try:
            entry["arguments"] = _encode(module._arguments)
        except TypeError as error:
            raise TypeError(f"{entry['type']} was constructed with {error}, so only code can build it again") from None
    for name, value in module.settings().items():
        # What a user's layer holds and JSON cannot, its constructor will make again.
        with contextlib.suppress(TypeError if isinstance(module, Layer) else ()):  # type: ignore[arg-type]
            entry["settings"][name] = _encode(value)
    return entry


def _encode(value: Any) -> Any:
    """A tuple is a JSON list. Everything else that JSON lacks is an object with one key, which names its kind."""
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        flat = [_encode(number) for number in value.ravel().tolist()]
        return {"array" if isinstance(value, np.ndarray) else "scalar": [value.dtype.name, list(value.shape), flat]}
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, tuple):
        return [_encode(item) for item in value]
    if isinstance(value, list | slice | dict):
        items = (
            (value.start, value.stop, value.step)
            if isinstance(value, slice)
            else value.items()
            if isinstance(value, dict)
            else value
        )
        return {next(kind for kind in (list, slice, dict) if isinstance(value, kind)).__name__: _encode(tuple(items))}
    if value is ...:
        return {"ellipsis": None}
    if isinstance(value, Module) and not value.children and not value.own_state():
        return {"module": _entry(value)}
    raise TypeError(f"a {type(value).__name__}, which JSON cannot hold")


def from_config(config: Mapping[str, Any], custom: Iterable[type] = ()) -> Module:
    """A model with fresh weights. `custom` lists the classes of your own that it uses."""
    return Builder(custom).build(config)


class Builder:
    def __init__(self, custom: Iterable[type], arrays: Sequence[Array] | None = None) -> None:
        """`arrays` has the numbers for the configuration's state, if it is not to start afresh, and becomes it."""
        self._built_in = {
            kind.__name__: kind for kind in _descendants(Module) if kind.is_built_in() and kind is not Layer
        }
        self._custom = {kind.__name__: kind for kind in (custom.values() if isinstance(custom, Mapping) else custom)}
        self._arrays, self._state = arrays, dict[int, Stored]()

    def build(self, config: Mapping[str, Any]) -> Module:
        if not isinstance(config, Mapping) or not isinstance(version := config.get("version"), int):
            raise FormatError("this is not a configuration from to_config(): it has no version")
        if version != VERSION:
            raise FormatError(
                f"the configuration has format version {version}, but this release reads version {VERSION}"
            )
        modules: list[Module] = []
        try:
            for entry in config["modules"]:
                module = self._module(
                    entry, {name: modules[number] for name, number in entry.get("children", {}).items()}
                )
                self._attach(module, entry.get("state", {}), config["state"])
                modules.append(module)
            return modules[-1]
        except FormatError:
            raise
        except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
            raise FormatError(f"module {len(modules)} of the configuration cannot be built: {error!r}") from error

    def _module(self, entry: Mapping[str, Any], children: Mapping[str, Module]) -> Module:
        name, known = entry["type"], self._custom if entry.get("custom") else self._built_in
        if name not in known:
            advice = f"pass its class, as custom=[{name}]" if entry.get("custom") else "it may be from a later release"
            raise FormatError(f"there is no module named {name!r}; {advice}")
        settings = {key: self._decode(value) for key, value in entry["settings"].items()}
        if issubclass(kind := known[name], Layer):
            positional, keywords = self._decode(entry["arguments"])
            layer: Module = kind(*positional, **keywords)
            vars(layer).update(
                {key: value for key, value in settings.items() if not callable(getattr(layer, key, None))}
            )
            return layer
        module: Module = object.__new__(kind)
        module._restore(settings, children)
        return module

    def _attach(self, module: Module, own: Mapping[str, int], state: Sequence[Mapping[str, Any]]) -> None:
        fresh = module.own_state()
        for name in fresh.keys() - own.keys():
            setattr(module, name, None)
        for name, number in own.items():
            if name not in fresh and not isinstance(module, Layer):
                raise FormatError(f"a {type(module).__name__} with these settings has no '{name}'")
            if number not in self._state:
                self._state[number] = self._stored(state[number], number, fresh.get(name))
            if name in fresh and not isinstance(module, Layer) and self._state[number].shape != fresh[name].shape:
                raise FormatError(
                    f"'{name}' of a {type(module).__name__} has shape {self._state[number].shape},"
                    f" not {fresh[name].shape}"
                )
            setattr(module, name, self._state[number])

    def _stored(self, entry: Mapping[str, Any], number: int, fresh: Stored | None) -> Stored:
        kind = Parameter if "requires_grad" in entry else Buffer
        stored = fresh if self._arrays is None else kind.owning(self._arrays[number])
        if not isinstance(stored, kind) or list(stored.shape) != entry["shape"]:
            raise FormatError(f"a module does not make the {kind.__name__} of shape {entry['shape']} that it is given")
        stored.convert(_number_dtype(entry["dtype"]))
        if isinstance(stored, Parameter):
            stored.requires_grad = bool(entry["requires_grad"])
        return stored

    def _decode(self, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return tuple(map(self._decode, data)) if isinstance(data, list) else data
        ((kind, content),) = data.items()
        if kind == "module":
            return self._module(content, {})
        content = self._decode(content)
        if kind in ("array", "scalar"):
            array = np.array(content[2], _number_dtype(content[0])).reshape(content[1])
            return array if kind == "array" else array[()]
        return slice(*content) if kind == "slice" else ... if kind == "ellipsis" else _PLAIN[kind](content)


_PLAIN: dict[str, type] = {"float": float, "list": list, "dict": dict}


def _number_dtype(name: str) -> np.dtype[Any]:
    if (dtype := np.dtype(name)).kind not in "biuf":
        raise FormatError(f"{name!r} is not a dtype of real numbers")
    return dtype


def _descendants(kind: type[Module]) -> Iterator[type[Module]]:
    for child in kind.__subclasses__():
        yield from (child, *_descendants(child))
