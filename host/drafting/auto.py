"""One tree from the text, the model's earlier candidates and the draft head, as large as pays."""

import math
import struct
from collections.abc import Sequence
from functools import lru_cache
from itertools import count

import numpy as np

from ...spec.config import MAX_TOKENS
from ...spec.numbers import float_value
from ...spec.sampling import CANDIDATES, MAX_LEVELS, REPORT_WORDS, Sampler
from ..scheduling.loaded_model import LoadedModel
from . import growth
from .chances import first_weights
from .cost import PassCost, growing_by
from .evidence import RECALL_VIEWS, STATE, TEXT_VIEWS, Source, new_tree
from .factory import KEPT_CLIENTS, DrafterFactory, SequenceState
from .interface import Drafter, Guess, Verdict, words_of
from .table import Table

# Guesses must promise this many times the tokens that plain decoding would make in their time.
# The margin keeps errors in the chances and the costs from making a run slower.
_LEAST_RETURN = 1.25
# The share by which each level of a draft head raises the tokens of a pass.
_LEVEL_GAINS = (0.3, 0.08, 0.02, 0.008)
# Only so much of the sampler's noise is evidence. Beyond it, nothing can be guessed anyway.
_WARMEST = 1.5
_MOST_WORDS = 4 + MAX_TOKENS * (3 + REPORT_WORDS) + MAX_LEVELS * CANDIDATES
_NO_ROWS, _FREE = np.zeros(1, np.int32), growing_by(0)
_new = tuple.__new__  # a NamedTuple's own is written in Python
_packer = lru_cache(None)(lambda words: struct.Struct(f"{words}I").pack_into)


class Auto(DrafterFactory):
    """What the sequences share. Prompts are indexed, and tables grow, while the device runs."""

    repeats = False

    def __init__(self, cost: PassCost = _FREE, sources: Source = Source.ALL) -> None:
        self.sources, self.recall, numbers = sources, Table(), count(1)
        self.learner_for = lru_cache(KEPT_CLIENTS)(
            lambda client: (next(numbers), first_weights().copy())
        )
        self.lagging: list[Follower] = []
        extra = np.array(cost[:2], float)
        self.prices = np.hstack([extra[:, :1], _LEAST_RETURN * (extra[:, 1:] - extra[:, :1])])
        self._paying_levels = sum(gain > cost.level / cost.trees[0] for gain in _LEVEL_GAINS)
        self._paying_levels *= Source.HEAD in sources
        if not growth.propose.signatures:  # type: ignore
            self._load_kernels()

    def _load_kernels(self) -> None:
        """Now, and not between the first two passes."""
        follower = Follower(self, SequenceState(None, None, [], 0, Sampler(), 0, None))  # type: ignore
        follower.propose([0], 1)
        follower.observe(Verdict(tokens=[0], guesses=[], candidates=[()], new_tokens=[0]))
        self.lagging.clear()
        self.learner_for.cache_clear()

    def follow(self, sequence: SequenceState) -> Drafter:
        return Follower(self, sequence)

    def levels(self, model: LoadedModel, guesses: int) -> int:
        return min(model.image.levels, self._paying_levels, guesses)

    @property
    def behind(self) -> bool:
        return bool(self.lagging)

    def catch_up(self) -> None:
        while self.lagging:
            self.lagging.pop().catch_up()


class Follower:
    def __init__(self, shared: Auto, sequence: SequenceState) -> None:
        self._shared, self._text, self._length = shared, Table(), 0
        self._unread, self._rows, self._drawn = sequence.prompt, _NO_ROWS, False
        owner, self._weights = shared.learner_for(sequence.client)
        self.state, self.tree = np.zeros(1, STATE), new_tree()
        self.state["sources"], self.state["owner"] = shared.sources, owner
        self.state["seed"] = sequence.seed
        if inverse := float_value(sequence.sampler.inverse_temperature):
            self.state["temperature"] = min(math.log2(math.e) / inverse, _WARMEST)
            self._drawn = sequence.model.device.config.foresight
        if sequence.model and (rows := sequence.model.image.draft_tokens) is not None:
            self._rows = rows.astype(np.int32)
        self._words, self._out = np.zeros(_MOST_WORDS, np.uint32), np.zeros(2 * MAX_TOKENS, int)
        self._bytes = self._words.data
        self._until_full = 0  # passes, in which neither table needs to grow
        shared.lagging.append(self)

    def catch_up(self) -> None:
        self.state["tallies"] += 0  # so that its pages exist
        self._read(self._unread)
        self._unread, self._until_full = (), 32
        self._text.filed = (self._length + 32 * 4) * len(TEXT_VIEWS)
        self._shared.recall.filed += 32 * 6 * len(RECALL_VIEWS)
        self._text.grow()
        self._shared.recall.grow()

    def propose(self, tokens: Sequence[int], limit: int) -> list[Guess]:
        shared, out = self._shared, self._out
        if len(tokens) > self._length:
            self._read(tokens)
        size = growth.propose(
            self.state,
            self.tree,
            self._text.entries,
            shared.recall.entries,
            self._weights,
            shared.prices,
            min(limit, shared.prices.shape[1] - 1),
            out,
        )
        pairs = iter(out[: 2 * size].tolist())
        return [_new(Guess, (x, y - 1 if y else None)) for x, y in zip(pairs, pairs, strict=True)]

    def observe(self, verdict: Verdict) -> None:
        new, proposals, shared = verdict.new_tokens, verdict.proposals, self._shared
        if len(verdict.tokens) > self._length:
            self._read(verdict.tokens)
        words = [len(verdict.guesses), len(new), len(proposals), self._drawn]
        for token, parent in verdict.guesses:
            words += token, 0 if parent is None else parent + 1
        words += new
        words += proposals
        words += words_of(verdict.candidates)
        _packer(len(words))(self._bytes, 0, *words)
        growth.observe(
            self.state,
            self.tree,
            self._text.entries,
            shared.recall.entries,
            self._weights,
            self._rows,
            self._words,
        )
        self._length += len(new)
        self._until_full -= 1
        if not self._until_full:
            shared.lagging.append(self)

    def _read(self, tokens: Sequence[int]) -> None:
        self._text.filed = max(len(tokens), self._length) * len(TEXT_VIEWS)
        self._text.grow()
        new = np.array(tokens[self._length :], np.uint32)
        growth.read(self.state, self._text.entries, new)
        self._length += len(new)
