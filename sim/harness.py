"""The Verilated core and its memory model, as a `Bus`."""

import ctypes
import os
import re
from collections.abc import Callable, Iterable, Sequence
from ctypes import POINTER, c_char_p, c_double, c_int, c_int64, c_uint, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..spec.channels import Bytes, StripedMemory, address_of, channel_size
from ..spec.config import Config
from ..support.errors import InputError, TercetError
from ..support.progress import progress_bar
from .designs import CORES, ZYNQ_CORE, core_verilog, top_name
from .sleep import with_sleeping_units
from .verilator import build_library

RESULT, WRITE, RETIRE = range(3)
# `where` and `value` are a result's node and word, or a write's address and byte. A result that
# goes to the scratchpad has its `address` there.
EVENT = np.dtype([(name, "u4") for name in ("kind", "where", "value", "cycle", "address")])

_FUNCTIONS = {
    "open": (c_void_p, c_void_p, c_uint64, c_double, c_uint),
    "close": (None, c_void_p),
    "reset": (None, c_void_p),
    "stall": (None, c_void_p, c_double, c_uint32),
    "set_rate": (None, c_void_p, c_uint, c_double),
    "place": (None, c_void_p, c_uint64),
    "record": (None, c_void_p, c_int),
    "events": (c_uint64, c_void_p, POINTER(c_void_p)),
    "write": (c_int, c_void_p, c_uint32, c_uint32),
    "read": (c_int64, c_void_p, c_uint32),
    "run": (c_int, c_void_p, c_uint64, c_uint32),
    "cycle": (c_uint64, c_void_p),
    "retired": (c_uint32, c_void_p),
    "idle": (c_uint64, c_void_p),
    "trace": (None, c_void_p, c_char_p, c_uint64, c_uint64),
    "write_coverage": (None, c_void_p, c_char_p),
}
_SLICE_CYCLES = 20_000  # between chances to see Ctrl-C
_EVERY_INSTRUCTION = 2**32 - 1


class HungError(TercetError):
    pass


class SimulatorBuild(NamedTuple):
    """How to compile the simulator. For a short run, to `optimise` costs more than it saves.

    Only the usual build lets idle units sleep.
    """

    optimise: bool = True
    trace: bool = False
    coverage: bool = False


FAST = SimulatorBuild()


def core_in(verilog: str) -> str:
    """Which of the cores this is the Verilog of."""
    named = (x for x in reversed(CORES) if re.search(rf"module\s+\\?{top_name(x)}\b", verilog))
    return next(named, "core")


