"""The program that each worker of `Processes` runs."""

import os
import socket

from parallel.lifeline import when_orphaned
from parallel.post import Post
from parallel.worker import DRIVER, Worker


def main(parent: int, index: int, threads: int, inbox: int, outboxes: list[int]) -> None:
    """The driver's outbox is the first."""
    when_orphaned(parent, lambda: os._exit(1))
    ends = {number: socket.socket(fileno=outbox) for number, outbox in enumerate(outboxes, DRIVER)}
    Worker(index, len(outboxes) - 1, threads, Post(socket.socket(fileno=inbox), ends)).serve()
