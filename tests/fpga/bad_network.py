"""Makes a virtual board's network lose, repeat and reorder datagrams."""

import random
from contextlib import contextmanager


class Mischief:
    """Does each at `rate`. A datagram that is held back follows some later one, up to `longest`."""

    def __init__(self, rate, seed, longest=5):
        self.rate, self.dice, self.longest = rate, random.Random(seed), longest
        self.held, self.faults = [], set()

    def __call__(self, datagram):
        fault = int(self.dice.random() / self.rate)
        fault = {0: "lost", 1: "repeated", 2: "late"}.get(fault)
        self.faults.add(fault)
        self.held = [(turns - 1, x) for turns, x in self.held]
        due = [x for turns, x in self.held if not turns]
        self.held = [(turns, x) for turns, x in self.held if turns]
        if fault in ("repeated", "late"):
            self.held.append((self.dice.randint(1, self.longest), datagram))
        return [datagram] * (fault in (None, "repeated")) + due


@contextmanager
def network(board, to_board=None, to_host=None):
    board.to_board = to_board or board.to_board
    board.to_host = to_host or board.to_host
    try:
        yield
    finally:
        del board.to_board, board.to_host


@contextmanager
def bad_network(board, rate):
    ways = Mischief(rate, seed=1), Mischief(rate, seed=2)
    with network(board, *ways):
        yield
    assert all(way.faults == {None, "lost", "repeated", "late"} for way in ways)
