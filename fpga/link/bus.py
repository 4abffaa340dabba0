"""A board's memory and registers over its link: the bus that the core's driver needs."""

import contextlib
import struct
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ...host.driver import Span
from ...support.errors import InputError, TercetError
from ...support.limits import MIB
from ...support.progress import progress_bar
from ..protocol import MAGIC, MAX_PAYLOAD, NAME_BYTES, VERSION, Operation, Register
from .memory_setup import Eye, prepare_memory
from .transport import Request, Transport

Bytes = bytes | memoryview

_COMPARED_BYTES = 32 << 10  # long writes skip the blocks of this size that are there already
_GLANCE_BYTES = 256  # most blocks that differ do so this early
_VERIFIED_BYTES = 8 << 10  # few enough that the board sums them while it deciphers the next
_SHORT_WRITE = 2 * MAX_PAYLOAD


@dataclass(frozen=True)
class Identity:
    name: str
    memory_bytes: int
    clock_mhz: float
    virtual: bool


class LinkBus:
    """`port` is a serial device, or udp://HOST with the `key` in that file or else the user's own.

    Connecting checks the bitstream, and after a reset levels and tests the memory.

    Short writes are sent without waiting; any later read or `wait` comes after them.
    """

    def __init__(self, port: str, key: str | Path | None = None) -> None:
        self.transport = Transport(port, key)
        self.uploaded_bytes = 0  # of long writes, not counting what was already there
        try:
            self.identity, eye = self._identify()
            if not (size := self.read_registers(Register.TESTED_MIB, 1)[0] * MIB):
                size = prepare_memory(self, self.identity.memory_bytes, eye)
                self.write_registers(Register.TESTED_MIB, [size // MIB])
            self.identity = replace(self.identity, memory_bytes=size)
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
        blocks = {address + at: part for at, part in _split(view, _COMPARED_BYTES)}
        stale = _differing(self._sum({at: part[:_GLANCE_BYTES] for at, part in blocks.items()}))
        stale |= _differing(self._sum({at: x for at, x in blocks.items() if at not in stale}))
        if wrong := self._upload({at: blocks[at] for at in sorted(stale)}):
            self.write_registers(Register.TESTED_MIB, [0])
            self.transport.flush()
            raise TercetError(
                f"the board's memory did not keep what was written near {min(wrong):#x}: "
                "run again to retest it, and see docs/bring-up.md if this repeats"
            )

    def wait(self) -> None:
        """Return once the core's interrupt is high."""
        while not any(self._read(Operation.WAIT, Register.INTERRUPT, 4, unit=4)):
            pass

    def line_errors(self) -> dict[str, int]:
        """What the board has counted since its reset, modulo 65,536, and the host's repeats."""
        framing, dropped = self.read_registers(Register.FRAMING_ERRORS, 2)
        repeats = self.transport.repeats
        return {"framing_errors": framing, "dropped_frames": dropped, "repeats": repeats}

    def close(self) -> None:
        with contextlib.closing(self.transport):
            self.transport.flush()

    def _identify(self) -> tuple[Identity, Eye]:
        layout = struct.Struct(f"<5I{NAME_BYTES}s")
        words = self._read(Operation.READ_REGISTERS, Register.MAGIC, layout.size, unit=4)
        magic, version, memory_bytes, clock_khz, lanes, name = layout.unpack(words)
        if (magic, version) != (MAGIC, VERSION):
            raise TercetError(
                f"the bitstream on {self.transport.port} is not from this version of Tercet: "
                "load a new one with `tercet build BOARD --program`"
            )
        virtual, delays, bitslips = self.read_registers(Register.VIRTUAL, 3)
        identity = Identity(
            name.rstrip(b"\0").decode(), memory_bytes, clock_khz / 1000, virtual > 0
        )
        return identity, Eye(lanes, delays, bitslips, *self.read_registers(Register.CROSSINGS, 1))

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

    def _write(self, operation: Operation, address: int, data: Bytes, unit: int) -> None:
        for at, part in _split(data, MAX_PAYLOAD):
            self.transport.submit(operation, address + at, len(part) // unit, bytes(part))

    def _sum(self, blocks: dict[int, Bytes]) -> Iterator[tuple[int, bool]]:
        """Asks at once, then gives each address with whether the board has those bytes there."""
        submit, complete = self.transport.submit, self.transport.complete
        asked = {at: submit(Operation.CHECKSUM, at, len(part)) for at, part in blocks.items()}
        return (
            (at, int.from_bytes(complete(asked[at]), "little") == zlib.crc32(part))
            for at, part in blocks.items()
        )

    def _upload(self, blocks: dict[int, Bytes]) -> set[int]:
        """Returns the addresses at which the memory then differs."""
        total, wrong, previous = sum(map(len, blocks.values())), set[int](), iter(())
        with progress_bar("Uploading", total, "bytes") as progress:
            for start, block in blocks.items():
                for at, part in _split(block, _VERIFIED_BYTES):
                    # One part ahead, so that the line never drains.
                    self._write(Operation.WRITE_MEMORY, start + at, part, unit=1)
                    current = self._sum({start + at: part})
                    wrong |= _differing(previous)
                    previous = current
                progress.update(len(block))
        self.uploaded_bytes += total
        return wrong | _differing(previous)


def _differing(verdicts: Iterable[tuple[int, bool]]) -> set[int]:
    return {at for at, same in verdicts if not same}


def _split(data: Bytes, size: int) -> list[tuple[int, Bytes]]:
    return [(at, data[at : at + size]) for at in range(0, len(data), size)]
