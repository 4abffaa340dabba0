"""The instruction set. A pass runs its instructions in order, each for every token of the pass.

Memory addresses are in bytes from the image's base, and cache offsets from a sequence's cache.
Scratchpad addresses count floats within one token's share.
"""

from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from typing import Any, ClassVar

from .activations import SIGMOIDS
from .config import BUCKETS, MAX_PLANES, SCALE_GROUP, Config, ceil_div
from .record import Record, bits
from .sampling import CANDIDATES, MAX_LEVELS, MAX_PROPOSED_ROWS

INSTRUCTION_BYTES = 32
OPCODE_BITS = 6
MAX_ROTATION = 6


class Opcode(IntEnum):
    """Zero is illegal, so that blank memory does not run."""

    EMBED = 1
    LOAD = 2
    FREQUENCIES = 3
    QUANTISE = 4
    MATMUL = 5
    HEAD = 6
    STORE = 7
    ATTEND = 8
    COMMIT = 9
    TRANSFORM = 10
    SCORE = 11
    REFINE = 12
    PROPOSE = 13


class Epilogue(IntEnum):
    """The last step of a MATMUL's result v."""

    NONE = 0
    SIGMOID = 1  # v times a sigmoid of v
    RELU2 = 2
    GATE = 3  # v times what the destination holds


@dataclass(frozen=True, kw_only=True)
class Instruction(Record):
    FIRST_BIT: ClassVar[int] = OPCODE_BITS
    OPCODE: ClassVar[Opcode]

    @classmethod
    @cache
    def reserved(cls) -> int:
        """The bits that no field has. They must be zero, so that they can get a meaning later."""
        used = sum((1 << field.width) - 1 << field.offset for field in cls.layout())
        return (1 << 8 * INSTRUCTION_BYTES) - (1 << OPCODE_BITS) - used

    def pack(self) -> int:
        return super().pack() | self.OPCODE

    def encode(self) -> bytes:
        return self.pack().to_bytes(INSTRUCTION_BYTES, "little")


@dataclass(frozen=True, kw_only=True)
class Transfer(Instruction):
    """The fields of the instructions that bring constants on chip."""

    destination: int = bits(17, "first scratchpad address")
    address: int = bits(32, "the constants in memory")
    count: int = bits(19, "elements")


@dataclass(frozen=True, kw_only=True)
class Embed(Transfer):
    """Copy each token's row of a bfloat16 table, `count` elements a row, to the scratchpad."""

    OPCODE = Opcode.EMBED

    chosen: bool = bits(1, "the row is the node's last sample, or its best proposal since", False)


@dataclass(frozen=True, kw_only=True)
class Load(Transfer):
    """Copy `count` floats to every token's scratchpad, as a bias for a MATMUL to add to."""

    OPCODE = Opcode.LOAD

    accumulate: bool = bits(1, "add them to what the destination holds", False)
    multiply: bool = bits(1, "first multiply each by a float of the token's scratchpad", False)
    source: int = bits(17, "with `multiply`: the first of those; none is in the destination")


class Frequencies(Transfer):
    """Load `count` RoPE frequencies, in 2^-32 turns a position. `destination` is ignored."""

    OPCODE = Opcode.FREQUENCIES


@dataclass(frozen=True, kw_only=True)
class Quantise(Instruction):
    """Normalise, turn, rotate and quantise blocks of floats to int8 with a scale each."""

    OPCODE = Opcode.QUANTISE

    source: int = bits(17, "first scratchpad address")
    norm: bool = bits(1, "apply RMSNorm to each block", False)
    rope: bool = bits(1, "apply RoPE to adjacent pairs", False)
    rotation: int = bits(3, "Hadamard transform over 2^rotation points, up to 64")
    to_attention: bool = bits(
        1, "the blocks are heads; otherwise the one block feeds MATMUL", False
    )
    grouped: bool = bits(1, "lay the block out for a MATMUL that is `grouped`", False)
    gains: int = bits(32, "with `norm`: one float per element, in memory")
    blocks: int = bits(10, "consecutive blocks")
    size: int = bits(16, "elements a block; even, and a multiple of 2^rotation")
    epsilon: int = bits(24, "float added to a block's sum of squares")
    factor: int = bits(24, "float that multiplies every scale")


class Transform(Quantise):
    """A QUANTISE that does not round: its floats, times `factor`, replace the source's."""

    OPCODE = Opcode.TRANSFORM


@dataclass(frozen=True, kw_only=True)
class Matmul(Instruction):
    """Multiply the quantised vector by a matrix of trit planes, and dequantise the result."""

    OPCODE = Opcode.MATMUL

    destination: int = bits(17, "first scratchpad address")
    accumulate: bool = bits(1, "add what the destination holds", False)
    epilogue: Epilogue = bits(
        2, "times: 0 nothing, 1 its sigmoid, 2 its ReLU, 3 the destination", Epilogue.NONE
    )
    planes: int = bits(3, "trit planes, 1 to 5")
    grouped: bool = bits(1, "each 128 columns of a row have a factor; `blocks` counts bands", False)
    sigmoid: int = bits(2, "which: " + ", ".join(f"{n} `{x}`" for n, x in enumerate(SIGMOIDS)))
    scales: int = bits(32, "one float per row, in memory")
    rows: int = bits(19, "matrix rows")
    tile_rows: int = bits(13, "rows a tile; the last tile may have fewer")
    weights: int = bits(32, "the trits, in memory")
    first_block: int = bits(13, "first block of columns")
    blocks: int = bits(13, "blocks of columns")
    short: int = bits(5, "words that the last block lacks; if `grouped`, groups")
    beats: int = bits(31, "of memory, that the trits take")


class Head(Matmul):
    """A MATMUL whose results are logits. They go to the verifier, not to the scratchpad."""

    OPCODE = Opcode.HEAD


