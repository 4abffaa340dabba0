"""The Verilated core and its memory model, as a `Bus`."""

import ctypes
from ctypes import POINTER, c_double, c_int, c_int64, c_uint, c_uint32, c_uint64, c_void_p
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..spec.config import Config
from ..spec.errors import TercetError
from ..spec.progress import progress_bar
from .designs import unit_verilog
from .verilator import build_library

RESULT, WRITE, RETIRE = range(3)
# A result is (node, word), a write (address, byte), and a retirement (0, cycle).
EVENT = np.dtype([("kind", "u4"), ("where", "u4"), ("value", "u4")])

_FUNCTIONS = {
    "open": (c_void_p, c_void_p, c_uint64, c_double, c_uint),
    "close": (None, c_void_p),
    "reset": (None, c_void_p),
    "stall": (None, c_void_p, c_double, c_uint32),
    "record": (None, c_void_p, c_int),
    "events": (c_uint64, c_void_p, POINTER(c_void_p)),
    "write": (c_int, c_void_p, c_uint32, c_uint32),
    "read": (c_int64, c_void_p, c_uint32),
    "run": (c_int, c_void_p, c_uint64),
    "retired": (c_uint32, c_void_p),
    "idle": (c_uint64, c_void_p),
}
_SLICE_CYCLES = 20_000  # between chances to see Ctrl-C
# No instruction works this long without touching memory.
_HUNG_CYCLES = 1 << 22


class HungError(TercetError):
    pass


class Harness:
    """`verilog` replaces the generated core, for trying a modified one.

    A gate-level netlist takes far longer to `optimise` than to run.
    """

    def __init__(self, config: Config, verilog: str | None = None, optimise: bool = True) -> None:
        here = Path(__file__).parent
        path = build_library(
            verilog or unit_verilog("core", config),
            "tercet_core",
            [here / "harness.cpp", here / "memory_model.h"],
            {"PORT_BYTES": config.port_bytes, "LANES": config.vector_lanes},
            optimise=optimise,
        )
        self._library = ctypes.CDLL(str(path))
        for name, (result, *arguments) in _FUNCTIONS.items():
            function = getattr(self._library, f"harness_{name}")
            function.restype, function.argtypes = result, arguments
        self.memory = np.zeros(config.memory_bytes, np.uint8)  # untouched pages cost nothing
        self._handle = self._library.harness_open(
            self.memory.ctypes.data, len(self.memory), config.memory_rate, config.memory_latency
        )
        self._instructions = 0

    def read_memory(self, address: int, size: int) -> bytes:
        return self.memory[address : address + size].tobytes()

    def write_memory(self, address: int, data: bytes | memoryview) -> None:
        self.memory[address : address + len(data)] = np.frombuffer(data, np.uint8)

    def read_registers(self, offset: int, count: int) -> list[int]:
        words = [self._call("read", offset + 4 * index) for index in range(count)]
        if -1 in words:
            raise HungError("the core does not answer register reads")
        return words

    def write_registers(self, offset: int, values: list[int]) -> None:
        if not all(self._call("write", offset + 4 * k, value) for k, value in enumerate(values)):
            raise HungError("the core does not answer register writes")

    def wait(self) -> None:
        with progress_bar("Simulating", self._instructions, "instructions", delay=3) as bar:
            while not self.clock(_SLICE_CYCLES):
                bar.update(self._call("retired") - bar.n)
                if self._call("idle") > _HUNG_CYCLES:
                    raise HungError(f"the core hangs in instruction {self._call('retired')}")

    def close(self) -> None:
        if self._handle:
            self._call("close")
            self._handle = None

    def clock(self, cycles: int) -> bool:
        """Run until the interrupt, or for so many cycles. Returns the interrupt."""
        return bool(self._call("run", cycles))

    def reset(self) -> None:
        self._call("reset")

    def stall_randomly(self, share: float, seed: int) -> None:
        self._call("stall", share, seed)

    def begin(self, instructions: int, record: bool) -> None:
        """Forget earlier events. Results and writes are kept only with `record`."""
        self._instructions = instructions
        self._call("record", record)

    def events(self) -> NDArray[np.void]:
        start = c_void_p()
        count = self._call("events", ctypes.byref(start))
        return np.frombuffer(ctypes.string_at(start, count * EVENT.itemsize), EVENT)

    def _call(self, name: str, *arguments: object) -> int:
        if not self._handle:
            raise TercetError("the simulator is closed; load the model again")
        return getattr(self._library, f"harness_{name}")(self._handle, *arguments)
