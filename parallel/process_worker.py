"""The program that each worker of `Processes` runs."""

import functools
import os
import socket
from collections.abc import Callable, Sequence
from typing import Any

from parallel.arrays import Array
from parallel.lifeline import when_orphaned
from parallel.post import Post
from parallel.worker import Address, Letter, Worker, attempt

DRIVER = -1  # its inbox comes after the workers'


class ProcessWorker(Worker):
    def __init__(self, index: int, threads: int, post: Post) -> None:
        super().__init__(index, len(post.outboxes) - 1, threads)
        self._mail = post
        self._sent: list[object] = []  # the driver sends the next request only when all this has been read
        self._residents: dict[int, object] = {}

    def serve(self) -> None:
        while True:
            header, content = self._mail.receive()
            if isinstance(header, Address):
                self.unread[header] = functools.partial(content, True)
                continue
            self._sent.clear()
            verb, call = header
            work = functools.partial(self._obey, verb, content)
            reply = attempt(work) if verb == "run" else self.take_part(call, work)
            self._sent.append(self._mail.send(DRIVER, self.index, reply))
            del content, work, reply

    def _obey(self, verb: str, content: Callable[[bool], Any]) -> Any:
        if verb == "run":
            function, inputs, outputs = content(True)
            return function(self.pool, inputs, outputs)
        number, *request = content(False)
        if verb == "host":
            self._residents[number] = request[0].unpickle()(self)
        elif verb == "call":
            method, arguments = request
            return getattr(self._residents[number], method)(*arguments)
        else:
            del self._residents[number]
        return None

    def _post(self, peer: int, address: Address, arrays: Sequence[Array]) -> None:
        self._sent.append(self._mail.send(peer, address, arrays))

    def _next_letter(self) -> Letter:
        address, content = self._mail.receive()
        return address, functools.partial(content, True)


def main(parent: int, index: int, threads: int, inbox: int, outboxes: list[int]) -> None:
    when_orphaned(parent, lambda: os._exit(1))
    post = Post(socket.socket(fileno=inbox), [socket.socket(fileno=outbox) for outbox in outboxes])
    ProcessWorker(index, threads, post).serve()
