"""The generation loop. It is the same for every backend, drafter and number of sequences."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from ..compiler.memory_plan import MemoryPlan
from ..spec.passes import MAX_STOP_IDS, Node
from ..spec.sampling import Candidates, Distribution, NodeReport, Penalty, Sampler
from .drafting.interface import Guess, Verdict
from .drafting.method import Method, Prefix, Seat
from .drafting.model import DraftModel
from .drafting.tree import pruned
from .job import Job, Rules, Stop
from .lanes import Lane, Lanes
from .resident import Cache, Resident, amended


@dataclass(kw_only=True)
class _Share:
    """A lane's nodes in one pass: known tokens, then guesses."""

    lane: Lane
    first: int
    known: list[int]
    guesses: Sequence[Guess] = ()

    @property
    def span(self) -> slice:
        return slice(self.first, self.first + len(self.known) + len(self.guesses))

    @property
    def wants_logits(self) -> bool:
        return self.lane.job.wants_logits(len(self.lane.cache.tokens) + len(self.known) - 1)

    def nodes(self) -> list[Node]:
        seed, last_known = self.lane.job.seed, self.first + len(self.known) - 1
        return self.lane.cache.chain(self.known, self.first, seed) + [
            Node(token=token, parent=last_known + (0 if parent is None else 1 + parent), seed=seed)
            for token, parent in self.guesses
        ]


