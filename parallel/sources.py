"""Users' own modules, for hosts that cannot see their files.

Classes travel by name, so a worker must be able to import their modules. Those that are not installed are sent as
source, with all such modules that they import, and take precedence over any file of that name on the worker.
"""

import ast
import contextlib
import importlib.abc
import importlib.util
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from typing import Any, NamedTuple

_OURS = ("cluster", "containers", "parallel", "__main__")  # the script's classes travel by value


class Source(NamedTuple):
    path: str  # empty for a namespace package
    text: bytes
    folders: tuple[str, ...] | None  # if it is a package


def is_users(module: str) -> bool:
    return module in _FINDER.sources or _read(module) is not None


def sources_for(modules: Iterable[str]) -> dict[str, Source]:
    found: dict[str, Source] = {}
    waiting = list(modules)
    while waiting:
        if (name := waiting.pop()) not in found and (read := _read(name)):
            found[name] = read[0]
            waiting += read[1]
    return found


Reading = tuple[Source, list[str]] | None
_READINGS: dict[str, tuple[ModuleSpec | None, Reading]] = {}


def _read(name: str) -> Reading:
    """The module's source and what it imports, if it is a user's own. It is read again after a reload."""
    spec = getattr(sys.modules.get(name), "__spec__", None)
    if name not in _READINGS or _READINGS[name][0] is not spec:
        _READINGS[name] = spec, _read_file(name)
    return _READINGS[name][1]


def _read_file(name: str) -> Reading:
    parent = name.rpartition(".")[0]
    if not name or name.partition(".")[0] in _OURS or (parent and not _read(parent)):
        return None
    try:
        spec = importlib.util.find_spec(name)
    except ImportError, ValueError:
        return None
    folders = spec and spec.submodule_search_locations and tuple(spec.submodule_search_locations)
    path = (spec and spec.origin) or ""
    if not spec or not (path.endswith(".py") or (folders and not path)) or _is_installed(path or folders[0]):  # type: ignore[index]
        return None
    with contextlib.suppress(OSError, SyntaxError):
        text = Path(path).read_bytes() if path else b""
        return Source(path, text, folders or None), [parent, *_imports(text, spec.parent)]
    return None


def _is_installed(path: str) -> bool:
    roots = sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()
    return any(Path(path).is_relative_to(root) for root in roots)


def _imports(text: bytes, package: str | None) -> Iterator[str]:
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with contextlib.suppress(ImportError):
                yield (base := importlib.util.resolve_name("." * node.level + (node.module or ""), package))
                # Looking for a submodule imports its parent, which must not happen for this alone.
                yield from (f"{base}.{alias.name}" for alias in node.names if base in sys.modules)


class _Loader(SourceFileLoader):
    def __init__(self, name: str, source: Source) -> None:
        super().__init__(name, source.path)
        self._text = source.text

    def get_code(self, fullname: str) -> Any:
        return self.source_to_code(self._text, self.path)

    def get_source(self, fullname: str) -> str:
        return importlib.util.decode_source(self._text)


class _Finder(importlib.abc.MetaPathFinder):
    def __init__(self) -> None:
        self.sources: dict[str, Source] = {}

    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        if (source := self.sources.get(name)) is None:
            return None
        location, loader = source.path or None, _Loader(name, source)
        return importlib.util.spec_from_file_location(
            name, location, loader=loader, submodule_search_locations=list(source.folders) if source.folders else None
        )


_FINDER = _Finder()


def offer(sources: Mapping[str, Source]) -> None:
    """Make them importable in this process, and reload those that it had in another version."""
    changed = [name for name, source in sources.items() if _FINDER.sources.get(name, source) != source]
    _FINDER.sources.update(sources)
    if sources and _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
    for name in changed:
        if name in sys.modules:
            importlib.reload(sys.modules[name])
