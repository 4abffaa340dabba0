"""What the verifier is told and what it reports."""

import math
import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from ..support.errors import InputError
from .config import Config, next_power_of_two, round_up
from .numbers import SCORE_BITS, SCORE_FRACTION, float_bits, float_value
from .record import Record, bits

CANDIDATES = 8
PROBABILITY_FRACTION = 16
_GAP_BITS = 17
NORMALISER_BITS = SCORE_BITS + 1
# A margin's step is so many bits coarser than a score's.
MARGIN_BITS, MARGIN_SHIFT = 15, 3
MAX_MARGIN = 40.0
# A pass reports a draft head's proposals for so many levels, and for its first few sequences.
MAX_LEVELS, PROPOSED_SEQUENCES = 4, 4
MAX_PROPOSED_ROWS = 1 << 16
# Any colder is greedy, since the scores of ordinary logits would saturate.
MIN_TEMPERATURE = 0.01
MAX_TEMPERATURE = 100.0
MIN_PENALTY = 0.01
MAX_PENALTY = 100.0
# OpenAI's bounds on a presence or frequency penalty, and on a logit bias.
MAX_ADDED_PENALTY, MAX_BIAS = 2.0, 100.0
# A history is the set of a sequence's tokens. One table holds them all, with an entry for each
# token of the vocabulary: its bit h says that history h has the token.
HISTORY = np.dtype("<u2")
HISTORIES = 8 * HISTORY.itemsize
# A mask has a bit for each token, which is set if it is allowed. It is read in whole chunks.
MASK_BITS, CHUNK_TOKENS = 11, 512
DOUBT_BITS, DOUBT_FRACTION = 10, 7
_ONE = float_bits(1.0)


@dataclass(frozen=True, kw_only=True)
class Sampler(Record):
    """How a node samples. All zeros is greedy."""

    inverse_temperature: int = bits(24, "float: log2(e) / temperature, or 0 for greedy")
    top_k: int = bits(9, "candidates kept, or 0 for the whole vocabulary")
    top_p: int = bits(PROBABILITY_FRACTION, "probability kept, in 2^-16, or 0 for all")
    min_p_gap: int = bits(_GAP_BITS, "keep scores less than this below the best, or 0 for all")
    margin: int = bits(
        MARGIN_BITS, "lossy: a guess wins if its score is less than this behind, in 2^-9"
    )
    positive: int = bits(24, "float: the factor of a seen token's positive logit", _ONE)
    negative: int = bits(24, "float: that of a negative one, the repetition penalty", _ONE)

    @property
    def is_warm(self) -> bool:
        return bool(float_value(self.inverse_temperature))

    @property
    def penalises(self) -> bool:
        return self.positive != _ONE or self.negative != _ONE

    @property
    def needs_only_lists(self) -> bool:
        """Whether nothing depends on a logit that is not among its node's best."""
        return bool(self.top_k) if self.is_warm else not self.margin

    @property
    def cuts_vocabulary(self) -> bool:
        """Top-p or min-p without top-k. It spills unasked, and judges no sampled draft."""
        return bool((self.top_p or self.min_p_gap) and not self.top_k and self.is_warm)


@dataclass(frozen=True, kw_only=True)
class Verification(Record):
    """What the verifier does for the whole of a pass, and where in memory."""

    spill: bool = bits(1, "write the logits to memory, as float32 [vocabulary, nodes]", False)
    resample: bool = bits(1, "judge one sampled chain by min(1, p/q); needs `spill`", False)
    penalise: bool = bits(1, "scale the logits of the tokens that a node has seen", False)
    masked: bool = bits(1, "with `logit_processing`: apply each node's `mask`", False)
    offset_count: int = bits(23, "with `logit_processing`: how many `Offset`s there are")
    confidence: bool = bits(1, "with `block_attention`: report each warm node's `doubt`", False)
    spill_address: int = bits(32, "where the logits go, and where SCORE and REFINE work")
    histories: int = bits(32, "address of 16 bits a token; bit h: history h has the token")
    masks: int = bits(32, "address of mask 0; each takes `max_vocab` bits, up to a power of two")
    offsets: int = bits(32, "address of the `Offset`s")

    def as_run_on(self, config: Config) -> Self:
        run = self if config.logit_processing else replace(self, masked=False, offset_count=0)
        return (
            replace(run, confidence=False) if run.confidence and not config.block_attention else run
        )

    @property
    def processes(self) -> bool:
        return bool(self.penalise or self.masked or self.offset_count)


