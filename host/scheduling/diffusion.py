"""Block diffusion: a block starts as masks, and each pass reveals some of its tokens."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from ...spec.config import SEGMENT
from ...spec.passes import Node
from ...spec.sampling import NodeReport
from .job import Job
from .scheduler import Scheduler
from .slots import Slot

# A slot's nodes, and what takes their reports.
_Turn = tuple[list[Node], Callable[[Sequence[NodeReport]], None]]


class BlockScheduler(Scheduler):
    """A node's logits are for its own position. A finished block must run once more, to store
    its keys and values, and shares a pass with the next block if there is room.

    A job's `ahead` has the tokens revealed beyond its first mask or, if it checks them causally,
    its drafts.
    """

    def decode(self) -> None:
        unread = self._unread()
        slots = [slot for slot in self.slots.running if slot not in unread]
        nodes: list[Node] = []
        readers = []
        for slot in slots:
            checking = slot.job.reveal == "causal" and slot.job.ahead and not self._whole(slot)
            own, read = (self._check if checking else self._denoise)(slot, len(nodes))
            readers.append((read, slice(len(nodes), len(nodes) + len(own))))
            nodes += own
        result = self._model.run(nodes, [slot.job.sampler for slot in slots], confidence=True)
        self._file_records()
        for read, span in readers:
            read(result.reports[span])
        self._change_lanes()

    @property
    def _room(self) -> int:
        """Nodes for each slot."""
        return self._model.device.config.tokens // len(self.slots.running)

    def _whole(self, slot: Slot) -> int:
        """Pending tokens that make whole blocks."""
        return len(slot.pending) // slot.cache.block * slot.cache.block

    def _unread(self) -> dict[Slot, int]:
        counts = {
            slot: self._whole(slot) - slot.cache.block * (self._room >= 2 * slot.cache.block)
            for slot in self.slots.running
        }
        return {slot: count for slot, count in counts.items() if count > 0}

    def _denoise(self, slot: Slot, first: int) -> _Turn:
        job, cache, stored = slot.job, slot.cache, slot.pending[: self._whole(slot)]
        start, mask = len(cache.tokens), self._model.image.architecture.mask_token
        unknown = range(len(job.tokens), start + len(stored) + cache.block)
        known = {} if job.reveal == "causal" else job.ahead

        def read(reports: Sequence[NodeReport]) -> None:
            cache.extend(stored)
            masked = {x: reports[x - start] for x in unknown if x not in known}
            if isinstance(job.reveal, float):
                sure = [x for x, report in masked.items() if report.confidence > job.reveal]
                sure = sure or [min(masked, key=lambda x: masked[x].doubt)]
                job.ahead |= {x: masked[x].sample for x in sure}
                while len(job.tokens) in job.ahead and not job.stop:
                    self._append(job, job.ahead.pop(len(job.tokens)))
            else:
                job.ahead = {x: report.sample for x, report in masked.items()}

        tokens = [*slot.pending, *(known.get(x, mask) for x in unknown)]
        return cache.chain(tokens, first, job.seed), read

    def _check(self, slot: Slot, first: int) -> _Turn:
        """A causal chain of the block's tokens and drafts, with a mask as each one's rival.

        A mask's sample is the token that plain decoding would give, so the drafts change no text.
        If the block is empty, the root is the last token before it, whose row comes out the same.
        """
        job, cache, mask = slot.job, slot.cache, self._model.image.architecture.mask_token
        known = slot.pending or cache.tokens[-1:]
        start, end = len(job.tokens) - len(known), len(job.tokens)
        slots = min(self._plan.context, end // SEGMENT * SEGMENT + SEGMENT) - start
        count = min(len(job.ahead), (min(self._room, slots) - len(known) + 1) // 2)
        drafts = [job.ahead[end + k] for k in range(count - 1)]
        root, *chain = cache.chain([*known, *drafts], first, job.seed)
        nodes = [replace(root, position=start), *(replace(x, joined=False) for x in chain)]
        parents = range(first + len(known) - 1, first + len(nodes))
        nodes += [Node(token=mask, parent=parent, seed=job.seed) for parent in parents]
        return nodes, partial(self._accept, job, count)

    def _accept(self, job: Job, count: int, reports: Sequence[NodeReport]) -> None:
        for report in reports[-count:]:
            draft = job.ahead.pop(len(job.tokens))
            self._append(job, report.sample)
            if job.stop or report.sample != draft:
                return

    def _append(self, job: Job, token: int) -> None:
        job.append(token, self._plan.context)
        job.note_time()
