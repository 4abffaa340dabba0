"""A board's memory and registers over its link: the bus that the core's driver needs."""

import contextlib
import struct
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

from ...host.driver import Span
from ...support.errors import InputError, TercetError
from ...support.progress import progress_bar
from ..protocol import (
    ECP5_BITSLIPS,
    ECP5_DELAYS,
    MAGIC,
    MAX_PAYLOAD,
    NAME_BYTES,
    VERSION,
    Operation,
    Register,
)
from .memory_setup import Eye, prepare_memory
from .transport import Request, Transport

Bytes = bytes | memoryview

_CHECKED_BYTES = 32 << 10  # longer writes are compared and verified in blocks of this size
_SHORT_WRITE = 2 * MAX_PAYLOAD


@dataclass(frozen=True)
class Identity:
    name: str
    memory_bytes: int
    clock_mhz: float
    lanes: int


class LinkBus:
    """`port` is a serial device or udp://HOST.

    Connecting checks the bitstream, and after a reset levels and tests the memory.

    Short writes are sent without waiting; any later read or `wait` comes after them.
    """

    def __init__(self, port: str) -> None:
        self.transport = Transport(port)
        self.uploaded_bytes = 0  # of long writes, not counting what was already there
        try:
            self.identity = self._identify()
            if not self.read_registers(Register.MEMORY_READY, 1)[0]:
                prepare_memory(self, self.identity.memory_bytes, self._eye())
                self.write_registers(Register.MEMORY_READY, [1])
        except BaseException:
            self.transport.close()
            raise

    def read_registers(self, offset: int, count: int) -> list[int]:
        return self.read_spans([(offset, count)])[0]

    def read_spans(self, spans: Sequence[Span]) -> list[list[int]]:
        """The words of several runs of registers, in one round trip."""
        asked = [self._ask(Operation.READ_REGISTERS, at, 4 * count, unit=4) for at, count in spans]
        return [[word for (word,) in struct.iter_unpack("<I", self._answer(x))] for x in asked]

    def write_registers(self, offset: int, values: Sequence[int]) -> None:
        data = struct.pack(f"<{len(values)}I", *values)
        self._write(Operation.WRITE_REGISTERS, offset, data, unit=4)

    def read_memory(self, address: int, size: int) -> bytes:
        self._check_range(address, size)
        return self._read(Operation.READ_MEMORY, address, size, unit=1)

    def write_memory(self, address: int, data: Bytes) -> None:
        """A long write skips the blocks that are already right, and verifies the others."""
        view = memoryview(data).cast("B")
        self._check_range(address, len(view))
        if len(view) <= _SHORT_WRITE:
            self._write(Operation.WRITE_MEMORY, address, view, unit=1)
            return
        blocks = {address + at: part for at, part in _split(view, _CHECKED_BYTES)}
        if stale := self._differing(blocks):
            self._upload(stale)
            if wrong := self._differing(stale):
                self.write_registers(Register.MEMORY_READY, [0])
                self.transport.flush()
                raise TercetError(
                    f"the board's memory did not keep what was written near {min(wrong):#x}: "
                    "run again to retest it, and see docs/bring-up.md if this repeats"
                )

    def wait(self) -> None:
        """Return once the core's interrupt is high."""
        operation = Operation.WAIT if self.transport.revision else Operation.READ_REGISTERS
        while not any(self._read(operation, Register.INTERRUPT, 4, unit=4)):
            pass

    def line_errors(self) -> dict[str, int]:
        """What the board has counted since its reset, modulo 65,536, and the host's repeats."""
        counted = self.read_registers(Register.FRAMING_ERRORS, 2) if self.transport.revision else []
        names = ("framing_errors", "dropped_frames")
        return dict(zip(names, counted, strict=False)) | {"repeats": self.transport.repeats}

    def close(self) -> None:
        with contextlib.closing(self.transport):
            self.transport.flush()

    def _identify(self) -> Identity:
        layout = struct.Struct(f"<5I{NAME_BYTES}s")
        words = self._read(Operation.READ_REGISTERS, Register.MAGIC, layout.size, unit=4)
        magic, version, memory_bytes, clock_khz, lanes, name = layout.unpack(words)
        if (magic, version) != (MAGIC, VERSION):
            raise TercetError(
                f"the bitstream on {self.transport.port} is not from this version of Tercet: "
                "load a new one with `tercet build BOARD --program`"
            )
        return Identity(name.rstrip(b"\0").decode(), memory_bytes, clock_khz / 1000, lanes)

    def _eye(self) -> Eye:
        if not self.transport.revision:
            return Eye(self.identity.lanes, ECP5_DELAYS, ECP5_BITSLIPS)
        return Eye(self.identity.lanes, *self.read_registers(Register.DELAYS, 2))

    def _check_range(self, address: int, size: int) -> None:
        if address < 0 or address + size > self.identity.memory_bytes:
            raise InputError(
                f"this needs {(address + size) / 2**20:.1f} MiB of memory, and "
                f"{self.identity.name} has {self.identity.memory_bytes >> 20} MiB: "
                "use a smaller model or fewer --planes"
            )

    def _read(self, operation: Operation, address: int, size: int, unit: int) -> bytes:
        return self._answer(self._ask(operation, address, size, unit))

    def _ask(self, operation: Operation, address: int, size: int, unit: int) -> list[Request]:
        return [
            self.transport.submit(operation, address + at, min(MAX_PAYLOAD, size - at) // unit)
            for at in range(0, size, MAX_PAYLOAD)
        ]

    def _answer(self, requests: list[Request]) -> bytes:
        return b"".join(map(self.transport.complete, requests))

    def _write(self, operation: Operation, address: int, data: Bytes, unit: int) -> list[Request]:
        return [
            self.transport.submit(operation, address + at, len(part) // unit, bytes(part))
            for at, part in _split(data, MAX_PAYLOAD)
        ]

    def _differing(self, blocks: dict[int, Bytes]) -> dict[int, Bytes]:
        requests = {
            at: self.transport.submit(Operation.CHECKSUM, at, len(part))
            for at, part in blocks.items()
        }
        return {
            at: part
            for at, part in blocks.items()
            if int.from_bytes(self.transport.complete(requests[at]), "little") != zlib.crc32(part)
        }

    def _upload(self, blocks: dict[int, Bytes]) -> None:
        total = sum(map(len, blocks.values()))
        with progress_bar("Uploading", total, "bytes") as progress:
            previous: list[Request] = []
            for at, part in [*blocks.items(), (0, b"")]:
                # One block ahead, so that the line never drains.
                current = self._write(Operation.WRITE_MEMORY, at, part, unit=1)
                for request in previous:
                    self.transport.complete(request)
                    progress.update(request.count)
                previous = current
        self.uploaded_bytes += total


SerialBus = LinkBus  # its name when a serial line was the only link


def _split(data: Bytes, size: int) -> list[tuple[int, Bytes]]:
    return [(at, data[at : at + size]) for at in range(0, len(data), size)]