@dataclass(frozen=True, kw_only=True)
class Offset(Record):
    """In memory: a term to add to one token's logit. It replaces any earlier one there."""

    skip: int = bits(18, "its token, less that of the offset before it")
    node: int = bits(4, "it is for this node and all its descendants")
    term: int = bits(32, "a float32")


@dataclass(frozen=True, kw_only=True)
class Distribution(Record):
    """A node's sampling distribution, in a form that a later pass can judge a draft by."""

    logits: int = bits(32, "address of the spilled logits")
    normaliser: int = bits(NORMALISER_BITS, "log2 of the total weight, as a signed score")
    last_logit: int = bits(24, "float: the lowest logit that survived the filters")
    last_token: int = bits(18, "its token")


@dataclass(frozen=True, kw_only=True)
class Summary(Record):
    """The first word of a node's report."""

    sample: int = bits(18, "the token that follows this node")
    candidates: int = bits(4, "how many of the report's candidates exist")
    doubt: int = bits(DOUBT_BITS, "-log2 of the best token's share of all weight, in 2^-7")


@dataclass(frozen=True, kw_only=True)
class Proposal(Record):
    """One of the best rows of a PROPOSE. If it drew a row, that replaces the last one's `row`."""

    row: int = bits(16, "its index in the matrix")
    logit: int = bits(16, "the top half of a float32")


# The best (token or row, logit) pairs, best first.
Candidates = tuple[tuple[int, float], ...]


def proposals_from(words: Sequence[int]) -> tuple[Candidates, ...]:
    """Level by level."""
    logits = (np.array(words, np.uint32) >> 16 << 16).view(np.float32).tolist()
    pairs = tuple(zip([word & 0xFFFF for word in words], logits, strict=True))
    return tuple(pairs[x : x + CANDIDATES] for x in range(0, len(pairs), CANDIDATES))


# A report is its Summary, its Distribution, and a token and a float32 logit for each candidate.
FIRST_CANDIDATE_WORD = 1 + Distribution.word_count()
REPORT_WORDS = FIRST_CANDIDATE_WORD + 2 * CANDIDATES
_REPORT_WORDS = struct.Struct(f"<{REPORT_WORDS}I")
_REPORT = struct.Struct(f"<{FIRST_CANDIDATE_WORD}I" + "If" * CANDIDATES)
SAMPLE_BITS = Summary.layout()[0].width


def candidate_count(summary: int) -> int:
    return summary % (1 << 32 - DOUBT_BITS) >> SAMPLE_BITS


@dataclass(frozen=True, kw_only=True)
class NodeReport:
    sample: int  # the token that follows this node
    candidates: Candidates
    distribution: Distribution = Distribution()  # all zeros unless the pass sampled and spilled
    doubt: int = 0  # as in `Summary`

    @property
    def confidence(self) -> float:
        """The best token's probability before any filter, if the pass asked for it."""
        return 2 ** (-self.doubt / 2**DOUBT_FRACTION)

    @classmethod
    def from_words(cls, words: Sequence[int]) -> Self:
        summary, *rest = _REPORT.unpack(_REPORT_WORDS.pack(*words))
        pairs = rest[FIRST_CANDIDATE_WORD - 1 :][: 2 * candidate_count(summary)]
        return cls(
            sample=summary % (1 << SAMPLE_BITS),
            candidates=tuple(zip(pairs[::2], pairs[1::2], strict=True)),
            distribution=Distribution.from_words(rest[: FIRST_CANDIDATE_WORD - 1]),
            doubt=summary >> 32 - DOUBT_BITS,
        )

    def words(self) -> tuple[int, ...]:
        summary = self.sample | len(self.candidates) << SAMPLE_BITS | self.doubt << 32 - DOUBT_BITS
        pairs = [x for pair in self.candidates for x in pair]
        pairs += [0] * (2 * CANDIDATES - len(pairs))
        return _REPORT_WORDS.unpack(_REPORT.pack(summary, *self.distribution.words(), *pairs))


