"""One pass over the weights: what the host asks of a device, and what it gets back.

The nodes of a pass form one tree per sequence. A sequence's nodes are consecutive, its root
comes first, and a parent comes before its children. Node k of a sequence stores its keys and
values in slot `root position + k`; its position is the root's plus its depth. A node sees its
ancestors and itself, and also the unbroken run of `joined` nodes that follows it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import accumulate
from typing import NamedTuple

from ..support.errors import InputError, TercetError
from .config import SEGMENT, Config
from .record import Record, bits
from .sampling import (
    MASK_BITS,
    Distribution,
    Offset,
    Reports,
    Sampler,
    Verification,
    history_bytes,
    mask_bytes,
    mask_pitch,
)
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
    parent: int = bits(11, "unless a root: the parent's index in the pass")
    joined: bool = bits(1, "with `block_attention`: it is of its parent's block", False)
    position: int = bits(16, "roots only: positions already in the cache")
    history: int = bits(4, "roots only: the bit of `histories` that has their tokens")
    foreseen: bool = bits(1, "with `foresight`: `seed` is the next token, for an EMBED", False)
    mask: int = bits(MASK_BITS, "if the pass is `masked`: which mask its sample must obey")
    cache: int = bits(32, "roots only: address of the sequence's KV cache")
    seed: int = bits(32, "keys the noise of the token sampled after this node")


@dataclass(frozen=True, kw_only=True)
class Pass:
    base: int  # where the image lies
    program: int  # address of the first instruction
    instructions: int
    nodes: tuple[Node, ...]
    writable: range  # no write may leave these addresses, and no read may pass their end
    samplers: tuple[Sampler, ...] = (Sampler(),)  # by sequence; the last serves any later ones
    verification: Verification = field(default_factory=Verification)
    stop_ids: tuple[int, ...] = ()
    # When it resamples: the distribution that node k + 1's token was drawn from.
    drafts: tuple[Distribution, ...] = ()
    levels: int = 0  # how many levels of proposals its instructions make
    states: tuple[StateBuffers, ...] = ()  # for each sequence, if its instructions carry a state

    @property
    def node_samplers(self) -> list[Sampler]:
        if len(self.samplers) == 1:
            return [*self.samplers] * len(self.nodes)
        sequences = accumulate(node.root for node in self.nodes)
        return [self.samplers[: count or 1][-1] for count in sequences]

    @property
    def spills(self) -> bool:
        return self.verification.spill or any(x.cuts_vocabulary for x in self.node_samplers)

    def needs_only_lists(self, config: Config) -> bool:
        """Whether nothing depends on a logit that is not among its node's best."""
        wanted = self.verification.as_run_on(config)
        whole = wanted.spill or wanted.processes or wanted.confidence
        return not whole and all(x.needs_only_lists for x in self.node_samplers)

    def tables(self, vocab: int, config: Config) -> list[range]:
        """The memory that says how its logits are processed."""
        wanted, pitch = self.verification.as_run_on(config), mask_pitch(config)
        spans = [
            (wanted.histories, history_bytes(vocab) * wanted.penalise),
            (wanted.offsets, 4 * Offset.word_count() * wanted.offset_count),
            *(
                (wanted.masks + pitch * x.mask, mask_bytes(vocab) * wanted.masked)
                for x in self.nodes
            ),
        ]
        return [range(start & ~3, (start & ~3) + size) for start, size in spans if size]

    def draws_proposals(self, config: Config) -> bool:
        return config.foresight and any(x.is_warm for x in self.node_samplers)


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
            if node.joined and (node.parent != index - 1 or (places[-1].slot + 1) % SEGMENT == 0):
                raise InputError(
                    f"node {index} is joined to a block; its parent must be the node just before "
                    "it, in the same segment"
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
