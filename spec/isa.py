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
from .state import STATE_ALIGNMENT

INSTRUCTION_BYTES = 32
OPCODE_BITS = 6
# Of a group of a ternary embedding: its scale, then sixteen trits a word.
EMBEDDED_WORDS = 1 + SCALE_GROUP // 16
# The rows of a `paired` MATMUL are a multiple of this, so each half suits any `vector_width`.
PAIRED_ROWS = 16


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
    CONVOLVE = 14
    RECUR = 15
    ROUTE = 16
    EXPERT = 17


class Epilogue(IntEnum):
    """The last step of the result v of a MATMUL or a LOAD."""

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
    """Copy each token's row of a table, `count` elements a row, to the scratchpad."""

    OPCODE = Opcode.EMBED

    chosen: bool = bits(1, "the row is the node's next token, or its best proposal since", False)
    ternary: bool = bits(1, "each 128 are a float and trits of two bits; otherwise bfloat16", False)

    @property
    def row_bytes(self) -> int:
        return self.count // SCALE_GROUP * 4 * EMBEDDED_WORDS if self.ternary else 2 * self.count


@dataclass(frozen=True, kw_only=True)
class Load(Transfer):
    """Copy `count` floats to every token's scratchpad, as a bias for a MATMUL to add to."""

    OPCODE = Opcode.LOAD

    accumulate: bool = bits(1, "add them to what the destination holds", False)
    multiply: bool = bits(1, "first multiply each by a float of the token's scratchpad", False)
    source: int = bits(17, "with `multiply`: the first of those; none is in the destination")
    scalar: bool = bits(1, "with `multiply`: the first serves for all", False)
    epilogue: Epilogue = bits(2, "as a MATMUL's, with the first sigmoid", Epilogue.NONE)


@dataclass(frozen=True, kw_only=True)
class Convolve(Transfer):
    """Replace each of `count` floats with a weighted sum of it and its ancestors', newest first."""

    OPCODE = Opcode.CONVOLVE

    taps: int = bits(4, "weights a channel; at `address`, tap by tap of `vector_width` channels")
    offset: int = bits(32, "of the channels' past inputs, within a sequence's state")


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
    rotation: int = bits(4, "Hadamard transform over 2^rotation points, up to `max_hadamard`")
    to_attention: bool = bits(
        1, "the blocks are heads; otherwise the one block feeds MATMUL", False
    )
    grouped: bool = bits(1, "lay the block out for a MATMUL that is `grouped`", False)
    gained: bool = bits(1, "multiply by the gains even without `norm`", False)
    gains: int = bits(32, "with `norm` or `gained`: one float per element, in memory")
    blocks: int = bits(10, "consecutive blocks")
    size: int = bits(16, "elements a block; even, and a multiple of 2^rotation")
    weighted: bool = bits(1, "each node's weight for the last EXPERT replaces `factor`", False)
    epsilon: int = bits(24, "float added to a block's sum of squares")
    factor: int = bits(24, "float that multiplies every scale")

    @property
    def has_gains(self) -> bool:
        return self.norm or self.gained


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
    tile_rows: int = bits(13, "rows a tile, for each engine; the last tile may have fewer")
    weights: int = bits(32, "the trits, in memory, in units of `engines` bytes")
    first_block: int = bits(13, "first block of columns")
    blocks: int = bits(13, "blocks of columns")
    short: int = bits(5, "words that the last block lacks; if `grouped`, groups")
    bare: bool = bits(1, "the epilogue's factor is the result, as for a gate", False)
    beats: int = bits(31, "of memory, that the trits take for each engine")
    paired: bool = bits(1, "the second half of the rows multiply the first half's results", False)

    @property
    def results(self) -> int:
        return self.rows >> self.paired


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
    """A MATMUL whose best rows are reported as guesses. `destination` is their level. After its
    scales lies each row's token, by which a core with `foresight` gives it the sampler's noise.
    """

    OPCODE = Opcode.PROPOSE

    @property
    def tokens(self) -> int:
        return self.scales + 4 * self.rows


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
    within: int = bits(10, "skip pages of values whose scores trail by more, in 2^-4; 0 for none")


