"""One tree from lookup, recycling and the draft head, as large as pays for itself."""

from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import accumulate
from math import log

from ..scheduling.loaded_model import LoadedModel
from .chances import WITH_HEAD, WITHOUT_HEAD, Chances, Evidence
from .cost import PassCost
from .factory import KEPT_CLIENTS, SequenceState
from .head import head_chances, proposals_by_path
from .interface import Candidates, Drafter, Guess, Verdict
from .lookup import LENGTHS, REACH, Indexing, Ngrams
from .recycle import Recycle
from .tree import Path, grow

# Guesses must promise this many times the tokens that plain decoding would make in their time.
# The margin keeps errors in the chances and the costs from making a run slower.
_LEAST_RETURN = 1.25
_LEAST_CHANCE = 0.004
# Few tokens follow a doubtful guess with more than this chance, so none is looked for.
_HOPE = 0.5
# The share by which each level of a draft head raises the tokens of a pass.
_LEVEL_GAINS = (0.2, 0.05, 0.015, 0.005)


class Auto(Indexing):
    """What the sequences share. All its learning is done while the device runs."""

    def __init__(self, cost: PassCost) -> None:
        super().__init__()
        self.cost, self.recycle = cost, Recycle()
        self.chances_for = lru_cache(KEPT_CLIENTS)(
            lambda client: (Chances(WITHOUT_HEAD), Chances(WITH_HEAD))
        )
        self.lessons: list[tuple[Chances, Evidence, int]] = []
        self._paying_levels = sum(gain > cost.level / cost.trees[0] for gain in _LEVEL_GAINS)

    def follow(self, sequence: SequenceState) -> Drafter:
        return _Follower(self, self.index_of(sequence), sequence.client)

    def levels(self, model: LoadedModel, guesses: int) -> int:
        return min(model.image.levels, self._paying_levels, guesses)

    @property
    def behind(self) -> bool:
        return self.recycle.behind or super().behind

    def catch_up(self) -> None:
        super().catch_up()
        for chances, evidence, token in self.lessons:
            chances.learn(evidence, token)
        self.lessons = []
        self.recycle.catch_up()


class _Follower:
    def __init__(self, shared: Auto, ngrams: Ngrams, client: str | None) -> None:
        self._shared, self._ngrams, self._client = shared, ngrams, client
        self._chances = shared.chances_for(client)
        self._proposals: dict[Path, Candidates] = {}
        self._weighed: dict[Path, tuple[Chances, Evidence]] = {}  # for the last tree

    def propose(self, tokens: Sequence[int], limit: int) -> list[Guess]:
        self._shared.extend_later(self._ngrams, tokens)
        predict = partial(self._predict, tuple(tokens[-REACH:]))
        guesses, chances = grow(limit, predict, _LEAST_CHANCE, _HOPE)
        costs = self._shared.cost.at(len(tokens) - 1)
        price, gains = _LEAST_RETURN / costs[0], accumulate(chances, initial=0)
        profits = [gain - price * cost for gain, cost in zip(gains, costs, strict=False)]
        return guesses[: profits.index(max(profits))]

    def observe(self, verdict: Verdict) -> None:
        new = tuple(verdict.new_tokens)
        for depth, token in enumerate(new):
            if weighed := self._weighed.get(new[:depth]):
                self._shared.lessons.append((*weighed, token))
        self._weighed, self._proposals = {}, proposals_by_path(verdict)
        self._shared.recycle.observe(verdict, self._client)

    def _predict(self, last: Path, path: Path) -> dict[int, float]:
        """The evidence is in the order of `SOURCES`."""
        ngrams, shared, proposals = self._ngrams, self._shared, self._proposals.get(path)
        end = last + path
        matches = ngrams.followers(end)
        evidence: list = shared.recycle.recall(end, self._client) + [x.items() for x in matches]
        evidence += [()] * (len(LENGTHS) - len(matches))
        head = head_chances(proposals) if proposals else {}
        offered = {token for pairs in evidence for token, _ in pairs}.union(head)
        evidence += (
            [(x, 1) for x in offered & ngrams.tokens],
            [(x, 1) for x in offered.intersection(end[-3:])],
        )
        if head:
            logs = [(token, log(chance + 1e-4)) for token, chance in head.items()]
            evidence += [(token, 1) for token in head], logs, head.items()
        chances = self._chances[bool(head)]
        self._weighed[path] = chances, evidence
        return chances.given(evidence)
