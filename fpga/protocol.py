"""What the host and a board's bridge say to each other. docs/serial-protocol.md explains it."""

import enum
import struct
from dataclasses import dataclass

from ..spec.record import Record, bits

BAUD_RATES = (3_000_000, 12_000_000, 1_000_000, 115_200)  # the default first

# Frames are delimited and escaped as in SLIP (RFC 1055), and end with their CRC-32.
END = 0xC0
ESCAPE = 0xDB
ESCAPED = {END: 0xDC, ESCAPE: 0xDD}

REQUEST = struct.Struct("<BBHIH")  # operation, sequence, tag, address, count; then any payload
RESPONSE = struct.Struct("<HB")  # tag, status; then any payload
MAX_PAYLOAD = 1024


class Operation(enum.IntEnum):
    PING = 0  # is only answered
    OPEN = 1  # starts a connection: the next request has the next sequence number
    READ_REGISTERS = 2  # `count` words
    WRITE_REGISTERS = 3
    READ_MEMORY = 4  # `count` bytes
    WRITE_MEMORY = 5
    CHECKSUM = 6  # the CRC-32 of `count` bytes of memory


class Status(enum.IntEnum):
    DONE = 0
    EARLY = 1  # an earlier request has not arrived, so this one was not carried out
    CLOSED = 2  # there has been no OPEN since the board's reset
    MALFORMED = 3


class Register(enum.IntEnum):
    """The board's own registers. Lower addresses are the core's."""

    MAGIC = 0x1000
    VERSION = 0x1004
    MEMORY_BYTES = 0x1008
    CLOCK_KHZ = 0x100C
    LANES = 0x1010  # byte lanes of the DRAM that need read levelling
    NAME = 0x1014  # NAME_BYTES of ASCII, padded with zeros
    MEMORY_READY = 0x1024  # cleared by reset; set by the host once the memory has passed its test
    INTERRUPT = 0x1028  # the core's `irq`
    LANE_SELECT = 0x102C  # a bit a lane; a selected lane is paused
    LANE_ADJUST = 0x1030  # an Adjust, applied to the selected lanes
    LANE_BURSTS = 0x1034  # a bit a lane: its strobe has been seen


class Adjust(enum.IntFlag):
    RESET_DELAY = 1
    NEXT_DELAY = 2
    RESET_BITSLIP = 4
    NEXT_BITSLIP = 8
    FORGET_BURSTS = 16


MAGIC = int.from_bytes(b"TRCT", "little")
VERSION = 1
NAME_BYTES = 16
DELAYS = 8
BITSLIPS = 4

# The matmul coprocessor has the core's IDENTITY, CONTROL and REQUEST registers, with this magic.
COPROCESSOR_MAGIC = int.from_bytes(b"TRMM", "little")


@dataclass(frozen=True, kw_only=True)
class Job(Record):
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