class Commit(CacheAccess):
    """Move the accepted nodes' keys and values from their slots to their positions."""

    OPCODE = Opcode.COMMIT


@dataclass(frozen=True, kw_only=True)
class Recur(Instruction):
    """Step the states of value heads that share the quantised heads, a query and then a key."""

    OPCODE = Opcode.RECUR

    destination: int = bits(17, "first scratchpad address; it may be `source`")
    value_size: int = bits(9, "elements a value head: the columns of its state")
    offset: int = bits(32, "the first head's share of a sequence's state")
    source: int = bits(17, "the values in the scratchpad, head by head")
    key_size: int = bits(9, "elements of the key; a multiple of 8")
    delta: bool = bits(
        1, "the delta rule, with a sigmoid of the strength; otherwise Mamba-2", False
    )
    gates: int = bits(17, "scratchpad address of the heads' steps, before their softplus")
    pitch: int = bits(10, "from a head's step to its strength, and on to its rate of decay in bits")
    heads: int = bits(10, "consecutive value heads")
    stride: int = bits(22, "bytes from one head's share to the next")


@dataclass(frozen=True, kw_only=True)
class Route(Instruction):
    """Choose each node's experts, and replace their scores with weights: 0 for the others."""

    OPCODE = Opcode.ROUTE

    source: int = bits(17, "scratchpad address of the scores")
    count: int = bits(9, "experts")
    ranks: int = bits(17, "that of the floats whose largest are chosen; the first of equals wins")
    chosen: int = bits(9, "experts for each node")
    softmax: bool = bits(1, "a weight is 2^(score - largest rank); otherwise the score", False)
    normalise: bool = bits(1, "divide by the sum of the chosen weights", False)
    among_all: bool = bits(1, "that sum has the other experts' too", False)
    divisor: int = bits(24, "float that divides every weight")


@dataclass(frozen=True, kw_only=True)
class Expert(Instruction):
    """Take each node's weight for an expert. If the last ROUTE chose it for no node, skip this
    and all up to the next EXPERT."""

    OPCODE = Opcode.EXPERT

    source: int = bits(17, "scratchpad address of the weight")
    expert: int = bits(8, "its number")
    always: bool = bits(1, "skip nothing, which ends the last expert's instructions", False)


