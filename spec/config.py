"""What a core is built from: the chosen parameters, and what follows from them."""

import math
import reprlib
from dataclasses import dataclass, fields, replace
from numbers import Real

from ..support.errors import InputError
from ..support.limits import MAX_CLOCK_MHZ, MIN_CLOCK_MHZ

# Attention merges its softmax every SEGMENT logical positions. Results depend on it, so it is
# the same for every configuration.
SEGMENT = 256
PAGE_ROWS = 16  # of values, which ATTEND may skip together
MAX_PLANES = 5
MAX_TOKENS = 16
MAX_TOKEN_IDS = 1 << 18
MAX_TAPS = 8
MAX_EXPERTS = 256
# Of block diffusion. No block then crosses a segment, or outgrows a pass.
BLOCK_SIZES = (2, 4, 8, 16)
MAX_KEY_SIZE = 128  # of a recurrent head
MAX_CONTEXT = 65536
# All that a pass writes, and all but weights that it reads, lies below this.
NEAR_BYTES = 2**32 - 4096
# Weights may also lie from here on, in a core of several engines.
FAR_START, MAX_MEMORY_BYTES = 2**32, 2**33
MAX_CHANNELS = 32
MAX_OUTSTANDING = 16
MIN_BURST_BYTES = 64
# Each with the key that leaves it out.
OPTIONAL_UNITS = {
    "shortlist": "shortlist",
    "convolution": "max_taps",
    "recurrent": "recurrent_lanes",
    "router": "max_experts",
}
URAM_DEPTH = 4096
# Bits that hold the 3**n values of a group of n trits.
CODE_BITS = {1: 2, 3: 5, 5: 8}
# Columns that share a scale in a grouped matrix.
SCALE_GROUP = 128
FACTOR_BITS = 15
# Tokens on a node's shortlist: the best of each bucket, which is a token's id modulo this.
BUCKETS = 512