class Score(Matmul):
    """A MATMUL whose results are coarse logits. Each node keeps the best as its shortlist."""

    OPCODE = Opcode.SCORE


class Refine(Head):
    """A HEAD that reads only each node's shortlisted rows, and keeps SCORE's other logits."""

    OPCODE = Opcode.REFINE


class Propose(Matmul):
    """A MATMUL whose best rows are reported as guesses. `destination` is their level."""

    OPCODE = Opcode.PROPOSE


@dataclass(frozen=True, kw_only=True)
class CacheAccess(Instruction):
    """The fields of the instructions that touch the KV cache."""

    head_size: int = bits(9, "elements a head")
    kv_heads: int = bits(16, "consecutive KV heads")
    narrow_keys: bool = bits(1, "the cache keeps four bits of each element of a key", False)
    narrow_values: bool = bits(1, "the same for values", False)
    offset: int = bits(32, "the first of them within a segment")
    stride: int = bits(32, "bytes from one segment to the next")


@dataclass(frozen=True, kw_only=True)
class Store(CacheAccess):
    """Write the quantised heads to each token's slot of the KV cache."""

    OPCODE = Opcode.STORE

    values: bool = bits(1, "the heads are values; otherwise keys", False)


@dataclass(frozen=True, kw_only=True)
class Attend(CacheAccess):
    """Attend from the quantised heads, as queries, to the positions that each token sees."""

    OPCODE = Opcode.ATTEND

    destination: int = bits(17, "first scratchpad address")
    group: int = bits(6, "query heads per KV head")
    window: int = bits(16, "positions that a token sees, its own included; 0 for all")


class Commit(CacheAccess):
    """Move the accepted nodes' keys and values from their slots to their positions."""

    OPCODE = Opcode.COMMIT


INSTRUCTIONS: dict[int, type[Instruction]] = {
    kind.OPCODE: kind
    for kind in (
        *(Embed, Load, Frequencies, Quantise, Transform),
        *(Matmul, Head, Score, Refine, Propose, Store, Attend, Commit),
    )
}


def decode(encoded: bytes, config: Config) -> Instruction | None:
    """The instruction in these bytes, or None when this configuration cannot run it."""
    value = int.from_bytes(encoded, "little")
    kind = INSTRUCTIONS.get(value % (1 << OPCODE_BITS))
    if kind is None or value & kind.reserved():
        return None
    instruction = kind.unpack(value)
    legal = all(condition for condition in requirements(kind, instruction, config))
    return instruction if legal else None


def requirements(kind: type[Instruction], x: Any, config: Config) -> list[Any]:
    """What must hold for an instruction's fields `x` to stay within the on-chip buffers.

    The fields may be integers or Amaranth values, so the decoder applies these same rules.
    """
    if kind is Frequencies:
        return [x.count != 0, x.count <= config.max_head_size // 2]
    if issubclass(kind, Transfer):
        whole_words = x.count & 1 == 0 if kind is Embed else True
        fits = x.destination + x.count <= config.scratch_words
        return [x.count != 0, whole_words, fits, *(_source_fits(x, config) if kind is Load else [])]
    if issubclass(kind, Quantise):
        for_matmul_or_heads = (x.to_attention == 1) | (x.blocks == 1)
        return [
            x.size != 0,
            x.size <= config.max_columns,
            x.blocks != 0,
            x.rotation <= MAX_ROTATION,
            x.size & ((1 << x.rotation) - 1 | 1) == 0,
            (x.rope == 0) & (x.to_attention == 0) | (x.size <= config.max_head_size),
            x.to_attention == 0 if kind is Transform else for_matmul_or_heads,
            (x.grouped == 0) | (x.to_attention == 0) & (x.size & SCALE_GROUP - 1 == 0),
        ]
    if issubclass(kind, Matmul):
        return _matmul_requirements(kind, x, config)
    grouped = [x.group != 0, x.group <= config.max_query_group] if kind is Attend else []
    return [x.head_size != 0, x.head_size <= config.max_head_size, x.kv_heads != 0, *grouped]


def _source_fits(x: Any, config: Config) -> list[Any]:
    unused, end = x.multiply == 0, x.source + x.count
    apart = (end <= x.destination) | (x.destination + x.count <= x.source)
    return [unused | (end <= config.scratch_words), unused | apart]


def _matmul_requirements(kind: type[Matmul], x: Any, config: Config) -> list[Any]:
    fits = [x.destination + x.rows <= config.scratch_words, x.sigmoid < len(SIGMOIDS)]
    logits = [x.rows <= config.max_vocab, x.accumulate == 0, x.epilogue == Epilogue.NONE]
    divides_shortlist = [x.tile_rows <= BUCKETS, x.tile_rows & x.tile_rows - 1 == 0]
    reportable = [x.destination < MAX_LEVELS, x.rows >= CANDIDATES, x.rows < MAX_PROPOSED_ROWS]
    plain_blocks = ceil_div(config.max_columns, config.block_columns)
    return [
        x.rows != 0,
        *(fits if kind is Matmul else logits),
        *([x.grouped == 0, x.short == 0, *divides_shortlist] if kind is Refine else []),
        *(reportable if kind is Propose else []),
        x.planes != 0,
        x.planes <= MAX_PLANES,
        x.tile_rows != 0,
        x.tile_rows <= config.tile_rows,
        x.blocks != 0,
        (x.grouped == 1) | (x.first_block + x.blocks <= plain_blocks),
        (x.grouped == 0) | (x.first_block == 0) & (x.blocks <= config.max_bands),
        (x.grouped == 0) | (x.planes == 1) & (x.short < config.band_groups) & config.group_scales,
        x.short < config.beat_words,
    ]
