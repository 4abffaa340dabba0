"""Which sequences hold a KV cache, and which wait for one."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from .drafting.interface import Drafter
from .job import Job
from .resident import Cache


@dataclass(eq=False)
class Lane:
    job: Job
    cache: Cache
    drafter: Drafter | None = None

    @property
    def pending(self) -> list[int]:
        """The tokens that are not in the cache yet."""
        return self.job.tokens[len(self.cache.tokens) :]


class Lanes:
    """Jobs get a lane in the order that they came. A cache keeps its tokens when its job leaves."""

    def __init__(self, caches: Sequence[Cache]) -> None:
        self.count = len(caches)
        self.running: list[Lane] = []
        self.waiting: deque[Job] = deque()
        self._free = list(caches)  # the longest unused first

    def admit(self) -> list[Lane]:
        """The lanes that have just been filled."""
        first = len(self.running)
        while self.waiting and self._free:
            job = self.waiting.popleft()
            # A position whose logits are wanted must run again.
            usable = job.tokens if job.logits_from is None else job.tokens[: job.logits_from + 1]
            cache = self._free.pop(self._best_for(usable))
            cache.rewind(usable)
            job.cached = len(cache.tokens)
            self.running.append(Lane(job, cache))
        return self.running[first:]

    def remove(self, job: Job) -> None:
        if job in self.waiting:
            self.waiting.remove(job)
        for lane in [lane for lane in self.running if lane.job is job]:
            self.running.remove(lane)
            self._free.append(lane.cache)

    def _best_for(self, tokens: Sequence[int]) -> int:
        """Weighs the tokens that a cache saves against those that would be written over.

        The later it was used, the likelier its conversation is to go on. So a new conversation
        does not take another's cache for the sake of a few words of system prompt.
        """

        def worth(index: int) -> float:
            cache = self._free[index]
            shared = cache.shared_length(tokens)
            return shared - (len(cache.tokens) - shared) * index / (2 * len(self._free))

        return max(range(len(self._free)), key=worth)
