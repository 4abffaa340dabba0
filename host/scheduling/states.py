"""The buffers that hold a sequence's recurrent state.

A state cannot be rewound. But a pass leaves the buffer that it read as it was, so each is a
snapshot until it is written again.
"""

from collections.abc import Sequence
from typing import NamedTuple

from ...spec.state import StateBuffers


class _Snapshot(NamedTuple):
    length: int  # of the tokens that its state has seen
    guesses: tuple[int, ...]  # the nodes of its log that follow them

    @property
    def reach(self) -> int:
        return self.length + len(self.guesses)


class States:
    """`marks` are the lengths that a later prompt may share, the likeliest first."""

    def __init__(self, addresses: Sequence[int]) -> None:
        self.addresses, self.marks = addresses, list[int]()
        self._snapshots: dict[int, _Snapshot] = {}  # by address, the oldest first
        self._writing = addresses[0]

    def nearest(self, length: int) -> int:
        """The most tokens, up to so many, that it can go on from."""
        usable = (x for x in self._snapshots.values() if x.length <= length)
        return max((min(x.reach, length) for x in usable), default=0)

    def rewind(self, length: int) -> None:
        kept = ((address, x) for address, x in self._snapshots.items() if x.length <= length)
        self._snapshots = {at: x._replace(guesses=x.guesses[: length - x.length]) for at, x in kept}

    def begin(self, length: int) -> StateBuffers:
        """For a pass that follows so many tokens."""
        held, replay = self._holding(length), 0
        if held is not None:
            replay = sum(1 << node for node in self._snapshots[held].guesses)
        [self._writing] = self.spare(length, 1)
        return StateBuffers(
            held=self._writing if held is None else held, next=self._writing, replay=replay
        )

    def finish(self, length: int, guesses: Sequence[int]) -> None:
        """That pass settled the state at this length, and these of its other nodes were kept."""
        self._snapshots[self._writing] = _Snapshot(length, tuple(guesses))

    def spare(self, length: int, count: int) -> list[int]:
        """Buffers to write over: free ones, then the oldest snapshots that no mark needs."""
        needed = dict.fromkeys(map(self._holding, [length, *self.marks]))
        order = [x for x in self.addresses if x not in self._snapshots]
        order += [x for x in self._snapshots if x not in needed]
        order += [x for x in reversed(needed) if x is not None]
        for address in order[:count]:
            self._snapshots.pop(address, None)
        return order[:count]

    def _holding(self, length: int) -> int | None:
        nearest = self.nearest(length)
        found = (
            at for at, x in reversed(self._snapshots.items()) if x.length <= nearest <= x.reach
        )
        return next(found, None)
