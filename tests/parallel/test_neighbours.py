import pickle
import socket

import numpy as np

from parallel.neighbours import Door
from parallel.ray_wire import Decoder, SentAhead, encode


def test_only_visitors_who_know_the_secret_become_neighbours():
    doors = [Door(0, b"a" * 32), Door(1, b"a" * 32), Door(2, b"b" * 32)]
    names = dict(enumerate([*(door.name for door in doors), "\0on another host"]))
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as silent:
        silent.connect(doors[0].name)
        for door in doors:
            door.visit(names)
        for door in doors:
            door.close()
    assert [sorted(door.post.outboxes) for door in doors] == [[0, 1], [0, 1], [2]]
    kept = doors[0].post.send(1, "header", np.arange(3))
    header, content = doors[1].post.receive()
    assert (header, content(False).tolist(), bool(kept)) == ("header", [0, 1, 2], True)
    for door in doors:
        door.post.close()


def test_a_message_is_cut_small_enough_to_travel_inside_its_call():
    image = np.random.default_rng(0).normal(size=(8, 30, 30, 30)).transpose(0, 3, 1, 2)[:, :20]
    chunks = encode([image, known := np.ones(99_999)], SentAhead(7, [known]))
    assert max(map(len, map(pickle.dumps, chunks))) < 100 << 10 < sum(map(len, chunks)) < 1.01 * image.nbytes
    found, recalled = Decoder(chunks, str).load()
    np.testing.assert_array_equal(found, image)
    assert recalled == "(7, 0)"
