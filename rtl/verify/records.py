"""What passes between the parts of the verifier."""

from typing import Protocol

from amaranth import signed
from amaranth.lib import data, enum, stream, wiring
from amaranth.lib.wiring import In, Out

from ...spec.numbers import SCORE_BITS
from ...spec.sampling import NORMALISER_BITS
from ...spec.verify import TOTAL_BITS
from ..bus.ports import span
from ..lib.arithmetic import FLOAT
from ..lib.records import INDEX_BITS

VOCAB_BITS = INDEX_BITS + 1

# One logit of one node.
ENTRY = data.StructLayout({"logit": FLOAT, "token": INDEX_BITS})
# A token that may be drawn.
SCORED = data.StructLayout({"score": signed(NORMALISER_BITS), "token": INDEX_BITS})
# The weight of a node's whole vocabulary, relative to a score.
TOTAL = data.StructLayout({"reference": signed(SCORE_BITS), "total": TOTAL_BITS})
# An entry for the softmax. TEST and RESIDUAL take pairs: the draft's, then the target's.
WEIGHED = data.StructLayout(
    {
        "entry": ENTRY,
        "first": 1,  # of a list, or of a pair
        "excluded": 1,  # of those from memory: it ranks below the bound
    }
)


# While the logits stream, the readers of the second pass are lent out.
LOAN_BITS = 24
LOAN = wiring.Signature(
    {"spans": Out(stream.Signature(span(LOAN_BITS))), "words": In(stream.Signature(32))}
)


class Loan(Protocol):
    signature: wiring.Signature
    spans: stream.Interface
    words: stream.Interface


class Walk(enum.Enum, shape=3):
    """What the softmax does with the entries that it is given."""

    REST = 0  # nothing, so that the unit lies still until its first command
    CUT = 1  # walk the list, and pass on what top-p and min-p keep
    PEEK = 2  # apply min-p to one token
    SCAN = 3  # total the tokens that are likelier than that, and pass on what min-p keeps
    TEST = 4  # p/q for the draft's token
    RESIDUAL = 5  # pass on the score of p - q for every token
    TOTAL = 6  # total one node's top-k list, and take top-p's share


def flow(shape: data.Layout) -> stream.Signature:
    """A stream that never waits."""
    return stream.Signature(shape, always_ready=True)