class Loop:
    """A running batch. Jobs may join and leave between any two passes.

    Its user calls `prefill` while there is a `backlog`, and `decode` otherwise, or in between.
    """

    def __init__(
        self,
        model: Resident,
        plan: MemoryPlan,
        caches: Sequence[Cache],
        drafter: Method | DraftModel | None,
        draft_nodes: int,
    ) -> None:
        self._model, self._plan = model, plan
        self._drafter, self._draft_nodes = drafter, draft_nodes
        self._method = drafter if isinstance(drafter, Method) else None
        self.lanes = Lanes(caches)
        self._turns: list[Rules] = []  # those that have waited longest for a pass come first
        self._finished: list[Job] = []
        model.log.clear()

    @property
    def busy(self) -> bool:
        return bool(self.lanes.running)

    @property
    def backlog(self) -> int:
        """Prompt tokens that must run before every lane can decode."""
        return sum(self._unread().values())

    @property
    def can_answer(self) -> bool:
        """An answer is under way, or a request has had all its prompts read."""
        reading = {lane.job.request for lane in self._unread()}
        return any(x.job.request not in reading or x.is_answering for x in self.lanes.running)

    def add(self, jobs: Iterable[Job]) -> None:
        self.lanes.add(jobs)
        self._change_lanes()

    def cancel(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            self.lanes.remove(job)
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
        shares: list[_Share] = []
        nodes: list[Node] = []
        wanting: list[Lane] = []  # their logits share one penalty
        work: Counter[object] = Counter()
        for lane, count in unread.items():
            work[lane.job.request] += count
        for lane, count in sorted(unread.items(), key=lambda x: work[x[0].job.request]):
            known = lane.pending[: min(count, size - len(nodes))]
            share = _Share(lane=lane, first=len(nodes), known=known)
            if not known:
                break
            if share.wants_logits:
                if wanting and wanting[0].job.rules.penalty != lane.job.rules.penalty:
                    continue
                wanting.append(lane)
            shares.append(share)
            nodes += share.nodes()
        if wanting:
            self._model.run(nodes, self._spilling(Sampler()), penalty=self._penalty(wanting))
        else:
            self._model.run(nodes, meanwhile=self._arrears())
        self._keep_logits(shares, [True] * len(nodes))
        self._file_records()
        for share in shares:
            share.lane.cache.tokens += share.known
        self._change_lanes()
        return len(nodes)

    def decode(self) -> None:
        """One pass with the head, which gives at least one token to each lane whose turn it is."""
        rules, lanes = self._next_turn()
        spare = self._model.device.config.tokens - sum(len(lane.pending) for lane in lanes)
        shares: list[_Share] = []
        nodes: list[Node] = []
        distributions: Sequence[Distribution] = ()
        for index, lane in enumerate(lanes):
            guesses, distributions = self._draft(lane, spare // (len(lanes) - index))
            spare -= len(guesses)
            shares.append(_Share(lane=lane, first=len(nodes), known=lane.pending, guesses=guesses))
            nodes += shares[-1].nodes()

        sampler = amended(rules.sampler, resample=bool(distributions))
        if distributions or any(share.wants_logits for share in shares):
            sampler = self._spilling(sampler)
        stop_ids, penalty = rules.stop_ids[:MAX_STOP_IDS], self._penalty(lanes)
        result = self._model.run(
            nodes, sampler, stop_ids, distributions, penalty, self._levels(lanes), self._arrears()
        )
        self._keep_logits(shares, result.accepted)
        self._file_records()
        for index, share in enumerate(shares):
            span, proposals = share.span, result.proposals[index:] or [()]
            self._advance(share, result.accepted[span], result.reports[span], proposals[0])
        self._change_lanes()

    def _change_lanes(self) -> None:
        """A finished job hands its cache on to the next that waits."""
        while True:
            for lane in self.lanes.admit():
                job = lane.job
                job.stop = self._length_stop(job)
                if isinstance(self._drafter, DraftModel) and job.client is not None:
                    self._drafter.keep(len(lane.cache.tokens))
                if self._method and not job.stop:
                    known = list(job.tokens)
                    seat = Seat(self._model, lane.cache, known, self._longest(job), job.client)
                    lane.drafter = self._method.follow(seat)
            finished = [lane.job for lane in self.lanes.running if self._is_finished(lane)]
            if not finished:
                return
            for job in finished:
                job.done = True
                self.lanes.remove(job)
            self._finished += finished

    def _is_finished(self, lane: Lane) -> bool:
        """A job with no room for a new token may still be owed the logits of its prompt."""
        job = lane.job
        owed = not job.answering and job.logits_from is not None and lane.pending
        return job.stop is not None and not owed

    def _groups(self) -> dict[Rules, list[Lane]]:
        groups: dict[Rules, list[Lane]] = {}
        for lane in self.lanes.running:
            groups.setdefault(lane.job.rules, []).append(lane)
        return groups

    def _unread(self) -> dict[Lane, int]:
        """How many of each lane's pending tokens go before its next pass with the head.

        A prompt leaves for that pass what would not fill one of its own, if there is room.
        """
        tokens, unread = self._model.device.config.tokens, {}
        for lanes in self._groups().values():
            spare = tokens - len(lanes)
            for lane in lanes:
                pending = len(lane.pending)
                extra = (pending - 1) % tokens
                width = 0 if lane.job.stop else 1 + (extra if extra <= spare else 0)
                spare -= width - 1
                if pending > width:
                    unread[lane] = pending - width
        return unread

    def _next_turn(self) -> tuple[Rules, list[Lane]]:
        groups, unread = self._groups(), self._unread()
        waited = [rules for rules in self._turns if rules in groups]
        self._turns = waited + [rules for rules in groups if rules not in waited]
        rules = next(x for x in self._turns if any(lane not in unread for lane in groups[x]))
        self._turns.append(self._turns.pop(self._turns.index(rules)))
        return rules, [lane for lane in groups[rules] if lane not in unread]

    def _longest(self, job: Job) -> int:
        return min(job.max_length, self._plan.context)

    def _draft(self, lane: Lane, spare: int) -> tuple[Sequence[Guess], Sequence[Distribution]]:
        job, position = lane.job, len(lane.job.tokens) - 1
        max_depth = self._longest(job) - len(job.tokens) - 1
        limit = min(spare, self._draft_nodes - 1, self._plan.context - 1 - position)
        if not job.answering or min(limit, max_depth) < 1:
            return (), ()
        if isinstance(self._drafter, DraftModel):
            return self._drafter.chain(job.tokens, min(limit, max_depth), job.rules, job.seed)
        proposal = lane.drafter.propose(job.tokens, limit) if lane.drafter else ()
        return pruned(proposal, position, max_depth), ()

    def _levels(self, lanes: Sequence[Lane]) -> int:
        """Of the draft head, whose guesses are for the next pass."""
        guesses = min(self._model.device.config.tokens // len(lanes), self._draft_nodes) - 1
        return self._method.levels(self._model, guesses) if self._method else 0

    def _arrears(self) -> Callable[[], None] | None:
        return self._method.catch_up if self._method and self._method.behind else None

    def _advance(
        self,
        share: _Share,
        accepted: Sequence[bool],
        reports: Sequence[NodeReport],
        proposals: Sequence[Candidates],
    ) -> None:
        lane, job, last_known = share.lane, share.lane.job, len(share.known) - 1
        before = Prefix(job.tokens)
        for report, taken in zip(reports[last_known:], accepted[last_known:], strict=True):
            # The device runs past stop strings, and past the stop ids that it has no room for.
            if taken and not job.stop:
                self._append(job, report.sample)
        lane.cache.tokens += lane.pending[:-1]
        now = time.perf_counter()
        job.first_token_time = job.first_token_time or now
        job.seconds = now - job.first_token_time
        if lane.drafter:
            verdict = Verdict(
                tokens=before,
                guesses=tuple(share.guesses),
                candidates=tuple(report.candidates for report in reports[last_known:]),
                new_tokens=tuple(job.tokens[len(before) :]),
                proposals=self._as_tokens(proposals),
            )
            lane.drafter.observe(verdict)

    def _as_tokens(self, proposals: Sequence[Candidates]) -> list[Candidates]:
        tokens = head.tokens if (head := self._model.image.draft_head) else ()
        return [tuple([(tokens[row], logit) for row, logit in level]) for level in proposals]

    def _append(self, job: Job, token: int) -> None:
        job.tokens.append(token)
        job.stop = "eos" if token in job.rules.stop_ids else self._length_stop(job)
        if job.stop != "eos":
            job.transcript.push(token)
        if job.stop:
            job.transcript.finish()
        if job.transcript.stopped:
            job.stop = "stop"

    def _length_stop(self, job: Job) -> Stop | None:
        if len(job.tokens) >= job.max_length:
            return "length"
        return "context" if len(job.tokens) >= self._plan.context else None

    def _penalty(self, lanes: Sequence[Lane]) -> Penalty | None:
        return self._model.penalty_for(lanes[0].job.rules.penalty, (x.cache for x in lanes))

    def _spilling(self, sampler: Sampler) -> Sampler:
        return amended(sampler, spill=True, spill_address=self._plan.spill)

    def _keep_logits(self, shares: list[_Share], accepted: Sequence[bool]) -> None:
        if wanting := [share for share in shares if share.wants_logits]:
            logits = self._model.spilled_logits(self._plan.spill, len(accepted))
            for share in wanting:
                job, rows = share.lane.job, logits[share.span][list(accepted[share.span])]
                unwanted = (job.logits_from or 0) - len(share.lane.cache.tokens)
                job.logits.append(rows[max(unwanted, 0) :])

    def _file_records(self) -> None:
        """A job's passes are all that the device ran while it held a lane."""
        for lane in self.lanes.running:
            (lane.job.decode if lane.job.answering else lane.job.prefill).extend(self._model.log)
        self._model.log.clear()
