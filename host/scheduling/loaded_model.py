"""A model that lies in a device's memory, and the passes that it runs."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from ...compiler.image import Image
from ...compiler.lowering.executable import LOGIT_BYTES, Executable
from ...compiler.lowering.memory_plan import MemoryPlan
from ...spec.device import Device, Meanwhile
from ...spec.numbers import Floats
from ...spec.passes import Node, Pass, Result
from ...spec.sampling import Distribution, Sampler, Verification
from ...spec.state import StateBuffers
from .states import States
from .tables import Tables

# Every pass asks for the same few, and a record is slow to make.
_verification = lru_cache(maxsize=256)(Verification)


@dataclass(frozen=True, kw_only=True)
class PassRecord:
    """What one pass over the weights did."""

    draft: bool  # it ran the draft model
    head: bool  # it computed logits
    nodes: int
    context: int  # positions that were in its sequences' caches already
    useful_bytes: float
    cycles: int | None  # None on the golden model
    seconds: float = field(default=0.0, compare=False)  # of wall time
    levels: int = 0  # of the draft head
    # The time of what the host did while it ran.
    meanwhile_seconds: float = field(default=0.0, compare=False)


@dataclass(eq=False)
class KvCache:
    """A KV cache on the device, and the tokens whose keys and values it holds.

    A model with recurrent layers also has `states`. Change `tokens` only by the methods here.
    """

    address: int
    tokens: list[int] = field(default_factory=list)
    history: int = 0  # its bit in the table of the repetition penalty
    client: str | None = None
    # The lengths at which a client's message, prompt or answer ends.
    ends: set[int] = field(default_factory=set)
    states: States | None = None
    block: int = 1  # a row depends on all the tokens of its block, so it holds only whole blocks

    def reusable_length(self, tokens: Sequence[int], client: str | None) -> int:
        """A client gets only whole messages back, or it could guess another's token by token."""
        shared = self.shared_length(tokens) if client == self.client else 0
        return shared if client is None else max((x for x in self.ends if x <= shared), default=0)

    def shared_length(self, tokens: Sequence[int]) -> int:
        pairs = enumerate(zip(self.tokens, tokens, strict=False))
        differences = (index for index, (held, wanted) in pairs if held != wanted)
        return next(differences, min(len(self.tokens), len(tokens)))

    def rewind(self, tokens: Sequence[int]) -> None:
        """Keep what `tokens` starts with. Their last must run again, for the token after it."""
        self.truncate(self.shared_length(tokens[:-1]))

    def resumable_length(self, length: int) -> int:
        """The most tokens, up to so many, that a pass can follow."""
        return self.states.nearest(length) if self.states else length - length % self.block

    def truncate(self, length: int) -> None:
        """It may have to go further back."""
        del self.tokens[self.resumable_length(length) :]
        if self.states:
            self.states.rewind(len(self.tokens))

    def extend(self, tokens: Sequence[int], guesses: Sequence[int] = ()) -> None:
        """After a pass. The last of the tokens were `guesses`, which are given by their nodes."""
        self.tokens += tokens
        if self.states:
            self.states.finish(len(self.tokens) - len(guesses), guesses)

    def state_buffers(self) -> tuple[StateBuffers, ...]:
        """For the next pass, if the model has a state."""
        return (self.states.begin(len(self.tokens)),) if self.states else ()

    def chain(self, tokens: Sequence[int], first: int = 0, seed: int = 0) -> list[Node]:
        """The nodes that append known tokens, when they start at index `first` of a pass."""
        nodes = [
            Node.trusted(
                token=tokens[0],
                root=True,
                seed=seed,
                position=len(self.tokens),
                cache=self.address,
                history=self.history,
            )
        ]
        for k, token in enumerate(tokens[1:], 1):
            link: dict = {"parent": first + k - 1, "joined": k % self.block > 0}
            nodes.append(Node.trusted(token=token, forced=True, seed=seed, **link))
        return nodes


@dataclass(frozen=True)
class LoadedModel:
    device: Device
    executable: Executable
    base: int
    plan: MemoryPlan
    log: list[PassRecord]  # shared by the models of one device
    is_draft: bool
    tables: Tables  # shared too
    program: int = 0  # where its instructions start, from the base

    @property
    def image(self) -> Image:
        return self.executable.image

    def run(
        self,
        nodes: Sequence[Node],
        samplers: Sequence[Sampler] = (),
        *,
        stop_ids: Sequence[int] = (),
        drafts: Sequence[Distribution] = (),
        spill: int | None = None,
        masked: bool = False,
        confidence: bool = False,
        offset_count: int = 0,
        levels: int = 0,
        meanwhile: Meanwhile = None,
        states: Sequence[StateBuffers] = (),
    ) -> Result:
        """Without samplers, the pass only fills the cache and skips the head.

        The tables must be up to date. The logits go to the address `spill`, if there is one.
        """
        head, plan = bool(samplers), self.plan
        request = Pass(
            base=self.base,
            program=self.base + self.program,
            instructions=self.executable.length(head, levels),
            nodes=tuple(nodes),
            writable=plan.writable,
            samplers=tuple(samplers) or Pass.samplers,
            verification=_verification(
                spill=spill is not None,
                resample=bool(drafts),
                penalise=any(x.penalises for x in samplers),
                masked=masked,
                confidence=confidence,
                offset_count=offset_count,
                # A shortlist and a nucleus work there even if nobody asks for a spill.
                spill_address=plan.spill if spill is None else spill,
                histories=plan.histories or 0,
                masks=plan.masks.start,
                offsets=plan.offsets,
            ),
            stop_ids=tuple(stop_ids),
            drafts=tuple(drafts),
            levels=levels,
            states=tuple(states),
        )
        context, useful_bytes, spent = 0, 0.0, 0.0

        def count(fetched: int | None = None) -> None:
            nonlocal context, useful_bytes
            roots = [node.position for node in nodes if node.root]
            sizes = (context := sum(roots)) + len(nodes), head, len(nodes), len(roots), levels
            useful_bytes = self.image.useful_bytes(*sizes, fetched)

        def work() -> None:
            nonlocal spent
            began = time.perf_counter()
            count()
            if meanwhile:
                meanwhile()
            spent = time.perf_counter() - began

        result = self.device.run(request, work)
        if self.image.attend_within and result.counters:
            count(result.counters["cache_beats"] * self.device.config.port_bytes)
        self.log.append(
            PassRecord(
                draft=self.is_draft,
                head=head,
                nodes=len(nodes),
                context=context,
                useful_bytes=useful_bytes,
                cycles=result.counters.get("cycles"),
                seconds=result.seconds,
                levels=levels,
                meanwhile_seconds=spent,
            )
        )
        return result

    def spilled_logits(self, address: int, nodes: int) -> Floats:
        """[node, vocabulary]"""
        vocab = self.image.architecture.vocab
        spilled = self.device.read(address, LOGIT_BYTES * vocab * nodes)
        return spilled.view("<f4").reshape(vocab, nodes).T.astype(np.float32, order="C")
