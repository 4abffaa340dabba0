"""One pass over the weights: what the host asks of a device, and what it gets back.

The nodes of a pass form one tree per sequence. A sequence's nodes are consecutive, its root
comes first, and a parent comes before its children. Node k of a sequence stores its keys and
values in slot `root position + k`; its position is the root's plus its depth.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from ..support.errors import InputError, TercetError
from .config import SEGMENT
from .record import Record, bits
from .sampling import Distribution, Penalty, Reports, Sampler
from .state import StateBuffers

MAX_STOP_IDS = 8


class Status(IntEnum):
    """How a pass ended."""

    OK = 0
    ILLEGAL_INSTRUCTION = 1
    ADDRESS_OUT_OF_RANGE = 2
    BUS_ERROR = 3
    MALFORMED_TREE = 4
    ABORTED = 5
    RESET = 6


class DeviceFaultError(TercetError):
    def __init__(self, status: Status, instruction: int) -> None:
        cause = status.name.lower().replace("_", " ")
        super().__init__(f"the device stopped at instruction {instruction}: {cause}")
        self.status = status


@dataclass(frozen=True, kw_only=True)
class Node(Record):
    """One token of a pass."""

    token: int = bits(18, "token id")
    root: bool = bits(1, "the first node of a sequence", False)
    forced: bool = bits(1, "a prompt token: accepted whenever its parent is", False)
    parent: int = bits(12, "unless a root: the parent's index in the pass")
    position: int = bits(16, "roots only: positions already in the cache")
    history: int = bits(4, "roots only: the bit of the penalty's table that has their tokens")
    foreseen: bool = bits(1, "with `foresight`: `seed` is the next token, for an EMBED", False)
    cache: int = bits(32, "roots only: address of the sequence's KV cache")
    seed: int = bits(32, "keys the noise of the token sampled after this node")


@dataclass(frozen=True, kw_only=True)
class Pass:
    base: int  # where the image lies
    program: int  # address of the first instruction
    instructions: int
    nodes: tuple[Node, ...]
    writable: range  # no write may leave these addresses, and no read may pass their end
    sampler: Sampler = field(default_factory=Sampler)
    stop_ids: tuple[int, ...] = ()
    # When the sampler resamples: the distribution that node k + 1's token was drawn from.
    drafts: tuple[Distribution, ...] = ()
    penalty: Penalty = field(default_factory=Penalty)  # when the sampler penalises
    levels: int = 0  # how many levels of proposals its instructions make
    states: tuple[StateBuffers, ...] = ()  # for each sequence, if its instructions carry a state


@dataclass(frozen=True, kw_only=True)
class Result:
    """Without a HEAD instruction, `accepted` and `reports` are empty."""

    accepted: tuple[bool, ...] = ()
    reports: Reports = field(default_factory=lambda: Reports([]))
    # For each sequence's last accepted node: a `Proposal` word for each best row of each PROPOSE.
    proposals: tuple[list[int], ...] = ()
    counters: dict[str, int] = field(default_factory=dict)  # empty on the golden model
    seconds: float = field(default=0.0, compare=False)  # of wall time


class Place(NamedTuple):
    """Where a node stands."""

    root: int  # index of its sequence's first node
    position: int
    slot: int
    path: int  # bit k: it sees node k of its sequence
    settled: bool  # the root, or of the unbroken chain of forced nodes after it


def place_nodes(nodes: Sequence[Node], max_context: int) -> list[Place]:
    """Check the trees of a pass, as the hardware does, and place their nodes."""
    if not nodes or not nodes[0].root:
        raise InputError("a pass must start with a root node")
    places: list[Place] = []
    for index, node in enumerate(nodes):
        if node.root:
            place = Place(index, node.position, node.position, 1, True)
        else:
            root = places[-1].root
            if not root <= node.parent < index:
                raise InputError(
                    f"node {index} names node {node.parent} as its parent; a parent must be an "
                    "earlier node of the same sequence, so that the tree has no cycle"
                )
            parent = places[node.parent]
            path = parent.path | 1 << index - root
            settled = node.forced and parent.settled and node.parent == index - 1
            place = Place(root, parent.position + 1, places[-1].slot + 1, path, settled)
        if place.slot >= max_context:
            raise InputError(
                f"node {index} needs cache slot {place.slot}, beyond the context of {max_context}; "
                "send a smaller tree"
            )
        if place.slot // SEGMENT != place.position // SEGMENT:
            raise InputError(
                f"node {index} branches across position {place.slot // SEGMENT * SEGMENT}, a "
                "segment boundary; send a chain or a smaller tree"
            )
        places.append(place)
    return places
