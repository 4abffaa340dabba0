"""Which sequences hold a KV cache, and which wait for one."""

from collections import Counter, OrderedDict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ...model.text.tokenizer import ChatTokens
from ..drafting.interface import Drafter
from .job import Job
from .loaded_model import KvCache


@dataclass(eq=False)
class Slot:
    job: Job
    cache: KvCache
    drafter: Drafter | None = None

    @property
    def pending(self) -> list[int]:
        """The tokens that are not in the cache yet."""
        return self.job.tokens[len(self.cache.tokens) :]

    @property
    def is_answering(self) -> bool:
        return self.job.answering and len(self.pending) == 1


class Slots:
    """Requests share the slots evenly, and each one's jobs go in state.

    A cache keeps its tokens when its job leaves.
    """

    def __init__(self, caches: Sequence[KvCache]) -> None:
        self.count = len(caches)
        self.running: list[Slot] = []
        # By request, the one that has waited longest first.
        self._queues: dict[object, OrderedDict[Job, None]] = {}
        self._free = list(caches)  # the longest unused first

    @property
    def waiting(self) -> int:
        return sum(map(len, self._queues.values()))

    def add(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            self._queues.setdefault(job.request, OrderedDict())[job] = None

    def admit(self) -> list[Slot]:
        """The slots that have just been filled."""
        filled = []
        while self._queues:
            held = Counter(slot.job.request for slot in self.running)
            request = min(self._queues, key=held.__getitem__)
            if not self._free:
                [(richest, most)] = held.most_common(1)
                if most < 2 or held[request]:
                    break
                self._preempt(richest)
            queue = self._queues.pop(request)
            filled.append(self._fill(queue.popitem(last=False)[0]))
            if queue:
                self._queues[request] = queue
        return [slot for slot in filled if slot in self.running]

    def remove(self, job: Job) -> None:
        if job in (queue := self._queues.get(job.request, {})):
            del queue[job]
            if not queue:
                del self._queues[job.request]
        for slot in [slot for slot in self.running if slot.job is job]:
            self.running.remove(slot)
            self._free.append(slot.cache)
            if job.done:
                slot.cache.ends.add(len(slot.cache.tokens))

    def _preempt(self, request: object) -> None:
        """The job with the least to run again goes back to the front of its queue."""
        own = (slot for slot in self.running if slot.job.request == request)
        slot = min(own, key=lambda slot: len(slot.cache.tokens))
        if (job := slot.job).logits_from is not None:
            job.logits_from = max(job.logits_from, len(slot.cache.tokens))
        self.remove(job)
        self.add([job])
        self._queues[request].move_to_end(job, last=False)

    def _fill(self, job: Job) -> Slot:
        cache = self._free.pop(self._best_for(job))
        # The last token must run again, and so must a position whose logits are wanted.
        limit = len(job.tokens) - 1 if job.logits_from is None else job.logits_from
        reusable = cache.reusable_length(job.tokens, job.client)
        cache.truncate(min(reusable, limit))
        ends = job.prompt.message_ends if isinstance(job.prompt, ChatTokens) else ()
        cache.ends = {*(x for x in cache.ends if x <= reusable), *ends, len(job.prompt)}
        cache.client = job.client
        if cache.states:  # a template may rewrite the last turn, and a prompt may come again
            cache.states.marks = [*ends[-1:], len(job.prompt) - 1, *ends[:1]]
        if not job.prefill:
            job.cached = len(cache.tokens)
        self.running.append(Slot(job, cache))
        return self.running[-1]

    def _best_for(self, job: Job) -> int:
        """Weighs the tokens that a cache saves against those that would be written over.

        The later it was used, the likelier its conversation is to go on. So a new conversation
        does not take another's cache for the sake of a few words of system prompt.
        """

        def worth(index: int) -> float:
            cache = self._free[index]
            shared = cache.resumable_length(cache.reusable_length(job.tokens, job.client))
            return shared - (len(cache.tokens) - shared) * index / (2 * len(self._free))

        return max(range(len(self._free)), key=worth)
