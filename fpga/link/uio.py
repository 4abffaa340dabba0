"""A core in the same chip as the processor, through Linux's userspace I/O: `--port uio:NAME`."""

import fcntl
import mmap
import os
import select
import struct
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from ...spec import registers as at
from ...support.errors import InputError, TercetError
from .dma_buffer import DmaBuffer

PREFIX = "uio:"
_UNMASK = struct.pack("I", 1)
# A pass that has ended without an interrupt for so many seconds will never get one.
_PATIENCE = 10


class UioBus:
    """The registers of the UIO device NAME, and the u-dma-buf buffer of the same name.

    As `FOLDER/NAME`, both are looked for in that folder's `sys` and `dev`, as a virtual board has
    them. No ordinary file can be both mapped and waited on, so its interrupt is a second one.
    """

    def __init__(self, port: str) -> None:
        folder, _, self.name = port.removeprefix(PREFIX).rpartition("/")
        root, self.virtual = Path(folder or "/"), bool(folder)
        device = root / "dev" / _find(root, self.name)
        interrupt = device.with_suffix(".irq")
        with ExitStack() as stack:
            try:
                self._open(stack, device, interrupt if interrupt.exists() else device)
                self.buffer = stack.enter_context(closing(DmaBuffer(root, self.name)))
            except PermissionError as error:
                raise TercetError(
                    f"cannot open {error.filename}: the core can write anywhere in memory, so "
                    "only root may drive it. Use sudo"
                ) from None
            self._resources = stack.pop_all()

    def read_registers(self, offset: int, count: int) -> list[int]:
        # Word by word: a slice would be copied with wider accesses than the bus takes.
        return [self._registers[offset // 4 + index] for index in range(count)]

    def write_registers(self, offset: int, values: Sequence[int]) -> None:
        for index, value in enumerate(values):
            self._registers[offset // 4 + index] = value

    def read_memory(self, address: int, size: int) -> bytes:
        return self.buffer.read(address, size)

    def write_memory(self, address: int, data: bytes | memoryview) -> None:
        self.buffer.write(address, data)

    def wait(self) -> None:
        """Linux masks the interrupt whenever it fires. That may still be for the last pass."""
        try:
            while select.select([self._interrupt], [], [], 0)[0]:
                self._take_interrupt()
            while True:
                os.write(self._interrupt, _UNMASK)
                self._await_interrupt()
                if self._done():
                    return
        except OSError as error:
            raise TercetError(
                f"cannot wait for the interrupt of {self.name} ({error.strerror}): the device was "
                "unloaded, or its overlay gives it no `interrupts`"
            ) from None

    def close(self) -> None:
        self._resources.close()

    def _open(self, stack: ExitStack, device: Path, interrupt: Path) -> None:
        file = stack.enter_context(device.open("r+b", buffering=0))
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise TercetError(f"another program is using {device}: end it first") from None
        page = stack.enter_context(mmap.mmap(file.fileno(), 1 << at.ADDRESS_BITS))
        self._registers = stack.enter_context(memoryview(page).cast("I"))
        self._interrupt = os.open(interrupt, os.O_RDWR | os.O_NOCTTY)
        stack.callback(os.close, self._interrupt)

    def _await_interrupt(self) -> None:
        overdue = 0
        while not select.select([self._interrupt], [], [], 1)[0]:
            overdue = overdue + 1 if self._done() else 0
            if overdue == _PATIENCE:
                raise TercetError(
                    f"the pass ended, but no interrupt came from {self.name}: the overlay's "
                    "`interrupts` does not match the line that `irq` is wired to"
                )
        self._take_interrupt()

    def _take_interrupt(self) -> None:
        if not os.read(self._interrupt, 4):
            raise OSError(0, "it was closed")

    def _done(self) -> bool:
        return at.Outcome.from_words(self.read_registers(at.OUTCOME, at.Outcome.word_count())).done


def _find(root: Path, name: str) -> str:
    """The device's own name, such as uio4. Some kernels keep the address in a node's name."""
    files = sorted(root.glob("sys/class/uio/uio*/name"))
    names = {file.read_text().strip().partition("@")[0]: file.parent.name for file in files}
    if name not in names:
        raise InputError(
            f"there is no UIO device {name!r} in {root / 'sys/class/uio'}, which has "
            f"{', '.join(names) or 'none'}: load the core with `sudo xmutil loadapp tercet`, and "
            "give --port uio:tercet"
        )
    return names[name]