INSTRUCTIONS: dict[int, type[Instruction]] = {
    kind.OPCODE: kind
    for kind in (
        *(Embed, Load, Frequencies, Quantise, Transform),
        *(Matmul, Head, Score, Refine, Propose, Store, Attend, Commit, Convolve, Recur),
        *(Route, Expert),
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
    if kind is Convolve and not config.max_taps:
        return [False]
    if kind in (Route, Expert):
        return _routing_requirements(kind, x, config)
    if kind is Frequencies:
        return [x.count != 0, x.count <= config.max_head_size // 2]
    if issubclass(kind, Transfer):
        whole_words = x.count & (x.ternary * (SCALE_GROUP - 1) | 1) == 0 if kind is Embed else True
        fits = x.destination + x.count <= config.scratch_words
        rules = [
            x.count != 0,
            whole_words,
            fits,
            *(_source_fits(x, config) if kind is Load else []),
        ]
        if kind is Convolve:
            rules += [x.taps >= 2, x.taps <= config.max_taps, x.offset & STATE_ALIGNMENT - 1 == 0]
            rules += _aligned(config, x.destination | x.count, x.address)
        return rules
    if kind is Recur:
        sizes = (x.key_size, config.max_key_size), (x.value_size, config.max_head_size)
        return [
            config.recurrent_lanes > 0,
            *(rule for size, most in sizes for rule in (size != 0, size <= most)),
            x.key_size & 7 == 0,
            x.heads != 0,
            *_aligned(config, x.source | x.value_size, 0),
            (x.offset | x.stride) & STATE_ALIGNMENT - 1 == 0,
        ]
    if issubclass(kind, Quantise):
        for_matmul_or_heads = (x.to_attention == 1) | (x.blocks == 1)
        may_weigh = kind is Quantise and config.max_experts
        return [
            x.size != 0,
            x.size <= config.max_columns,
            x.blocks != 0,
            x.rotation <= config.max_rotation,
            x.size & (~(-1 << x.rotation) | 1) == 0,
            (x.rope == 0) & (x.to_attention == 0) | (x.size <= config.max_head_size),
            x.to_attention == 0 if kind is Transform else for_matmul_or_heads,
            x.weighted & x.to_attention == 0 if may_weigh else x.weighted == 0,
            (x.grouped == 0) | (x.to_attention == 0) & (x.size & SCALE_GROUP - 1 == 0),
            *_aligned(config, x.source | x.size >> 1, x.gains),
            *[(x.rotation == 0) | (x.rotation > config.width_bits)] * (config.vector_width > 1),
        ]
    if issubclass(kind, Matmul):
        return _matmul_requirements(kind, x, config)
    grouped = [x.group != 0, x.group <= config.max_query_group] if kind is Attend else []
    if kind is Attend:
        grouped.append((x.within == 0) | (x.window == 0) & config.value_pages)
    widths = (x.narrow_keys == 0) & (x.narrow_values == 0) | config.narrow_cache
    return [
        x.head_size != 0,
        x.head_size <= config.max_head_size,
        x.kv_heads != 0,
        widths,
        *grouped,
    ]


def _routing_requirements(kind: type[Instruction], x: Any, config: Config) -> list[Any]:
    if not config.max_experts:
        return [False]
    if kind is Expert:
        return [x.source < config.scratch_words, x.expert < config.max_experts]
    fits = [start + x.count <= config.scratch_words for start in (x.source, x.ranks)]
    return [x.chosen != 0, x.chosen <= x.count, x.count <= config.max_experts, *fits]


def _aligned(config: Config, floats: Any, address: Any) -> list[Any]:
    """A wide vector unit takes aligned groups of floats."""
    below = config.vector_width - 1
    return [(floats | address >> 2) & below == 0] if below else []


def going_wide(kind: type[Instruction], x: Any, config: Config) -> list[Any]:
    """What must hold for it to take `vector_width` elements and constants a cycle, and not one."""
    if kind is Matmul:
        return _aligned(config, x.destination | x.rows, x.scales)
    if kind is Load:
        return _aligned(config, x.destination | x.count | x.source | x.scalar, x.address)
    return [kind is Convolve or issubclass(kind, Quantise)]


def _source_fits(x: Any, config: Config) -> list[Any]:
    unused, end = x.multiply == 0, x.source + x.count
    apart = (end <= x.destination) | (x.destination + x.count <= x.source)
    return [unused | (end <= config.scratch_words), unused | apart]


def _matmul_requirements(kind: type[Matmul], x: Any, config: Config) -> list[Any]:
    results, pairs = x.rows, x.paired == 0
    if kind is Matmul and config.max_experts:
        results = x.rows >> x.paired
        pairs |= (x.rows & PAIRED_ROWS - 1 == 0) & (x.accumulate == 0) & (x.bare == 0)
    fits = [x.destination + results <= config.scratch_words, x.sigmoid < len(SIGMOIDS)]
    logits = [x.rows <= config.max_vocab, x.accumulate == 0, x.epilogue == Epilogue.NONE]
    logits.append(x.bare == 0)
    divides_shortlist = [
        x.tile_rows <= BUCKETS // config.engines,
        x.tile_rows & x.tile_rows - 1 == 0,
    ]
    reportable = [x.destination < MAX_LEVELS, x.rows >= CANDIDATES, x.rows < MAX_PROPOSED_ROWS]
    plain_blocks = ceil_div(config.max_columns, config.block_columns)
    return [
        x.rows != 0,
        pairs,
        config.shortlist or kind not in (Score, Refine),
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
