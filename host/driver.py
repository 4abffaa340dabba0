"""Drives a core through its registers, wherever the core is."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

import numpy as np

from ..spec import isa
from ..spec import registers as at
from ..spec.config import Config
from ..spec.passes import MAX_STOP_IDS, DeviceFaultError, Pass, Result, Status
from ..spec.sampling import CANDIDATES, PROPOSED_SEQUENCES, REPORT_WORDS, NodeReport, proposals_from
from ..support.errors import InputError, TercetError
from .device import Bytes

PENALTY_REVISION = PROPOSE_REVISION = 1
NO_PENALTY = "the core is too old for a repetition penalty; leave it out, or build the core again"

Span = tuple[int, int]  # of registers: an offset, and a count of words
Meanwhile = Callable[[], object] | None  # the host's work while the core runs


def result_spans(request: Pass) -> list[Span]:
    """Every register that may be needed after the pass, so that a link can fetch all at once."""
    outcome = at.OUTCOME, at.Outcome.word_count() + len(at.COUNTER_NAMES)
    reports = (at.REPORTS + node * at.REPORT_STRIDE for node in range(len(request.nodes)))
    return [outcome, *_proposal_spans(request), *((offset, REPORT_WORDS) for offset in reports)]


def _proposal_spans(request: Pass) -> list[Span]:
    sequences = sum(node.root for node in request.nodes) if request.levels else 0
    return [
        (at.PROPOSALS + sequence * at.REPORT_STRIDE, request.levels * CANDIDATES)
        for sequence in range(min(sequences, PROPOSED_SEQUENCES))
    ]


class Bus(Protocol):
    """A way to reach a core's registers and its memory."""

    def read_memory(self, address: int, size: int) -> bytes: ...

    def write_memory(self, address: int, data: bytes | memoryview) -> None: ...

    def read_registers(self, offset: int, count: int) -> list[int]: ...

    def write_registers(self, offset: int, values: list[int]) -> None: ...

    def wait(self) -> None:
        """Return once the interrupt is high."""
        ...

    def close(self) -> None: ...


class CoreDriver:
    """A `Device` for any core on a `Bus`. The core says what configuration it was built from."""

    _meanwhile: Meanwhile = None

    def __init__(self, bus: Bus) -> None:
        self.bus = bus
        identity = bus.read_registers(at.IDENTITY, at.IDENTITY_LENGTH)
        if identity[0] != at.MAGIC:
            raise TercetError("the device is not a Tercet core; load one with `tercet build`")
        if identity[1] != at.INTERFACE_VERSION:
            raise TercetError(
                f"the core has interface version {identity[1]}, and this Tercet speaks version "
                f"{at.INTERFACE_VERSION}; build the core again"
            )
        self.config: Config = at.config_from_identity(identity)
        self.max_nodes = self.config.tokens
        (self.revision,) = bus.read_registers(at.REVISION, 1)
        self._checked_programs: set[tuple[int, int]] = set()

    def upload(self, address: int, image: Bytes) -> None:
        self.config.check_memory(address, len(image))
        self._checked_programs.clear()
        self.bus.write_memory(address, image.data)

    def read(self, address: int, size: int) -> Bytes:
        self.config.check_memory(address, size)
        return np.frombuffer(self.bus.read_memory(address, size), np.uint8)

    def start(self, request: Pass) -> None:
        if len(request.stop_ids) > MAX_STOP_IDS:
            raise InputError(f"the core takes {MAX_STOP_IDS} stop ids; check the rest on the host")
        if request.sampler.penalise and self.revision < PENALTY_REVISION:
            raise InputError(NO_PENALTY)
        if self.revision < at.CORE_REVISION:
            if request.sampler.margin:
                raise InputError("the core is too old for --accept-within; build it again")
            self._check_program(request.program, request.instructions)
        self.bus.write_registers(at.REQUEST, at.request_words(request, self.config))
        self.bus.write_registers(at.CONTROL, [at.Control.START])

    def _check_program(self, address: int, length: int) -> None:
        """An older core would run what it does not know without a fault, and wrongly."""
        if (address, length) in self._checked_programs:
            return
        encoded = self.read(address, length * isa.INSTRUCTION_BYTES)
        for row in encoded.reshape(length, isa.INSTRUCTION_BYTES):
            op = isa.decode(row.tobytes(), self.config)
            if op and isa.revision_needed(op) > self.revision:
                raise InputError(
                    f"the image has a kind of {op.OPCODE.name} that came later, and the core "
                    f"is too old for it (revision {self.revision}); build the core again"
                )
        self._checked_programs.add((address, length))

    def run(self, request: Pass) -> Result:
        self.start(request)
        started = time.perf_counter()
        if self._meanwhile:
            self._meanwhile()
        self.bus.wait()
        blocks = self._read_spans(result_spans(request))  # over a link, part of the pass's time
        seconds = time.perf_counter() - started
        words, length = next(blocks), at.Outcome.word_count()
        outcome = at.Outcome.from_words(words[:length])
        if outcome.status != Status.OK:
            raise DeviceFaultError(outcome.status, outcome.instruction)
        nodes = range(len(request.nodes) if outcome.verified else 0)
        return Result(
            proposals=tuple(proposals_from(next(blocks)) for _ in _proposal_spans(request)),
            accepted=tuple(bool(outcome.accepted >> node & 1) for node in nodes),
            reports=tuple(NodeReport.from_words(next(blocks)) for _ in nodes),
            counters=dict(zip(at.COUNTER_NAMES, words[length:], strict=True)),
            seconds=seconds,
        )

    def run_beside(self, request: Pass, meanwhile: Meanwhile) -> Result:
        """It goes through `run`, which a subclass may have replaced."""
        self._meanwhile = meanwhile
        try:
            return self.run(request)
        finally:
            self._meanwhile = None

    def _read_spans(self, spans: Sequence[Span]) -> Iterator[list[int]]:
        """The words of each span in turn. Here a span is read only when it is asked for."""
        return (self.bus.read_registers(*span) for span in spans)

    def close(self) -> None:
        self.bus.close()
