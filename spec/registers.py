"""The core's AXI4-Lite registers: one definition for the RTL, the driver and the docs.

Registers are whole 32-bit words. The request is write-only, and ignores writes during a pass.
"""

from dataclasses import asdict, dataclass, fields
from enum import IntFlag
from functools import lru_cache
from typing import Any

from .config import Config
from .passes import MAX_STOP_IDS, Node, Pass, Status
from .record import Record, bits
from .sampling import Distribution, Sampler, Verification

ADDRESS_BITS = 12
IDENTITY = 0x000
WINDOW = 0x080
OUTCOME = 0x088
COUNTERS = 0x090
CONTROL = 0x0F0
REQUEST = 0x100
STATES = 0x4C0  # part of the request: a StateBuffers for each sequence
CHANNELS = 0x580  # with several: for each, the cycles of the last pass in which it owed a read
PROPOSALS = 0x600  # a block of REPORT_STRIDE for each sequence
REPORTS = 0x800
REPORT_STRIDE = 0x80

MAGIC = int.from_bytes(b"TRCT", "little")
INTERFACE_VERSION = 2  # host and core must agree on it
STOP_VALID = 1 << 18
# WINDOW holds the bus address of the core's address 0, shifted right by this.
WINDOW_SHIFT = 12


class Control(IntFlag):
    START = 1
    ABORT = 2
    ACKNOWLEDGE = 4  # lowers the interrupt, as START also does


@dataclass(frozen=True, kw_only=True)
class Launch(Record):
    """The first words of a request."""

    base: int = bits(32, "address of the image")
    program: int = bits(32, "address of the first instruction")
    instructions: int = bits(16, "how many to run")
    nodes: int = bits(8, "tokens in the pass")
    writable: int = bits(32, "first address that may be written")
    limit: int = bits(32, "first address that may be neither read nor written")


@dataclass(frozen=True, kw_only=True)
class Outcome(Record):
    busy: bool = bits(1, "a pass is running", False)
    done: bool = bits(1, "a pass has ended; this is the interrupt", False)
    status: Status = bits(3, "how it ended", Status.OK)
    verified: bool = bits(1, "it ran a HEAD, so `accepted` and the reports are valid", False)
    accepted: int = bits(16, "bit n: node n was accepted")
    instruction: int = bits(16, "instructions completed")


# 32-bit counts over the last pass, in register order.
COUNTER_NAMES = {
    "cycles": "from the start to the interrupt",
    "matmul_cycles": "the engine runs a MATMUL of any kind",
    "vector_cycles": "the vector unit runs alone, or the router runs",
    "attention_cycles": "ATTEND, CONVOLVE or RECUR runs",
    "cache_cycles": "STORE or COMMIT runs, or its writes land",
    "verify_cycles": "the verifier or the shortlist unit runs after the engine",
    "weight_stalls": "the engine waits for weights",
    "table_stalls": "the engine waits for tables",
    "output_stalls": "the engine waits for the vector unit or the verifier",
    "attention_stalls": "attention lanes wait for keys or values",
    "weight_beats": "beats of weights read, for each engine",
    "constant_beats": "beats of scales, gains and embeddings read",
    "cache_beats": "beats of the KV cache and of states read",
    "program_beats": "beats of instructions read",
    "verify_beats": "beats of spilled logits, histories, masks and offsets read",
    "written_beats": "beats written",
}

# A request is a Launch, a Verification, the stop ids, a Node and a Sampler for each token, and a
# Distribution for each token.
VERIFICATION_WORD = Launch.word_count()
STOPS_WORD = VERIFICATION_WORD + Verification.word_count()
NODES_WORD = STOPS_WORD + MAX_STOP_IDS
NODE_PITCH = Node.word_count() + Sampler.word_count()


def drafts_word(config: Config) -> int:
    return NODES_WORD + config.tokens * NODE_PITCH


def request_length(config: Config) -> int:
    return drafts_word(config) + config.tokens * Distribution.word_count()


@lru_cache(maxsize=64)
def _settings_words(verification: Verification, stop_ids: tuple[int, ...]) -> list[int]:
    stops = [token | STOP_VALID for token in stop_ids]
    return [*verification.words(), *stops, *[0] * (MAX_STOP_IDS - len(stops))]


def request_words(request: Pass, config: Config) -> list[int]:
    """The words to write from REQUEST on. Those that the pass does not use are left off the end."""
    launch = Launch.trusted(
        base=request.base,
        program=request.program,
        instructions=request.instructions,
        nodes=len(request.nodes),
        writable=request.writable.start,
        limit=request.writable.stop,
    )
    words = launch.words() + _settings_words(request.verification, request.stop_ids)
    pack_node, pack_sampler = Node.packer(), Sampler.packer()
    for node, sampler in zip(request.nodes[: config.tokens], request.node_samplers, strict=False):
        words += pack_node((node,))
        words += pack_sampler((sampler,))
    if request.drafts:
        words += [0] * (drafts_word(config) - len(words))
        words += Distribution.packer()(request.drafts[: config.tokens])
    return words


def state_words(request: Pass, config: Config) -> list[int]:
    """The words to write from STATES on."""
    return [word for buffers in request.states[: config.tokens] for word in buffers.words()]


IDENTITY_LENGTH = (WINDOW - IDENTITY) // 4
_KEYS, _LATER_KEYS = fields(Config)[: IDENTITY_LENGTH - 2], fields(Config)[IDENTITY_LENGTH - 2 :]
_MEMORY = [key.name for key in _KEYS].index("memory_bytes")


def identity_words(config: Config) -> list[int]:
    """The magic number, the version, then a word for each key; reals in thousandths.

    The first keys are small. Their upper halves hold `memory_bytes` >> 32, and then the keys that
    have no word, each XOR its default.
    """
    values = asdict(config)
    words = [round(values[key.name] * (1000 if key.type is float else 1)) for key in _KEYS]
    beyond, words[_MEMORY] = divmod(words[_MEMORY], 2**32)
    for index, half in enumerate([beyond, *(values[x.name] ^ x.default for x in _LATER_KEYS)]):
        words[index] |= half << 16
    return [MAGIC, INTERFACE_VERSION, *words]


def config_from_identity(words: list[int]) -> Config:
    readers: dict[Any, Any] = {float: lambda word: word / 1000, int: int, bool: bool}
    values, shared = words[2:], 1 + len(_LATER_KEYS)
    beyond, *later = (word >> 16 for word in values[:shared])
    values[:shared] = (word & 0xFFFF for word in values[:shared])
    values[_MEMORY] += beyond << 32
    defaults: list = [key.default for key in _LATER_KEYS]
    values += [half ^ default for half, default in zip(later, defaults, strict=True)]
    pairs = zip(fields(Config), values, strict=True)
    return Config(**{key.name: readers[key.type](value) for key, value in pairs})
