"""What the host and a board's bridge say to each other. docs/serial-protocol.md explains it."""

import enum
import math
import struct
from dataclasses import dataclass
from typing import ClassVar

from ..spec.record import Record, bits
from ..support.errors import InputError

LITEX_PREFIX = "litex:"  # of a board that is a target of litex-boards

BAUD_RATES = (3_000_000, 12_000_000, 1_000_000, 115_200)  # the default first
_FEWEST_CYCLES_PER_BIT = 6

# Frames are delimited and escaped as in SLIP (RFC 1055), and end with their CRC-32.
END = 0xC0
ESCAPE = 0xDB
ESCAPED = {END: 0xDC, ESCAPE: 0xDD}

# Connection, number, operation, sequence, address and count; then any payload.
REQUEST = struct.Struct("<QQBBIH")
# The request's first bytes, which name it, and a status; then any payload.
ECHO_BYTES = 15
RESPONSE = struct.Struct(f"<{ECHO_BYTES}sB")
MAX_PAYLOAD = 1024

# On Ethernet a body is sealed with AES-128 in CCM, and a datagram starts with CCM's first block:
# the flags of a 16-byte tag and a 2-byte length, a nonce whose first byte is the direction, and
# that length.
UDP_PORT = 21571
DEFAULT_IP = "192.168.1.50"
KEY_BYTES = BLOCK_BYTES = 16
REQUEST_PREFIX, ANSWER_PREFIX = b"\x39\x00", b"\x39\x01"
DATAGRAMS_IN_FLIGHT = 7  # the board has room for so many of the longest


class Operation(enum.IntEnum):
    PING = 0  # reads `count` registers, for any connection
    OPEN = 1  # makes its connection the board's, if its number is the next. It has no answer
    READ_REGISTERS = 2  # `count` words
    WRITE_REGISTERS = 3
    READ_MEMORY = 4  # `count` bytes
    WRITE_MEMORY = 5
    CHECKSUM = 6  # the CRC-32 of `count` bytes of memory
    WAIT = 7  # reads registers once the interrupt is high, or another request has come
    CLOSE = 8  # frees the board. It has no answer


class LinkStatus(enum.IntEnum):
    DONE = 0
    EARLY = 1  # an earlier request has not arrived, so this one was not carried out
    CLOSED = 2  # the board has no connection
    MALFORMED = 3
    TAKEN = 4  # it has another


class Register(enum.IntEnum):
    """The board's own registers. Lower addresses are the core's."""

    MAGIC = 0x1000
    VERSION = 0x1004
    MEMORY_BYTES = 0x1008
    CLOCK_KHZ = 0x100C
    LANES = 0x1010  # byte lanes of the DRAM that need read levelling
    NAME = 0x1014  # NAME_BYTES of ASCII, padded with zeros
    TESTED_MIB = 0x1024  # cleared by reset; the host sets it to what has passed its test
    INTERRUPT = 0x1028  # the core's `irq`
    LANE_SELECT = 0x102C  # a bit a lane; a selected lane is paused
    LANE_ADJUST = 0x1030  # an Adjust, applied to the selected lanes
    LANE_BURSTS = 0x1034  # a bit a lane: its strobe has been seen
    VIRTUAL = 0x1038  # 1 on a simulated board
    DELAYS = 0x103C  # settings of a lane's read delay
    BITSLIPS = 0x1040
    FRAMING_ERRORS = 0x1044  # bytes that the UART dropped for want of a stop bit
    DROPPED_FRAMES = 0x1048  # those that were damaged, forged or out of date, or found no room
    NEWEST = 0x104C  # two words: the number of the last request that was taken
    CROSSINGS = 0x1054  # values of CROSSING to try: 1 unless the DDR3 runs at 1:4
    CROSSING = 0x1058  # a Crossing


class Adjust(enum.IntFlag):
    RESET_DELAY = 1
    NEXT_DELAY = 2
    RESET_BITSLIP = 4
    NEXT_BITSLIP = 8
    FORGET_BURSTS = 16


@dataclass(frozen=True, kw_only=True)
class Crossing(Record):
    """How words cross between the controller's clock and the PHY's, which is twice as fast.

    To change either of the last two fields starts the DRAM again.
    """

    BITS: ClassVar[int] = 5

    latency: int = bits(2, "cycles that a read takes beyond the least")
    return_edge: int = bits(1, "of the PHY's two, on which read words leave it")
    shift: int = bits(1, "delays commands, and so the words read, by one of the PHY's cycles")
    send_edge: int = bits(1, "of the PHY's two, on which commands and written words enter it")


@dataclass(frozen=True, kw_only=True)
class Placement(Record):
    """What placement and start-up decide on a real board at 1:4. A virtual one draws it."""

    BITS: ClassVar[int] = 5
    LATEST: ClassVar[int] = 4

    apart: int = bits(1, "the two clocks' edges lie a quarter of a cycle apart")
    odd: int = bits(1, "the PHY leaves reset a cycle later")
    lateness: int = bits(3, "of read words, in the PHY's cycles; half of LATEST is on time")


PLACEMENTS = [x for x in map(Placement.unpack, range(32)) if x.lateness <= Placement.LATEST]
MAGIC = int.from_bytes(b"TRCT", "little")
VERSION = 2  # host and bitstream must agree on it
NAME_BYTES = 16
ECP5_DELAYS = 8
ECP5_BITSLIPS = 4


def check_baud(baud: int, clock_mhz: float, board: str, adapter: float = math.inf) -> None:
    """`adapter` is the fastest rate of the board's USB bridge."""
    fastest = min(adapter, clock_mhz * 1e6 / _FEWEST_CYCLES_PER_BIT)
    if baud not in (rates := sorted(rate for rate in BAUD_RATES if rate <= fastest)):
        raise InputError(
            f"{board} at {clock_mhz:g} MHz cannot run its serial line at {baud} baud: choose one "
            f"of {', '.join(map(str, rates))}"
        )


# The matmul coprocessor has the core's IDENTITY, CONTROL and REQUEST registers, with this magic.
COPROCESSOR_MAGIC = int.from_bytes(b"TRMM", "little")


@dataclass(frozen=True, kw_only=True)
class ProductJob(Record):
    """The coprocessor's request. A beat of activations holds an int8, then the flags `first` and
    `block_end`, then the token. A row's products are an int32 a token, padded to whole beats."""

    activations: int = bits(32, "address")
    activation_beats: int = bits(32, "tokens x columns")
    weights: int = bits(32, "address")
    weight_beats: int = bits(32, "rows x blocks x planes")
    products: int = bits(32, "address")
    rows: int = bits(19, "matrix rows")
    tile_rows: int = bits(13, "rows a tile")
    blocks: int = bits(16, "blocks of columns")
    planes: int = bits(3, "trit planes")
