"""A KV260's core under Verilator, behind the files that Linux gives its driver."""

import mmap
import os
import select
import struct
import tempfile
import threading
import tty
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from ...sim.designs import ZYNQ_CORE, unit_verilog
from ...sim.harness import Harness
from ...spec import registers as at
from ...spec.config import Config
from ...spec.sampling import CANDIDATES, MAX_LEVELS, PROPOSED_SEQUENCES, REPORT_WORDS
from ...spec.state import StateBuffers
from ..link.uio import PREFIX
from . import kv260_memory as kv260

_CYCLES_A_TURN = 2000
_IDLE_SECONDS = 0.05


class VirtualKv260:
    """Runs in threads of its own from `with` to its end. `port` is what to give to `--port`.

    The host maps a copy of the registers, which meets the core's whenever the host waits for the
    interrupt. It also maps a copy of the memory, which is a cache that never evicts or fills a line
    by itself: bytes cross only when the host flushes or invalidates them.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        self._size = min(config.memory_bytes, kv260.reserved_bytes(config)) & -mmap.PAGESIZE
        self.harness = Harness(config, unit_verilog(ZYNQ_CORE, config))
        self.harness.place(kv260.MEMORY_BASE)
        self._stopping = threading.Event()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.callback(self.harness.close)
            root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tercet-kv260-")))
            self.port = f"{PREFIX}{root / kv260.DEVICE_NAME}"
            self._make_uio(stack, root)
            self._make_buffer(stack, root)
            for serve in (self._serve_core, self._serve_cache):
                thread = threading.Thread(target=serve, daemon=True)
                thread.start()
                stack.callback(thread.join)
            self._resources = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stopping.set()
        # The cache's thread waits for a reader.
        reader = os.open(self._owner, os.O_RDONLY | os.O_NONBLOCK)
        self._resources.close()
        os.close(reader)

    def interrupt(self) -> None:
        """Override it to model a line that is not wired."""
        os.write(self._line, struct.pack("I", 1))

    def flush(self, offset: int, size: int) -> None:
        self.harness.write_memory(offset, self._cache[offset : offset + size])

    def invalidate(self, offset: int, size: int) -> None:
        self._cache[offset : offset + size] = self.harness.read_memory(offset, size)

    def _make_uio(self, stack: ExitStack, root: Path) -> None:
        _write(root / "sys/class/uio/uio0/name", kv260.DEVICE_NAME)
        page = _map(stack, root / "dev/uio0", 1 << at.ADDRESS_BITS)
        self._registers = stack.enter_context(memoryview(page).cast("I"))
        self._publish(at.IDENTITY, at.REQUEST // 4)
        # The terminal's end stays open here, so that hosts can come and go.
        self._line, terminal = os.openpty()
        for end in (self._line, terminal):
            stack.callback(os.close, end)
        tty.setraw(terminal)
        (root / "dev/uio0.irq").symlink_to(os.ttyname(terminal))

    def _make_buffer(self, stack: ExitStack, root: Path) -> None:
        attributes = root / "sys/class/u-dma-buf" / kv260.DEVICE_NAME
        _write(attributes / "phys_addr", f"{kv260.MEMORY_BASE:#018x}")
        _write(attributes / "size", str(self._size))
        self._cache = _map(stack, root / "dev" / kv260.DEVICE_NAME, self._size)
        self._owner, self._commands = attributes / "sync_owner", []
        os.mkfifo(self._owner)
        for name in ("sync_for_cpu", "sync_for_device"):
            os.mkfifo(attributes / name)
            self._commands.append(os.open(attributes / name, os.O_RDWR | os.O_NONBLOCK))
            stack.callback(os.close, self._commands[-1])

    def _serve_core(self) -> None:
        running = False
        while not self._stopping.is_set():
            if unmasked := select.select([self._line], [], [], 0 if running else _IDLE_SECONDS)[0]:
                os.read(self._line, 4)
                running |= self._pass_on_writes()
            if (running or unmasked) and self.harness.clock(_CYCLES_A_TURN):
                self._publish_results()
                self.interrupt()
                running = False

    def _pass_on_writes(self) -> bool:
        """Returns whether they start a pass."""
        registers, harness = self._registers, self.harness
        control, registers[at.CONTROL // 4] = registers[at.CONTROL // 4], 0
        if starts := bool(control & at.Control.START):
            for offset, count in (
                (at.WINDOW, 1),
                (at.REQUEST, at.request_length(self._config)),
                (at.STATES, self._config.tokens * StateBuffers.word_count()),
            ):
                harness.write_registers(offset, registers[offset // 4 :][:count].tolist())
            harness.begin(0, record=False)
        harness.write_registers(at.CONTROL, [control])
        harness.read_registers(at.IDENTITY, 1)  # the order takes a few cycles to act
        self._publish(at.OUTCOME, at.Outcome.word_count())
        return starts

    def _publish_results(self) -> None:
        self._publish(at.COUNTERS, len(at.COUNTER_NAMES))
        for sequence in range(PROPOSED_SEQUENCES):
            self._publish(at.PROPOSALS + sequence * at.REPORT_STRIDE, MAX_LEVELS * CANDIDATES)
        for node in range(self._config.tokens):
            self._publish(at.REPORTS + node * at.REPORT_STRIDE, REPORT_WORDS)
        self._publish(at.OUTCOME, at.Outcome.word_count())

    def _publish(self, offset: int, count: int) -> None:
        for index, word in enumerate(self.harness.read_registers(offset, count), offset // 4):
            self._registers[index] = word

    def _serve_cache(self) -> None:
        """A host follows each command by reading `sync_owner`, which waits until it is done."""
        owner, spare = 0, self._owner.with_name("next_owner")
        while not self._stopping.is_set():
            with suppress(BrokenPipeError), self._owner.open("w") as answer:
                if self._stopping.is_set():
                    return
                os.mkfifo(spare)
                spare.replace(self._owner)  # the next reader must not get this answer
                for side, action in enumerate((self.invalidate, self.flush)):
                    for offset, size in _ranges(self._commands[side]):
                        if offset + size <= self._size:
                            action(offset, size)
                            owner = side
                answer.write(f"{owner}\n")


def _ranges(pipe: int) -> list[tuple[int, int]]:
    """Those of the commands that are waiting."""
    with suppress(BlockingIOError, ValueError):
        commands = [int(word, 0) for word in os.read(pipe, 1 << 16).split()]
        return [(command >> 32, command & 0xFFFF_FFF0) for command in commands]
    return []


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"{text}\n")


def _map(stack: ExitStack, path: Path, size: int) -> mmap.mmap:
    path.parent.mkdir(exist_ok=True)
    with path.open("w+b") as file:
        file.truncate(size)  # untouched pages cost nothing
        return stack.enter_context(mmap.mmap(file.fileno(), size))