def ceil_div(value: int, divisor: int) -> int:
    return -(-value // divisor)


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple


def next_power_of_two(value: int) -> int:
    return 1 << max(value - 1, 0).bit_length()


def kv_alignment(port_bytes: int) -> int:
    """KV rows start on multiples of this, so they pack across the beats of a wide port."""
    return min(max(port_bytes, 4), 32)


@dataclass(frozen=True, kw_only=True)
class Config:
    """The parameters of one core. docs/configuration.md describes each key."""

    port_bytes: int
    tokens: int
    table_group: int = 5
    table_sharing: int = 4
    tile_rows: int
    vector_lanes: int
    attention_lanes: int

    max_hidden: int
    max_ffn: int
    max_head_size: int
    max_query_group: int
    max_context: int
    max_vocab: int
    max_top_k: int = 64

    memory_bytes: int
    memory_rate: float
    memory_latency: int
    clock_mhz: float
    uram: bool = False
    ddr3_ratio: int = 2

    attention_queries: int = 1
    weight_queue: int = 0

    # Parts that a core may leave out.
    group_scales: bool = True
    narrow_cache: bool = True
    shortlist: bool = True
    sampled_drafts: bool = True
    logit_processing: bool = True
    max_taps: int = 0
    recurrent_lanes: int = 0
    max_hadamard: int = 64
    foresight: bool = False

    # A wide core.
    engines: int = 1
    channels: int = 1
    channel_bytes: int = 0
    vector_width: int = 1
    trim_tables: bool = False

    # More that it may leave out. The identity registers follow the order of the keys.
    max_experts: int = 0
    value_pages: bool = False
    block_attention: bool = False

    def __post_init__(self) -> None:
        self._normalise_numbers()
        self._check_types()
        self._check_ranges()

    @property
    def is_wide(self) -> bool:
        return self.channels > 1 or self.vector_width > 1

    # The matmul engine.

    @property
    def code_bits(self) -> int:
        return CODE_BITS[self.table_group]

    @property
    def word_bytes(self) -> int:
        """An item of a short block is a whole number of these."""
        return min(self.port_bytes, 4)

    @property
    def beat_words(self) -> int:
        return self.port_bytes // self.word_bytes

    def words_for(self, codes: int) -> int:
        return ceil_div(codes * self.code_bits, 8 * self.word_bytes)

    @property
    def tables(self) -> int:
        """Lookups per beat of weights. Trimmed, they are only those that a group's trits reach."""
        if self.trim_tables and self.band_blocks == 1:
            return self.band_groups * self.factor_code
        return self.beat_codes

    @property
    def beat_codes(self) -> int:
        return 8 * self.port_bytes // self.code_bits

    @property
    def block_words(self) -> int:
        """Of an item of a full block."""
        return self.words_for(self.tables)

    @property
    def block_columns(self) -> int:
        """Matrix columns in one beat of weights."""
        return self.tables * self.table_group

    @property
    def tables_per_filler(self) -> int:
        return max(n for n in range(1, self.table_sharing + 1) if self.tables % n == 0)

    @property
    def fill_cycles(self) -> int:
        """Cycles to compute the tables of one block of columns."""
        walk = 3**self.table_group + self.table_group - 1
        return self.staging_cycles + self.tables_per_filler * walk

    @property
    def staging_cycles(self) -> int:
        """With URAM, the inputs lie there, and the fillers wait while they get their first
        copies.
        """
        if not self.uram or self.table_group < 5:
            return 0
        later = self.tables_per_filler - 1
        return max(self.block_columns // (later + 1), self.block_columns - 3**5 * later) + 4

    @property
    def fillers(self) -> int:
        return self.tables // self.tables_per_filler

    @property
    def table_inputs(self) -> int:
        """Elements of a vector that the tables take in a cycle. Several must go to as many of the
        fillers' RAMs, from which the fillers must then all be able to read at once."""
        apart = math.gcd(self.fillers, self.table_group) == 1 and self.fillers >= self.vector_width
        return self.vector_width if apart and not self.staging_cycles else 1

    @property
    def max_columns(self) -> int:
        return max(self.max_hidden, self.max_ffn)

    @property
    def accumulator_bits(self) -> int:
        columns = round_up(self.max_columns, self.block_columns)
        return (128 * (3**MAX_PLANES // 2) * columns).bit_length() + 1

    @property
    def macs_per_cycle(self) -> int:
        return self.engines * self.block_columns * self.tokens

    # Grouped matrices. A band is the fewest whole blocks that hold whole groups.

    @property
    def factor_code(self) -> int:
        """Where a group's factor starts, counted in codes. It lies within one block."""
        trits, factor = (
            ceil_div(SCALE_GROUP, self.table_group),
            ceil_div(FACTOR_BITS, self.code_bits),
        )
        codes = self.beat_codes
        return trits if trits % codes + factor <= codes else round_up(trits, codes)

    @property
    def group_codes(self) -> int:
        return self.factor_code + ceil_div(FACTOR_BITS, self.code_bits)

    @property
    def band_blocks(self) -> int:
        return ceil_div(self.group_codes, self.beat_codes)

    @property
    def factor_block_words(self) -> int:
        """Of one group, in the block that has its factor."""
        return self.words_for(self.group_codes - (self.band_blocks - 1) * self.beat_codes)

    @property
    def band_groups(self) -> int:
        fitting = self.beat_words // self.factor_block_words if self.band_blocks == 1 else 1
        return 1 << fitting.bit_length() - 1

    @property
    def group_pitch(self) -> int:
        """Columns from one group to the next, padding included."""
        return self.band_blocks * self.block_columns // self.band_groups

    @property
    def max_bands(self) -> int:
        return ceil_div(self.max_columns // SCALE_GROUP, self.band_groups)

    @property
    def input_blocks(self) -> int:
        """Blocks of columns that the engine holds."""
        plain = ceil_div(self.max_columns, self.block_columns)
        return max(plain, self.max_bands * self.band_blocks * self.group_scales)

    # The vector and attention units.

    @property
    def token_groups(self) -> int:
        """Turns that the vector lanes take to serve a full pass."""
        return self.tokens // self.vector_lanes

    @property
    def width_bits(self) -> int:
        """Of a scratchpad address, those that choose among the elements taken at once."""
        return self.vector_width.bit_length() - 1

    @property
    def scratch_words(self) -> int:
        """Scratchpad floats per token: the residual, then Q, K and V or the FFN's hidden layer."""
        return self.max_hidden + max(self.max_ffn, 3 * self.max_hidden)

    @property
    def head_words(self) -> int:
        """Words per token for quantised heads: four elements a word, and a scale a head."""
        return next_power_of_two(self.max_hidden * 5 // 16)

    @property
    def merge_words(self) -> int:
        """Running sums per token, for the query heads that share one KV head."""
        widest = min(self.max_query_group * self.max_head_size, self.max_hidden)
        return widest + self.max_query_group

    @property
    def cache_bytes(self) -> int:
        """Of a beat of keys or values. Few lanes take a wide port's beats in parts."""
        fewer = self.attention_lanes < kv_alignment(self.port_bytes)
        return self.attention_lanes if fewer else self.port_bytes

    @property
    def for_attention(self) -> "Config":
        """As that unit sees it."""
        memory: dict = {"memory_rate": min(self.memory_rate, self.cache_bytes)}
        memory |= {"engines": 1, "channels": 1, "channel_bytes": 0, "memory_bytes": self.near_bytes}
        return replace(self, port_bytes=self.cache_bytes, **memory)

    @property
    def kv_alignment(self) -> int:
        return kv_alignment(self.cache_bytes)

    @property
    def narrow_kv_alignment(self) -> int:
        """The same for rows of four-bit elements."""
        return max(self.kv_alignment // 2, 4)

    @property
    def merge_lanes(self) -> int:
        """Queries that the merger takes at once: no more than the scratchpad can."""
        return min(1 << self.attention_queries.bit_length() - 1, self.vector_lanes)

    @property
    def write_words(self) -> int:
        """Words that STORE and COMMIT move in a cycle."""
        return min(self.merge_lanes, self.narrow_kv_alignment // 4)

    @property
    def bus_words(self) -> int:
        """The most words that any unit writes in a cycle."""
        return self.beat_words if self.vector_width > 1 else self.write_words

    @property
    def has_sieve(self) -> bool:
        """Whether REFINE can pass over the logits that no list would take."""
        return self.shortlist and self.vector_width > 1 and self.port_bytes > 2

    @property
    def max_rotation(self) -> int:
        return self.max_hadamard.bit_length() - 1

    @property
    def has_state(self) -> bool:
        return bool(self.max_taps or self.recurrent_lanes)

    @property
    def max_key_size(self) -> int:
        return min(self.max_head_size, MAX_KEY_SIZE)

    def has(self, unit: str) -> bool:
        return unit not in OPTIONAL_UNITS or bool(getattr(self, OPTIONAL_UNITS[unit]))

    # The memory port.

    @property
    def near_bytes(self) -> int:
        return min(self.memory_bytes, NEAR_BYTES)

    @property
    def engine_channels(self) -> int:
        return self.channels // self.engines

    @property
    def slice_bytes(self) -> int:
        """What one channel holds of a beat."""
        return self.port_bytes // self.engine_channels

    @property
    def axi_bytes(self) -> int:
        """The width of each channel."""
        return self.channel_bytes or self.slice_bytes

    @property
    def engine_rate(self) -> float:
        """Bytes a cycle that one engine's channels sustain."""
        return self.memory_rate / self.engines

    @property
    def burst_beats(self) -> int:
        return max(16, MIN_BURST_BYTES // self.port_bytes)

    @property
    def outstanding_bursts(self) -> int:
        return MAX_OUTSTANDING if self.channels > 1 else self.channel_bursts

    @property
    def channel_bursts(self) -> int:
        """Enough to cover the latency twice. More would only delay the urgent readers."""
        beats = self.burst_beats * self.slice_bytes // self.axi_bytes
        return min(MAX_OUTSTANDING, 2 * ceil_div(self.memory_latency, beats) + 2)

    @property
    def prefetch_beats(self) -> int:
        """Weights that arrive while the engine waits for its next input vector and first tables.

        With URAM, the queue also spans the longer wait from Q, K and V to O.
        """
        wait = self.max_hidden + self.fill_cycles + self.memory_latency
        beats = next_power_of_two(math.ceil(wait * self.engine_rate / self.port_bytes))
        beats = self.weight_queue or (2 * beats if self.uram else beats // 2)
        return max(beats, 2 * self.channel_bursts * self.burst_beats)

    @property
    def constant_beats(self) -> int:
        """Row scales and gains go at `vector_width` words a cycle, and may queue behind every
        other burst."""
        queued = self.channel_bursts * self.burst_beats * self.port_bytes / self.engine_rate
        beats = math.ceil(4 * self.vector_width * (queued + self.memory_latency) / self.port_bytes)
        return min(next_power_of_two(beats + self.burst_beats), 512)

    def check_memory(self, address: int, size: int) -> None:
        if address < 0 or size < 0 or address + size > self.memory_bytes:
            raise InputError(
                f"{size:,} bytes at address {address:,} do not fit {self.memory_bytes:,} bytes of "
                "memory; use a smaller model, or raise memory_bytes"
            )

    def _normalise_numbers(self) -> None:
        """4.0 and NumPy's 4 become 4, so that equal configurations print and build alike."""
        for key, value in vars(self).items():
            if isinstance(value, Real) and type(value) not in (int, bool):
                number = float(value)
                whole = number.is_integer() and abs(number) <= 2**53
                object.__setattr__(self, key, int(number) if whole else number)

    def _check_types(self) -> None:
        for key in fields(self):
            value = getattr(self, key.name)
            if key.type is bool:
                valid, wanted = isinstance(value, bool), "true or false"
            elif key.default == 0:
                valid, wanted = type(value) is int and value >= 0, "a whole number"
            elif key.type is int:
                valid, wanted = type(value) is int and value > 0, "a positive whole number"
            else:
                valid = type(value) in (int, float) and 0 < value < math.inf
                wanted = "a positive number"
            if not valid:
                raise InputError(f"{key.name} is {reprlib.repr(value)}; set it to {wanted}")

    def _check_ranges(self) -> None:
        def powers(low: int, high: int) -> list[int]:
            return [1 << n for n in range(16) if low <= 1 << n <= high] or [low]

        share = self.port_bytes * self.engines // self.channels
        choices = {
            "port_bytes": powers(2, 128),
            "tokens": range(1, MAX_TOKENS + 1),
            "table_group": list(CODE_BITS),
            "table_sharing": range(1, 17),
            "tile_rows": range(2, 4097),
            "vector_lanes": [n for n in powers(1, MAX_TOKENS) if self.tokens % n == 0],
            "attention_lanes": powers(min(kv_alignment(self.port_bytes), 16), 256),
            "attention_queries": range(1, MAX_TOKENS + 1),
            "max_hidden": range(16, 16385),
            "max_ffn": range(16, 32769),
            "max_head_size": range(4, min(self.max_hidden, 256) + 1),
            "max_query_group": range(1, 33),
            "max_context": range(2, MAX_CONTEXT + 1),
            "max_vocab": range(2, MAX_TOKEN_IDS + 1),
            "max_top_k": powers(8, 256),
            "engines": powers(1, 16 if self.port_bytes > 2 else 1),
            "channels": powers(self.engines, min(self.engines * self.beat_words, MAX_CHANNELS)),
            "channel_bytes": [0, *powers(max(share // 4, 4), share) * (self.channels > 1)],
            "vector_width": powers(1, min(self.max_head_size // 2, 8)),
            "memory_bytes": range(4096, (MAX_MEMORY_BYTES if self.engines > 1 else NEAR_BYTES) + 1),
            "memory_latency": range(1, 1025),
            "ddr3_ratio": [2, 4],
            "weight_queue": range(65537),
            "max_taps": [0, *range(2, MAX_TAPS + 1)],
            "recurrent_lanes": [0, *powers(8, 128)],
            "max_hadamard": powers(64, 512),
            "max_experts": [0, *powers(2, MAX_EXPERTS)],
        }
        for key, allowed in choices.items():
            value = getattr(self, key)
            if value not in allowed:
                wanted = (
                    f"a value from {allowed[0]} to {allowed[-1]}"
                    if isinstance(allowed, range)
                    else "one of " + ", ".join(map(str, allowed))
                )
                raise InputError(f"{key} is {value}; with the other keys it must be {wanted}")
        if not MIN_CLOCK_MHZ <= self.clock_mhz <= MAX_CLOCK_MHZ:
            raise InputError(
                f"clock_mhz is {self.clock_mhz}, past the limit; it must be from {MIN_CLOCK_MHZ} "
                f"to {MAX_CLOCK_MHZ:,}, in MHz"
            )
        if not 0.01 <= self.memory_rate <= (width := self.channels * self.axi_bytes):
            what = "port_bytes" if self.channels == 1 else "the bytes of all channels"
            raise InputError(
                f"memory_rate is {self.memory_rate} bytes a cycle; it must be from 0.01 to "
                f"{what} ({width})"
            )


class TooLargeError(InputError):
    """A model exceeds a configuration. `larger` is the nearest that holds it, if any does."""

    def __init__(self, message: str, cause: str = "", larger: Config | None = None) -> None:
        super().__init__(message)
        self.cause, self.larger = cause, larger