class Reports(Sequence[NodeReport]):
    """Those of a pass. The next one waits for the host, so they are unpacked only on demand."""

    def __init__(self, words: list[int]) -> None:
        self.words = words

    @classmethod
    def of(cls, reports: Iterable[NodeReport]) -> Self:
        return cls([word for report in reports for word in report.words()])

    def __len__(self) -> int:
        return len(self.words) // REPORT_WORDS

    def __getitem__(self, index: Any) -> Any:
        if isinstance(nodes := range(len(self))[index], range):
            return tuple(self[node] for node in nodes)
        return NodeReport.from_words(self.words[nodes * REPORT_WORDS :][:REPORT_WORDS])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and [*self] == [*other]

    def __repr__(self) -> str:
        return repr([*self])


def make_sampler(
    config: Config,
    *,
    temperature: float = 0.0,
    top_k: int = 0,
    top_p: float = 1.0,
    min_p: float = 0.0,
    repetition_penalty: float = 1.0,
    accept_within: float = 0.0,
) -> Sampler:
    """Check and encode the settings. The penalty is transformers'."""
    if not 0 <= temperature <= MAX_TEMPERATURE:
        raise InputError(
            f"temperature is {temperature}; set it from 0, which is greedy, to {MAX_TEMPERATURE:g}"
        )
    temperature *= temperature >= MIN_TEMPERATURE
    penalty = repetition_penalty
    if not isinstance(penalty, Real) or not MIN_PENALTY <= float(penalty) <= MAX_PENALTY:
        raise InputError(
            f"the repetition penalty is {penalty!r}; set it from {MIN_PENALTY:g} to "
            f"{MAX_PENALTY:g}, where 1 turns it off"
        )
    if not isinstance(top_k, Integral) or not 0 <= top_k <= config.max_top_k:
        raise InputError(
            f"top-k is {top_k}; set it to 0 for the whole vocabulary, or to a whole number up "
            f"to this configuration's max_top_k of {config.max_top_k}"
        )
    if not 0 < top_p <= 1:
        raise InputError(f"top-p is {top_p}; set it above 0 and at most 1, which turns it off")
    if not 0 <= min_p <= 1:
        raise InputError(f"min-p is {min_p}; set it from 0, which turns it off, to 1")
    if not 0 <= accept_within <= MAX_MARGIN:
        raise InputError(
            f"accept-within is {accept_within}; set it from 0, which is lossless, to {MAX_MARGIN:g}"
        )
    # A greedy score is the logit itself, and a sampled one is in bits.
    steps = 2 ** (SCORE_FRACTION - MARGIN_SHIFT) * (math.log2(math.e) if temperature else 1)
    greedy = Sampler(
        margin=math.floor(accept_within * steps),
        positive=float_bits(1 / float(penalty)),
        negative=float_bits(float(penalty)),
    )
    if temperature == 0:
        return greedy
    one = 1 << PROBABILITY_FRACTION
    gap = math.floor(-math.log2(min_p) * 2**SCORE_FRACTION) + 1 if min_p else 0
    return replace(
        greedy,
        inverse_temperature=float_bits(math.log2(math.e) / temperature),
        top_k=int(top_k),
        top_p=max(round(top_p * one), 1) % one,
        min_p_gap=0 if gap >> _GAP_BITS else gap,
    )


def history_bytes(vocab: int) -> int:
    """The table is read in whole words."""
    return round_up(vocab * HISTORY.itemsize, 4)


def mask_bytes(vocab: int) -> int:
    return round_up(vocab, CHUNK_TOKENS) // 8


def mask_pitch(config: Config) -> int:
    """From one mask to the next."""
    return next_power_of_two(mask_bytes(config.max_vocab))


def draft_seed(seed: int) -> int:
    """The seed for a draft model's passes, so that it shares no noise with the target's `seed`."""
    return seed ^ 0x9E37_79B9
