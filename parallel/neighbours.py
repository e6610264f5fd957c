"""How processes that others have started find those on their own host, and get each other's inboxes.

Each listens under an abstract socket name, which only its own network namespace can reach: no guess is made from host
names. Anyone there could connect, so a visitor counts only if it knows a secret, and the door closes after one round.
"""

import contextlib
import hmac
import secrets
import socket
import threading
from collections.abc import Mapping

from parallel.post import Post

_NUMBER_BYTES = 4


class Door:
    def __init__(self, number: int, secret: bytes) -> None:
        self.name, self._number, self._secret = f"\0branchwise-{secrets.token_hex(16)}", number, secret
        inbox, self._outbox = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.post, self.closed = Post(inbox, {}), threading.Event()
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)
        self._listener.bind(self.name)
        self._listener.listen(socket.SOMAXCONN)

    def visit(self, doors: Mapping[int, str]) -> None:
        """Leave the way into this inbox at each door that can be reached."""
        card = self._secret + self._number.to_bytes(_NUMBER_BYTES, signed=True)
        for name in doors.values():
            with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as end, contextlib.suppress(ConnectionError):
                end.connect(name)
                socket.send_fds(end, [card], [self._outbox.fileno()])

    def close(self) -> None:
        """Once all have visited: take what they left."""
        with self._listener, self._outbox, contextlib.suppress(BlockingIOError):
            while True:
                with self._listener.accept()[0] as visitor, contextlib.suppress(OSError):
                    visitor.setblocking(False)
                    card, descriptors, _, _ = socket.recv_fds(visitor, len(self._secret) + _NUMBER_BYTES, 1)
                    if descriptors and hmac.compare_digest(card[:-_NUMBER_BYTES], self._secret):
                        number = int.from_bytes(card[-_NUMBER_BYTES:], signed=True)
                        self.post.outboxes[number] = socket.socket(fileno=descriptors.pop())
                    for descriptor in descriptors:
                        socket.close(descriptor)
        self.closed.set()
