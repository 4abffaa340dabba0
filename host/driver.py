"""Drives a core through its registers, wherever the core is."""

import time
from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np

from ..spec import registers as at
from ..spec.config import Config
from ..spec.device import Bytes, Device, Meanwhile
from ..spec.passes import MAX_STOP_IDS, DeviceFaultError, Pass, Result, Status
from ..spec.sampling import CANDIDATES, PROPOSED_SEQUENCES, REPORT_WORDS, NodeReport, proposals_from
from ..support.errors import InputError, TercetError

Span = tuple[int, int]  # of registers: an offset, and a count of words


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


class CoreDriver(Device):
    """Any core on a `Bus`. The core says what configuration it was built from."""

    basis = "simulated"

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

    def upload(self, address: int, data: Bytes) -> None:
        self.config.check_memory(address, len(data))
        self.bus.write_memory(address, data.data)

    def read(self, address: int, size: int) -> Bytes:
        self.config.check_memory(address, size)
        return np.frombuffer(self.bus.read_memory(address, size), np.uint8)

    def start(self, request: Pass) -> None:
        if len(request.stop_ids) > MAX_STOP_IDS:
            raise InputError(f"the core takes {MAX_STOP_IDS} stop ids; check the rest on the host")
        self.bus.write_registers(at.REQUEST, at.request_words(request, self.config))
        if request.states:
            self.bus.write_registers(at.STATES, at.state_words(request, self.config))
        self.bus.write_registers(at.CONTROL, [at.Control.START])

    def run(self, request: Pass, meanwhile: Meanwhile = None) -> Result:
        self.start(request)
        started = time.perf_counter()
        if meanwhile:
            meanwhile()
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

    def check(self) -> None:
        self.bus.read_registers(at.IDENTITY, 1)

    def _read_spans(self, spans: Sequence[Span]) -> Iterator[list[int]]:
        """The words of each span in turn. Here a span is read only when it is asked for."""
        return (self.bus.read_registers(*span) for span in spans)

    def close(self) -> None:
        self.bus.close()
