"""The engines, by the names that the examples' --engine option takes."""

from collections.abc import Callable

from parallel import Engine, Processes, Ray, Serial, Threads

ENGINES: dict[str, Callable[[int | None], Engine]] = {
    "serial": lambda workers: Serial(),
    "threads": lambda workers: Threads(workers=workers),
    "processes": lambda workers: Processes(workers=workers),
    "ray": lambda workers: Ray(workers=workers),
}
