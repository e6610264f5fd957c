"""Ray actors as a crew. Those on the driver's host are reached as local processes are, and the others through Ray."""

import secrets
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from parallel.arrays import Array
from parallel.crew import PATIENCE_SECONDS, Crew
from parallel.errors import WorkerError
from parallel.neighbours import Door
from parallel.ray_wire import encode, memory_of
from parallel.worker import DRIVER

_ACTOR_THREADS = 3  # one stays, one obeys a far driver, one takes deliveries


def fetch(reference: Any, worker: int) -> Any:
    import ray

    try:
        return ray.get(reference)
    except ray.exceptions.RayError as error:
        raise WorkerError(f"worker {worker} was lost: {str(error).splitlines()[0]}") from error


class RayCrew(Crew):
    def __init__(
        self, actor: Any, places: list[dict[str, Any]], threads: int, gather: Callable[[list[Any]], list[Any]]
    ) -> None:
        door = Door(DRIVER, secret := secrets.token_bytes(32))
        super().__init__(len(places), door.post)
        # Actors take none of the reservation's CPUs, which they would hold for life, so tasks can run beside them.
        self._actors = [
            actor.options(num_cpus=0, max_concurrency=_ACTOR_THREADS, **place).remote(index, self.size, threads, secret)
            for index, place in enumerate(places)
        ]
        # For each worker, the arrays that it was sent ahead: held, so that no other can take their memory.
        self._ahead: dict[int, tuple[dict[Hashable, Hashable], Sequence[Array]]] = {}
        try:
            doors = dict(enumerate([door.name, *gather([own.door.remote() for own in self._actors])], DRIVER))
            gather([own.visit.remote(doors, self._actors) for own in self._actors])
            door.visit(doors)
            self._lives = [own.stay.remote() for own in self._actors]
        except BaseException:
            self.stop()
            raise
        finally:
            door.close()

    @property
    def is_alive(self) -> bool:
        return bool(self._actors)

    def stop(self) -> None:
        import ray

        actors, self._actors = self._actors, []
        for actor in actors if ray.is_initialized() else ():
            ray.kill(actor)
        self.post.close()

    def _check_workers(self, suspect: int | None = None) -> None:
        import ray

        for life in ray.wait(self._lives, timeout=0)[0] if suspect is None else [self._lives[suspect]]:
            fetch(life, self._lives.index(life))

    def _request(self, worker: int, verb: str, call: int, content: object) -> None:
        if worker in self.post.outboxes:
            return super()._request(worker, verb, call, content)
        known, _ = self._ahead.pop(worker, ({}, ()))
        self._open_requests[worker] = self._actors[worker].request.remote(verb, call, *encode(content, known))
        return None

    def _send_ahead(self, call: int, coming: Sequence[Sequence[Array]]) -> None:
        for worker, arrays in enumerate(coming):
            if arrays and worker not in self.post.outboxes:
                self._actors[worker].expect.remote(call, *encode(arrays))
                self._ahead[worker] = {memory_of(array): (call, index) for index, array in enumerate(arrays)}, arrays

    def _reply(self) -> tuple[int, Any]:
        import ray

        if not self._open_requests.keys().isdisjoint(self.post.outboxes):
            return super()._reply()
        worker, reference = next(iter(self._open_requests.items()))
        while not ray.wait([reference], timeout=PATIENCE_SECONDS)[0]:
            self._check_workers()
        reply = fetch(reference, worker)
        del self._open_requests[worker]
        return worker, reply
