"""The scheduler. It is the same for every device, drafter and number of sequences."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import compress

from ...spec.config import SEGMENT
from ...spec.passes import MAX_STOP_IDS, Node, Result
from ...spec.sampling import FIRST_CANDIDATE_WORD, REPORT_WORDS, SAMPLE_BITS, Distribution
from ...spec.state import StateBuffers
from ..drafting.factory import DrafterFactory, Prefix, SequenceState
from ..drafting.interface import Guess, ReportedCandidates, Verdict
from ..drafting.tree import pruned
from .job import Job
from .loaded_model import KvCache, LoadedModel
from .shares import Share, masked_nodes, update_histories, update_offsets
from .slots import Slot, Slots


def _state_buffers(shares: Sequence[Share]) -> list[StateBuffers]:
    return [buffers for share in shares for buffers in share.slot.cache.state_buffers()]


def _common_stops(slots: Sequence[Slot]) -> Sequence[int]:
    """The device runs past any others, and past stop strings."""
    stop_ids = slots[0].job.stop_ids
    for slot in slots[1:]:
        stop_ids = [x for x in stop_ids if x in slot.job.stop_ids]
    return stop_ids[:MAX_STOP_IDS]


class Scheduler:
    """A running batch. Jobs may join and leave between any two passes.

    Its user calls `prefill` while there is a `backlog`, and `decode` otherwise, or in between.
    """

    def __init__(
        self,
        model: LoadedModel,
        second: LoadedModel | None,
        caches: Sequence[KvCache],
        factory: DrafterFactory | None,
        draft_nodes: int,
    ) -> None:
        self._model, self._second, self._plan = model, second, model.plan
        self._factory, self._draft_nodes = factory, draft_nodes
        self.slots = Slots(caches)
        self._finished: list[Job] = []
        foresees = model.image.has_multi_token_layer and model.device.config.foresight
        self._nodes_of = Share.foreseeing_nodes if foresees else Share.nodes
        model.log.clear()

    @property
    def busy(self) -> bool:
        return bool(self.slots.running)

    @property
    def backlog(self) -> int:
        """Prompt tokens that must run before every slot can decode."""
        return sum(self._unread().values())

    @property
    def can_answer(self) -> bool:
        """An answer is under way, or a request has had all its prompts read."""
        reading = {slot.job.request for slot in self._unread()}
        return any(x.job.request not in reading or x.is_answering for x in self.slots.running)

    def add(self, jobs: Iterable[Job]) -> None:
        self.slots.add(jobs)
        self._change_lanes()

    def cancel(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            self.slots.remove(job)
        self._change_lanes()

    def take_finished(self) -> list[Job]:
        """The jobs that have ended since the last call."""
        finished, self._finished = self._finished, []
        return finished

    def prefill(self) -> int:
        """One pass of the backlog, without the head if possible. Returns how many tokens it ran."""
        unread, size = self._unread(), self._model.device.max_nodes
        if any(x.job.wants_logits(len(x.cache.tokens) + n - 1) for x, n in unread.items()):
            size = min(size, self._plan.spill_nodes)
        shares: list[Share] = []
        nodes: list[Node] = []
        work: Counter[object] = Counter()
        for slot, count in unread.items():
            work[slot.job.request] += count
        for slot, count in sorted(unread.items(), key=lambda x: work[x[0].job.request]):
            count = min(count, size - len(nodes), self._to_next_mark(slot.cache))
            known = slot.pending[: count - count % slot.cache.block]
            share = Share(slot=slot, first=len(nodes), known=known)
            if not known:
                break
            shares.append(share)
            nodes += self._nodes_of(share)
        states = _state_buffers(shares)
        if wanting := [share for share in shares if share.wants_logits]:
            update_histories(wanting, self._model.tables)
            samplers = [share.slot.job.sampler for share in shares]
            self._model.run(nodes, samplers, spill=self._plan.spill, states=states)
        else:
            self._model.run(nodes, meanwhile=self._deferred_work(), states=states)
        self._keep_logits(shares, [True] * len(nodes))
        self._file_records()
        for share in shares:
            share.slot.cache.extend(share.known)
        self._change_lanes()
        return len(nodes)

    def decode(self) -> None:
        """One pass with the head, which gives at least one token to each slot that can answer."""
        unread = self._unread()
        slots = [slot for slot in self.slots.running if slot not in unread]
        spare = self._model.device.config.tokens - sum(len(slot.pending) for slot in slots)
        shares: list[Share] = []
        nodes: list[Node] = []
        distributions: Sequence[Distribution] = ()
        ended = False
        for index, slot in enumerate(slots):
            guesses, distributions = self._draft(slot, spare // (len(slots) - index))
            spare -= len(guesses)
            shares.append(Share(slot=slot, first=len(nodes), known=slot.pending, guesses=guesses))
            nodes += self._nodes_of(shares[-1])

        wanting, tables = [x for x in shares if x.wants_logits], self._model.tables
        update_histories(shares, tables)
        masked = masked_nodes(shares, nodes, tables.masks)
        result = self._model.run(
            nodes := masked or nodes,
            [slot.job.sampler for slot in slots],
            stop_ids=_common_stops(slots),
            drafts=distributions,
            spill=self._plan.spill if distributions or wanting else None,
            masked=bool(masked),
            offset_count=update_offsets(shares, tables),
            levels=self._levels(slots),
            meanwhile=self._deferred_work(),
            states=_state_buffers(shares),
        )
        if wanting:
            self._keep_logits(wanting, result.accepted)
        self._file_records()
        for index, share in enumerate(shares):
            self._advance(share, nodes, result, (result.proposals[index:] or [()])[0])
            if share.slot.job.stop:
                ended = True
        if ended:
            self._change_lanes()

    def _change_lanes(self) -> None:
        """A finished job hands its cache on to the next that waits."""
        while True:
            for slot in self.slots.admit():
                job = slot.job
                job.check_end(self._plan.context)
                self._take_forced(slot, self._plan.context)
                if self._factory and not job.stop:
                    sequence = SequenceState(
                        self._model,
                        slot.cache,
                        list(job.tokens),
                        self._longest(job),
                        job.sampler,
                        job.seed,
                        self._second,
                        job.client,
                        job.stop_ids,
                        job.constraint is not None,
                    )
                    slot.drafter = self._factory.follow(sequence)
            finished = [slot.job for slot in self.slots.running if self._is_finished(slot)]
            if not finished:
                return
            for job in finished:
                job.done = True
                self.slots.remove(job)
            self._finished += finished

    def _is_finished(self, slot: Slot) -> bool:
        """A job with no room for a new token may still be owed the logits of its prompt."""
        job = slot.job
        owed = not job.answering and job.logits_from is not None and slot.pending
        return job.stop is not None and not owed

    def _unread(self) -> dict[Slot, int]:
        """How many of each slot's pending tokens go before its next pass with the head.

        A prompt leaves for that pass what would not fill one of its own, if there is room.
        """
        tokens, unread = self._model.device.config.tokens, {}
        if self._all_have_one_token():
            return unread
        spare = tokens - len(self.slots.running)
        for slot in self.slots.running:
            pending = len(slot.pending)
            extra = (pending - 1) % tokens
            width = 0 if slot.job.stop else 1 + (extra if extra <= spare else 0)
            spare -= width - 1
            if pending > width:
                unread[slot] = pending - width
        return unread

    def _all_have_one_token(self) -> bool:
        """As between most passes, where every step of the host keeps the device waiting."""
        for slot in self.slots.running:
            if len(slot.job.tokens) != len(slot.cache.tokens) + 1 or slot.job.stop:
                return False
        return True

    def _to_next_mark(self, cache: KvCache) -> int:
        """A long pass stops where a snapshot is wanted. A core's own end near enough to it."""
        device, marks = self._model.device, cache.states.marks if cache.states else ()
        ahead = (mark - len(cache.tokens) for mark in marks)
        return min((x for x in ahead if x > device.config.tokens), default=device.max_nodes)

    def _longest(self, job: Job) -> int:
        return min(job.max_length, self._plan.context)

    def _draft(self, slot: Slot, spare: int) -> tuple[Sequence[Guess], Sequence[Distribution]]:
        job, position = slot.job, len(slot.job.tokens) - 1
        max_depth = self._longest(job) - len(job.tokens) - 1
        limit = min(spare, self._draft_nodes - 1, self._plan.context - 1 - position)
        if not (self._factory and slot.drafter and job.answering) or min(limit, max_depth) < 1:
            return (), ()
        guesses = slot.drafter.propose(job.tokens, limit)
        if job.constraint:
            guesses = job.constraint.tree(guesses, limit)
        if self._factory.repeats or len(guesses) > min(max_depth, ~position % SEGMENT):
            guesses = pruned(guesses, position, max_depth)
        return guesses, self._factory.distributions[: len(guesses)]

    def _levels(self, slots: Sequence[Slot]) -> int:
        """Of the draft head, whose guesses are for the next pass."""
        guesses = min(self._model.device.config.tokens // len(slots), self._draft_nodes) - 1
        return self._factory.levels(self._model, guesses) if self._factory else 0

    def _deferred_work(self) -> Callable[[], None] | None:
        return self._factory.catch_up if self._factory and self._factory.behind else None

    def _advance(
        self, share: Share, nodes: Sequence[Node], result: Result, proposals: Sequence[int]
    ) -> None:
        slot, job, root = share.slot, share.slot.job, share.root
        before, end = Prefix(job.tokens), root + 1 + len(share.guesses)
        words, length = result.reports.words, len(job.tokens)
        taken = [*compress(range(root, end), result.accepted[root:end])]
        report = taken[-1] * REPORT_WORDS
        for token in [*(nodes[x].token for x in taken[1:]), words[report] & (1 << SAMPLE_BITS) - 1]:
            if job.stop:
                break
            if job.constraint and not job.constraint.allows(token):  # every score has saturated
                token = words[report + FIRST_CANDIDATE_WORD]
            job.append(token, self._plan.context)
        kept = slot.pending[:-1]
        slot.cache.extend(kept, taken[1 : 1 + len(kept) - len(share.known)])
        job.note_time()
        new_tokens = tuple(job.tokens[length:])
        room = min(self._model.device.config.tokens // len(self.slots.running), self._draft_nodes)
        if job.constraint and self._take_forced(slot, room - 1):
            proposals = ()
        if slot.drafter:
            verdict = Verdict(
                tokens=before,
                guesses=tuple(share.guesses),
                candidates=ReportedCandidates(words[root * REPORT_WORDS : end * REPORT_WORDS]),
                new_tokens=new_tokens,
                proposals=proposals,
            )
            slot.drafter.observe(verdict)

    def _take_forced(self, slot: Slot, most: int) -> bool:
        """Tokens that a grammar forces are drafts that cannot fail, so they need no verdict."""
        job, length = slot.job, len(slot.job.tokens)
        if job.constraint and self._factory and job.logits_from is None:
            while len(job.tokens) < length + most and not job.stop and job.constraint.forced():
                job.append(job.constraint.forced()[0], self._plan.context)
        return len(job.tokens) > length

    def _keep_logits(self, shares: list[Share], accepted: Sequence[bool]) -> None:
        if wanting := [share for share in shares if share.wants_logits]:
            logits = self._model.spilled_logits(self._plan.spill, len(accepted))
            for share in wanting:
                job, rows = share.slot.job, logits[share.span][list(accepted[share.span])]
                unwanted = (job.logits_from or 0) - len(share.slot.cache.tokens)
                job.logits.append(rows[max(unwanted, 0) :])

    def _file_records(self) -> None:
        """A job's passes are all that the device ran while it held a slot."""
        for slot in self.slots.running:
            (slot.job.decode if slot.job.answering else slot.job.prefill).extend(self._model.log)
        self._model.log.clear()
