"""Drives a core through its registers, wherever the core is."""

import time
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice, starmap
from typing import Protocol

import numpy as np

from ..spec import registers as at
from ..spec.config import Config
from ..spec.device import Bytes, Device, Meanwhile
from ..spec.passes import MAX_STOP_IDS, DeviceFaultError, Pass, Result, Status
from ..spec.sampling import CANDIDATES, PROPOSED_SEQUENCES, REPORT_WORDS, Reports
from ..support.errors import InputError, TercetError

Span = tuple[int, int]  # of registers: an offset, and a count of words


_OUTCOME_WORDS = at.Outcome.word_count()
# The same few come again and again.
_outcome_of = lru_cache(maxsize=1024)(lambda *words: at.Outcome.from_words([*words]))


@lru_cache(maxsize=1024)
def _accepted(bits: int, nodes: int) -> tuple[bool, ...]:
    return tuple(bool(bits >> node & 1) for node in range(nodes))


def result_spans(request: Pass) -> tuple[Span, ...]:
    """Every register that may be needed after the pass, so that a link can fetch all at once."""
    sequences = sum([node.root for node in request.nodes]) if request.levels else 0
    return _spans(len(request.nodes), min(sequences, PROPOSED_SEQUENCES), request.levels)


@lru_cache(maxsize=1024)
def _spans(nodes: int, sequences: int, levels: int) -> tuple[Span, ...]:
    return (
        (at.OUTCOME, _OUTCOME_WORDS + len(at.COUNTER_NAMES)),
        *((at.PROPOSALS + x * at.REPORT_STRIDE, levels * CANDIDATES) for x in range(sequences)),
        *((at.REPORTS + x * at.REPORT_STRIDE, REPORT_WORDS) for x in range(nodes)),
    )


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
        spans = result_spans(request)
        if meanwhile:
            meanwhile()
        self.bus.wait()
        blocks = self._read_spans(spans)  # over a link, part of the pass's time
        seconds, words = time.perf_counter() - started, next(blocks)
        if (outcome := _outcome_of(*words[:_OUTCOME_WORDS])).status != Status.OK:
            raise DeviceFaultError(outcome.status, outcome.instruction)
        proposals, reports = (*islice(blocks, len(spans) - 1 - len(request.nodes)),), []
        for block in blocks if outcome.verified else ():
            reports += block
        return Result(
            proposals=proposals,
            accepted=_accepted(outcome.accepted, len(request.nodes) * outcome.verified),
            reports=Reports(reports),
            counters=dict(zip(at.COUNTER_NAMES, words[_OUTCOME_WORDS:], strict=True)),
            seconds=seconds,
        )

    def check(self) -> None:
        self.bus.read_registers(at.IDENTITY, 1)

    def _read_spans(self, spans: Sequence[Span]) -> Iterator[list[int]]:
        """The words of each span in turn. Here a span is read only when it is asked for."""
        return starmap(self.bus.read_registers, spans)

    def close(self) -> None:
        self.bus.close()
