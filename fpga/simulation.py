"""Running a Verilated board in a thread, with its link on a pseudo-terminal or a socket."""

import contextlib
import ctypes
import os
import random
import select
import threading
import tty
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Self

from ..sim.verilator import build_library
from ..support.errors import InputError
from .protocol import PLACEMENTS, Placement

FASTEST_CYCLES_PER_BIT = 2
TOP = "board"
_CYCLES_A_TURN = 1000
_OUTPUT_BYTES = 1 << 16
_IDLE_SECONDS = 0.02


class Simulation(ABC):
    """Runs from `with` to its end. `port` is what a host connects to, and `cycles` have passed.

    `harness` has the functions of fpga/virtual_board.cpp. If the DDR3 is `crossed`, each reset
    draws a placement, unless one is set.
    """

    port: str
    placement: Placement | None = None

    def __init__(self, verilog: str, harness: Path, defines: dict, crossed: bool) -> None:
        self.cycles, sources = 0, [harness, Path(__file__).with_name("virtual_clocks.h")]
        self._library = _load(build_library(verilog, TOP, sources, defines | {"CROSSED": +crossed}))
        self._reset_wanted, self._stop_wanted = threading.Event(), threading.Event()
        self._settled = threading.Event()
        self._thread = threading.Thread(target=self._serve, daemon=True)

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            self._line = self._open(stack)
            self.reset()
            self._thread.start()
            stack.callback(self._thread.join)
            stack.callback(self._stop_wanted.set)
            while self._thread.is_alive() and not self._settled.wait(_IDLE_SECONDS):
                pass
            self._resources = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._resources.close()

    def reset(self) -> None:
        """Press the reset button."""
        self._reset_wanted.set()

    @abstractmethod
    def _open(self, stack: contextlib.ExitStack) -> int:
        """Set `port`, and return the file that is readable once a host has sent something."""

    @abstractmethod
    def _inputs(self, readable: bool) -> list[bytes]:
        """What reaches the board now."""

    @abstractmethod
    def _deliver(self, output: bytes) -> None: ...

    def _pending(self) -> bool:
        """Something is still on its way to the board."""
        return False

    def _serve(self) -> None:
        library = self._library
        board = ctypes.c_void_p(library.board_new())
        output, busy = ctypes.create_string_buffer(_OUTPUT_BYTES), ctypes.c_bool()
        while not self._stop_wanted.is_set():
            if self._reset_wanted.is_set():
                self._reset_wanted.clear()
                library.board_reset(board, (self.placement or random.choice(PLACEMENTS)).pack())
            patience = 0 if busy or self._pending() else _IDLE_SECONDS
            for data in self._inputs(bool(select.select([self._line], [], [], patience)[0])):
                library.board_send(board, data, len(data))
            count = library.board_run(board, _CYCLES_A_TURN, output, ctypes.byref(busy))
            self.cycles += _CYCLES_A_TURN
            if count:
                self._deliver(ctypes.string_at(output, count))
            if not busy:
                self._settled.set()
        library.board_delete(board)


class SerialSimulation(Simulation):
    """A design with the ports `rx`, `tx` and `busy`."""

    def __init__(self, verilog: str, cycles_per_bit: int, crossed: bool = False) -> None:
        harness = Path(__file__).with_name("virtual_board.cpp")
        super().__init__(verilog, harness, {"CYCLES_PER_BIT": cycles_per_bit}, crossed)

    def to_board(self, data: bytes) -> bytes:
        """What arrives when the host sends `data`. Override it to model a bad line."""
        return data

    def to_host(self, data: bytes) -> bytes:
        """The same in the other direction."""
        return data

    def _open(self, stack: contextlib.ExitStack) -> int:
        # The terminal's end stays open here, so that hosts can come and go.
        line, terminal = os.openpty()
        for end in (line, terminal):
            stack.callback(os.close, end)
        tty.setraw(terminal)
        os.set_blocking(line, False)
        self.port = os.ttyname(terminal)
        return line

    def _inputs(self, readable: bool) -> list[bytes]:
        return [self.to_board(os.read(self._line, 1 << 16))] if readable else []

    def _deliver(self, output: bytes) -> None:
        with contextlib.suppress(BlockingIOError):  # nobody is listening
            os.write(self._line, self.to_host(output))


def check_divisor(cycles_per_bit: int) -> None:
    if not FASTEST_CYCLES_PER_BIT <= cycles_per_bit <= 100:
        raise InputError(f"a bit of {cycles_per_bit} cycles is out of range: use 2 to 100")


def _load(path: Path) -> ctypes.CDLL:
    library = ctypes.CDLL(str(path))
    pointer, size = ctypes.c_void_p, ctypes.c_size_t
    library.board_new.restype = pointer
    library.board_send.argtypes = [pointer, ctypes.c_char_p, size]
    library.board_run.argtypes = [pointer, size, pointer, pointer]
    library.board_run.restype = size
    return library
