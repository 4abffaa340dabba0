"""A core on a PCIe card, through Xilinx's XDMA driver: `--port xdma:N`."""

import errno
import re
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np

from ...spec import registers as at
from ...spec.channels import Bytes
from ...support.errors import InputError, TercetError
from .xdma_files import FROM_CARD, TO_CARD, USER, DeviceFile, VirtualFile, open_file

PREFIX = "xdma:"
# A write of less than a whole, aligned word can hang the card until it is loaded again.
WORD_BYTES = 64
# A longer write is corrupted if it meets the core's traffic.
_BYTES_WHILE_RUNNING = 4096
_BYTES_A_CALL = 8 << 20  # the driver pins all of a call's pages
# A buffer's address less the card's, within a page. Others can halve the rate.
_PAGE, _PLACE = 4096, 2048
# What Linux reads from a card that does not answer. Neither of these registers can hold it.
_ALL_ONES, _NEVER_ALL_ONES = 2**32 - 1, (at.IDENTITY, at.OUTCOME)
# A pass's end is seen late by at most this share of its time, and this many seconds.
_LATE_SHARE, _LONGEST_SLEEP = 0.005, 1e-3
# A core that is neither busy nor done at so many looks has not started.
_PATIENCE = 100


class Xdma:
    """A card's registers, and its memory by DMA addresses. Transfers are of whole words.

    As `FOLDER/N`, the files are looked for in that folder, as a virtual card has them.
    """

    def __init__(self, port: str) -> None:
        folder, _, number = port.removeprefix(PREFIX).rpartition("/")
        if not re.fullmatch("[0-9]{1,3}", number):
            raise InputError(f"{port!r} names no card: give --port xdma:0 for /dev/xdma0_user")
        card = Path(folder or "/dev") / f"xdma{int(number)}"
        with ExitStack() as stack:
            self._user, self._to_card, self._from_card = (
                stack.enter_context(closing(_open(card, name)))
                for name in (USER, TO_CARD, FROM_CARD)
            )
            self._user.lock()
            self._resources = stack.pop_all()
        self.virtual = isinstance(self._user, VirtualFile)
        # The driver pins a buffer for writing even to send it, so a mapped image could not be one.
        self._staging = np.zeros(_BYTES_A_CALL + _PAGE, np.uint8)
        self._register = np.zeros(4, np.uint8)
        self._value = self._register.view("<u4")
        self._turn = threading.Lock()  # transfers that overlap corrupt each other
        self._running = False  # a pass that an earlier host left is aborted before any transfer

    def read_registers(self, offset: int, count: int) -> list[int]:
        """The driver makes one 32-bit access of each call."""
        words = []
        with self._turn:
            for place in range(offset, offset + 4 * count, 4):
                _call(self._user, self._user.read, place, self._register)
                words.append(int(self._value[0]))
        if offset in _NEVER_ALL_ONES and words[0] == _ALL_ONES:
            raise TercetError(
                f"{self._user.path} reads all ones: the card has left the bus, as it does when a "
                "bitstream is loaded. Reboot without switching it off"
            )
        if offset == at.IDENTITY and not words[0]:
            raise TercetError(
                f"{self._user.path} reads zero: the card holds its core in reset, since its memory "
                "has not calibrated or has overheated. See to its fan, and load it again"
            )
        return words

    def write_registers(self, offset: int, values: Sequence[int]) -> None:
        with self._turn:
            if offset == at.CONTROL and values[0] & at.Control.START:
                self._running = True
            for index, value in enumerate(values):
                self._value[0] = value
                _call(self._user, self._user.write, offset + 4 * index, self._register)

    def outcome(self) -> at.Outcome:
        return at.Outcome.from_words(self.read_registers(at.OUTCOME, at.Outcome.word_count()))

    def wait(self) -> None:
        """By polling, since the driver's events do not reach every host."""
        started, idle = time.perf_counter(), 0
        while not (outcome := self.outcome()).done:
            if (idle := 0 if outcome.busy else idle + 1) == _PATIENCE:
                raise TercetError(
                    f"the core at {self._user.path} did not start, or has stopped: the card was "
                    "reset, or its memory has overheated"
                )
            time.sleep(min((time.perf_counter() - started) * _LATE_SHARE, _LONGEST_SLEEP))
        self._running = False

    def read(self, address: int, size: int) -> Bytes:
        data = np.empty(size, np.uint8)
        for start in range(0, size, _BYTES_A_CALL):
            part = data[start : start + _BYTES_A_CALL]
            with self._turn:
                buffer = self._placed(address + start, len(part))
                _call(self._from_card, self._from_card.read, address + start, buffer)
                part[:] = buffer
        return data

    def write(self, address: int, data: Bytes) -> None:
        while len(data):
            with self._turn:
                size = min(len(data), _BYTES_WHILE_RUNNING if self._running else _BYTES_A_CALL)
                buffer = self._placed(address, size)
                buffer[:] = data[:size]
                _call(self._to_card, self._to_card.write, address, buffer)
            address, data = address + size, data[size:]

    def close(self) -> None:
        self._resources.close()

    def _placed(self, address: int, size: int) -> Bytes:
        start = (address + _PLACE - self._staging.ctypes.data) % _PAGE
        return self._staging[start : start + size]


def _open(card: Path, name: str) -> DeviceFile:
    try:
        return open_file(card, name)
    except FileNotFoundError as error:
        if name != USER:
            raise TercetError(
                f"there is no {error.filename}: the card's bitstream has no such DMA channel. "
                "Load one from `tercet build`"
            ) from None
        found = ", ".join(sorted(x.name for x in card.parent.glob(f"xdma*_{USER}"))) or "none"
        raise InputError(
            f"there is no {error.filename} (found: {found}): see that `lspci` lists the card, and "
            "load the xdma module of Xilinx's dma_ip_drivers. Linux's own module of that name "
            "makes no such files"
        ) from None
    except PermissionError:
        raise TercetError(
            f"cannot open {card}_{name}: use sudo, or have a udev rule give you the card's "
            f"{USER}, {TO_CARD} and {FROM_CARD} files"
        ) from None
    except OSError as error:
        raise TercetError(f"cannot open {card}_{name}: {error.strerror}") from None


def _call(file: DeviceFile, call: Callable[[int, Bytes], int], offset: int, buffer: Bytes) -> None:
    """The rest of a transfer that falls short is not tried again, as it may start within a word."""
    try:
        if (count := call(offset, buffer)) != len(buffer):
            raise OSError(errno.EIO, f"it moved {count:,} of {len(buffer):,} bytes")
    except OSError as error:
        remedy = (
            "start the virtual card again"
            if isinstance(file, VirtualFile)
            else "look in `dmesg`. If no transfer works, try the module's poll_mode=1 and booting "
            "with iommu=pt. If earlier ones did, load the bitstream again"
        )
        raise TercetError(
            f"{file.path} failed at {offset:#x} ({error.strerror}): {remedy}"
        ) from None
