"""The `board` backend: a core at the far end of a link, on a card, or in the processor's chip."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from ...host.driver import Bus, CoreDriver, Span
from ...spec import registers as at
from ...spec.config import Config
from ...spec.device import Meanwhile
from ...spec.passes import Pass, Result, Status
from ...support.errors import TercetError
from ..protocol import COPROCESSOR_MAGIC
from . import uio, xdma
from .bus import LinkBus
from .card_bus import CardBus, CardMemory
from .traffic import link_seconds
from .uio import UioBus

# A core of several channels ignores its WINDOW, which is 0 once the bitstream is loaded.
_CLEARED = 0xC1EA2
# The FK33 has the System Management wizard beside the core. Its readings are 16 bits of 3 V.
FK33_CHANNELS, VCCINT, VOLTS_A_STEP = 32, 0x10404, 3 / 2**16


class BoardCore(CoreDriver):
    """A board outlives its host, which may have left a pass running. That pass would ignore the
    next request and answer in its place, so it is aborted first."""

    def __init__(self, bus: Bus, virtual: bool = False) -> None:
        self.basis = "simulated" if virtual else "measured"
        if bus.read_registers(at.IDENTITY, 1) == [COPROCESSOR_MAGIC]:
            raise TercetError(
                "the board's bitstream holds only the matmul engine, which runs no model: use a "
                "larger board, or see docs/boards/tangnano20k.md"
            )
        super().__init__(bus)
        self._abort()

    def run(self, request: Pass, meanwhile: Meanwhile = None) -> Result:
        if self._maybe_running:
            self._abort()
        self._maybe_running = True
        result = super().run(request, meanwhile)
        self._maybe_running = False
        return result

    def _abort(self) -> None:
        if at.Outcome.from_words(self.bus.read_registers(at.OUTCOME, at.Outcome.word_count())).busy:
            self.bus.write_registers(at.CONTROL, [at.Control.ABORT])
            self.bus.wait()
        self._maybe_running = False


class LinkedCore(BoardCore):
    """A pass takes two round trips: one to start it and learn of its end, one for its results."""

    def __init__(self, bus: LinkBus) -> None:
        super().__init__(bus, bus.identity.virtual)
        self._link, fitted = bus, bus.identity.memory_bytes
        self.config = replace(self.config, memory_bytes=min(self.config.memory_bytes, fitted))

    def start(self, request: Pass) -> None:
        super().start(request)
        self._link.transport.send_queued()

    def link_seconds(self, request: Pass) -> float:
        return link_seconds(request, self.config, self._link.transport.kind)

    def line_errors(self) -> dict[str, int]:
        return self._link.line_errors()

    def _read_spans(self, spans: Sequence[Span]) -> Iterator[list[int]]:
        return iter(self._link.read_spans(spans))


class UioCore(BoardCore):
    """The core's window is the buffer that Linux gave, and its memory is no larger than that."""

    def __init__(self, bus: UioBus) -> None:
        super().__init__(bus, bus.virtual)
        address, size = bus.buffer.address, bus.buffer.size
        # The window must hold the last page too, or the core's addresses would wrap around.
        for page in ((address + size - 1) >> at.WINDOW_SHIFT, address >> at.WINDOW_SHIFT):
            bus.write_registers(at.WINDOW, [page % 2**32])
            if bus.read_registers(at.WINDOW, 1) != [page] or address % (1 << at.WINDOW_SHIFT):
                raise TercetError(
                    f"the core cannot address its buffer, at {address:#x}: build it with `tercet "
                    "build kv260`, or reserve whole pages below 4 GiB"
                )
        self.config = replace(self.config, memory_bytes=min(self.config.memory_bytes, size))

    def close(self) -> None:
        """No pass may go on writing once the buffer can be given back to Linux."""
        try:
            if self._maybe_running:
                self._abort()
        finally:
            super().close()


class CardCore(BoardCore):
    """With ECC, a read of a word that was never written hangs the card. So all are written once."""

    def __init__(self, bus: CardBus) -> None:
        super().__init__(bus, bus.virtual)
        bus.memory = CardMemory(bus, self.config)
        # The mark outlives a reset, as at a reboot, and the memory may not. Nor does an outcome.
        outcome, marked = bus.outcome(), bus.read_registers(at.WINDOW, 1) == [_CLEARED]
        if not marked or not outcome.done or outcome.status == Status.RESET:
            bus.memory.clear()
            bus.write_registers(at.WINDOW, [_CLEARED])

    def start(self, request: Pass) -> None:
        # Or the first poll, which may overtake the START, would see the last pass's end.
        self.bus.write_registers(at.CONTROL, [at.Control.ACKNOWLEDGE])
        super().start(request)

    def core_volts(self) -> float | None:
        if self.config.channels != FK33_CHANNELS:
            return None
        return (self.bus.read_registers(VCCINT, 1)[0] & 0xFFFF) * VOLTS_A_STEP


def open_device(config: Config, port: str, key: str | Path | None = None) -> BoardCore:
    """`config` is not used: the bitstream has its own."""
    with ExitStack() as on_failure:
        if port.startswith(uio.PREFIX):
            chip = UioBus(port)
            on_failure.callback(chip.close)
            core = UioCore(chip)
        elif port.startswith(xdma.PREFIX):
            card = CardBus(port)
            on_failure.callback(card.close)
            core = CardCore(card)
        else:
            link = LinkBus(port, key)
            on_failure.callback(link.transport.close)
            core = LinkedCore(link)
        on_failure.pop_all()
    return core