class Harness(StripedMemory):
    """`verilog` replaces the generated core, for trying a modified one. It may have four ports."""

    def __init__(
        self, config: Config, verilog: str | None = None, build: SimulatorBuild = FAST
    ) -> None:
        here = Path(__file__).parent
        verilog = verilog or core_verilog(config)
        design = core_in(verilog)
        self._config, self.ports = config, config.channels if design == "core" else 4
        self.shares: Sequence[float] = (1,) * self.ports
        masters = [f"m_axi{n}" for n in range(self.ports)] if self.ports > 1 else ["m_axi"]
        width = config.axi_bytes * config.channels // self.ports
        macros = {
            "PORTS": self.ports,
            "CHANNELS": config.channels,
            "AXI_PORTS": ",".join(f"AXI_PORT(top,{x})" for x in masters),
            "AXI_BYTES": width,
            "LONGEST_BURST": config.burst_beats * config.slice_bytes // width,
            "RESETS_MEMORY": int(design != ZYNQ_CORE),
            "LANES": config.vector_lanes,
            "WIDTH": config.vector_width,
        }
        path = build_library(
            with_sleeping_units(verilog) if build == FAST else verilog,
            top_name(design),
            [here / "harness.cpp", here / "memory_model.h"],
            macros,
            **build._asdict(),
        )
        self._library = ctypes.CDLL(str(path))
        for name, (result, *arguments) in _FUNCTIONS.items():
            if function := getattr(self._library, f"harness_{name}", None):  # as the build has it
                function.restype, function.argtypes = result, arguments
        size = channel_size(config) if config.channels > 1 else config.memory_bytes
        self.memory = np.zeros(config.channels * size, np.uint8)  # untouched pages cost nothing
        self.channels = self.memory.reshape(config.channels, size)
        super().__init__(config)
        self._handle = self._library.harness_open(
            self.memory.ctypes.data, size, config.memory_rate, config.memory_latency
        )
        self._instructions = 0
        # A pass has hung after so many cycles without touching memory, or so many in all. With
        # tiles of one row, every prefetched beat waits for a filling of the tables.
        self.idle_limit = (1 << 22) + config.fill_cycles * config.prefetch_beats
        self.cycle_limit = 1 << 32
        # It is called in a pass, and returns the cycles until its next call.
        self.watch: Callable[[], int] = lambda: _SLICE_CYCLES

    def read_channel(self, channel: int, offset: int, size: int) -> Bytes:
        return self.channels[channel, offset : offset + size]

    def write_channel(self, channel: int, offset: int, data: Bytes) -> None:
        self.channels[channel, offset : offset + len(data)] = data

    def read_registers(self, offset: int, count: int) -> list[int]:
        words = [self._call("read", offset + 4 * index) for index in range(count)]
        if -1 in words:
            raise HungError("the core does not answer register reads")
        return words

    def write_registers(self, offset: int, values: list[int]) -> None:
        if not all(self._call("write", offset + 4 * k, value) for k, value in enumerate(values)):
            raise HungError("the core does not answer register writes")

    def wait(self, instructions: int = _EVERY_INSTRUCTION) -> None:
        """For the interrupt, or until so many instructions have retired."""
        start = self.cycle
        with progress_bar("Simulating", self._instructions, "instructions", delay=3) as bar:
            while not self.clock(self.watch(), instructions) and self.retired < instructions:
                bar.update(self.retired - bar.n)
                if self._call("idle") > self.idle_limit or self.cycle - start > self.cycle_limit:
                    raise HungError(f"the core hangs in instruction {self.retired}")

    @property
    def cycle(self) -> int:
        """Since `begin`."""
        return self._call("cycle")

    @property
    def retired(self) -> int:
        return self._call("retired")

    def close(self) -> None:
        if self._handle:
            self._call("close")
            self._handle = None

    def clock(self, cycles: int, instructions: int = _EVERY_INSTRUCTION) -> bool:
        """Like `wait`, for at most so many cycles. Returns the interrupt."""
        return bool(self._call("run", cycles, instructions))

    def reset(self) -> None:
        self._call("reset")

    def stall_randomly(self, share: float, seed: int) -> None:
        self._call("stall", share, seed)

    def share_rate(self, weights: Sequence[float]) -> None:
        """Divide the sustained rate among the ports in these proportions, in place of evenly."""
        if len(weights) != self.ports:
            raise InputError(f"there are {len(weights)} shares for the core's {self.ports} port(s)")
        self.shares = weights
        for port, weight in enumerate(weights):
            self._call("set_rate", port, self._config.memory_rate * weight / sum(weights))

    def slow_down(self, factors: Iterable[float]) -> None:
        """Each port keeps so much of its even share of the rate."""
        for port, factor in enumerate(factors):
            self._call("set_rate", port, self._config.memory_rate / self.ports * factor)

    def place(self, base: int) -> None:
        """Move the memory to this bus address. The core finds it there through its window."""
        self._call("place", base)

    def begin(self, instructions: int, record: bool) -> None:
        """Forget earlier events. Results and writes are kept only with `record`."""
        self._instructions = instructions
        self._call("record", record)

    def events(self) -> NDArray[np.void]:
        start = c_void_p()
        length = self._call("events", ctypes.byref(start))
        events = np.frombuffer(bytearray(ctypes.string_at(start, length * EVENT.itemsize)), EVENT)
        if (channels := self._config.channels) > 1:
            writes = events["kind"] == WRITE
            offset, channel = np.divmod(events["where"][writes], channels)
            events["where"][writes] = address_of(channel, offset, self._config)
        return events

    def trace(self, path: Path, cycles: range) -> None:
        """Draw these cycles of the next pass as a VCD, which is whole after `close`."""
        self._call("trace", os.fsencode(path), cycles.start, cycles.stop)

    def write_coverage(self, path: Path) -> None:
        """The counts of every harness of this build so far."""
        self._call("write_coverage", os.fsencode(path))

    def _call(self, name: str, *arguments: object) -> int:
        if not self._handle:
            raise TercetError("the simulator is closed; load the model again")
        return getattr(self._library, f"harness_{name}")(self._handle, *arguments)
