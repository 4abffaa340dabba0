"""What the verifier is told and what it reports."""

from dataclasses import dataclass

from .record import Record, bits

CANDIDATES = 8


@dataclass(frozen=True, kw_only=True)
class Sampler(Record):
    """The sampling settings of a pass. All zeros is greedy."""

    sharpness: int = bits(24, "float: log2(e) / temperature, or 0 for greedy")
    spill: bool = bits(1, "write the logits to memory, as float32 [vocabulary, nodes]", False)
    resample: bool = bits(1, "judge one sampled chain by min(1, p/q); needs `spill`", False)
    top_k: int = bits(9, "candidates kept, or 0 for the whole vocabulary")
    top_p: int = bits(17, "with top_k: probability kept, in 2^-16, or 0 for all")
    min_p: int = bits(17, "with top_k: least probability relative to the best, in 2^-16")
    spill_address: int = bits(32, "where the logits go")


@dataclass(frozen=True, kw_only=True)
class Distribution(Record):
    """A node's sampling distribution, in a form that a later pass can judge a draft by."""

    logits: int = bits(32, "address of the spilled logits")
    normaliser: int = bits(32, "log2 of the total weight")
    last_logit: int = bits(24, "float: the lowest logit that survived the filters")
    last_token: int = bits(18, "its token")


@dataclass(frozen=True, kw_only=True)
class NodeReport:
    sample: int  # the token that follows this node
    candidates: tuple[tuple[int, float], ...]  # the best (token, logit) pairs, best first
    distribution: Distribution
