"""Ray actors as a crew. Those on the driver's host are reached as local processes are, and the others through Ray."""

import secrets
from collections.abc import Callable, Sequence
from typing import Any

from parallel.arrays import Array
from parallel.crew import Crew
from parallel.neighbours import Door
from parallel.pulse import PATIENCE_SECONDS
from parallel.ray_calls import fetch, finished, remote
from parallel.ray_seats import Seat
from parallel.ray_watch import Watch
from parallel.ray_wire import SentAhead, encode
from parallel.ray_worker import RayWorker, visible_gpus
from parallel.worker import DRIVER

_ACTOR = {
    "num_cpus": 0,  # it would hold its part of the reservation for life, and no task could run beside it
    "enable_task_events": False,  # a record of each message would slow it, and flood the dashboard
}
_THREADS = 4  # one stays, one obeys a far driver, one takes deliveries, one gives a pulse; and a stream for each peer


class RayCrew(Crew):
    def __init__(self, seats: list[Seat], threads: int, gather: Callable[[list[Any]], list[Any]]) -> None:
        door = Door(DRIVER, secret := secrets.token_bytes(32))
        super().__init__(len(seats), door.post)
        self.seats, self._actors = seats, list[Any]()
        self._ahead: dict[int, SentAhead] = {}
        try:
            asked = {seat: seat.run(visible_gpus, gpus=seat.gpus) for seat in dict.fromkeys(seats) if seat.gpus}
            gpus = dict(zip(asked, gather(list(asked.values())), strict=True))
            for index, seat in enumerate(seats):
                arguments = index, self.size, threads, secret, gpus.get(seat, seat.lent_gpus)
                options = {"max_concurrency": _THREADS + self.size - 1, "scheduling_strategy": seat.strategy()}
                self._actors.append(remote(RayWorker).options(**_ACTOR, **options).remote(*arguments))
            names, pids = zip(*gather([own.door.remote() for own in self._actors]), strict=True)
            doors = dict(enumerate([door.name, *names], DRIVER))
            gather([own.visit.remote(doors, self._actors) for own in self._actors])
            door.visit(doors)
            self._lives = [own.stay.remote() for own in self._actors]
            self._watches = list(map(Watch, range(self.size), self._actors, seats, pids, strict=True))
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
        for life in finished(self._lives) if suspect is None else [self._lives[suspect]]:
            fetch(life, self._lives.index(life))
        for watch in self._watches:
            watch.check()

    def _request(self, worker: int, verb: str, call: int, content: object) -> None:
        if worker in self.post.outboxes:
            return super()._request(worker, verb, call, content)
        chunks = encode(content, self._ahead.get(worker))
        self._open_requests[worker] = self._actors[worker].request.remote(verb, call, *chunks)
        return None

    def _send_ahead(self, call: int, coming: Sequence[Sequence[Array]]) -> None:
        for worker, arrays in enumerate(coming):
            if arrays and worker not in self.post.outboxes:
                self._actors[worker].expect.remote(call, *encode(arrays))
                self._ahead[worker] = SentAhead(call, arrays)

    def _reply(self) -> tuple[int, Any]:
        if not self._open_requests.keys().isdisjoint(self.post.outboxes):
            return super()._reply()
        worker, reference = next(iter(self._open_requests.items()))
        while not finished([reference], PATIENCE_SECONDS):
            self._check_workers()
        reply = fetch(reference, worker)
        del self._open_requests[worker]
        return worker, reply
