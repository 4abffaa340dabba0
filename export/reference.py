"""The instructions and registers in Markdown, from the definitions that build the hardware."""

import inspect
from collections.abc import Iterable

from ..spec import isa
from ..spec import registers as at
from ..spec.channels import channel_size, stripe_bytes
from ..spec.config import Config
from ..spec.passes import MAX_STOP_IDS, Node, Status
from ..spec.record import Record
from ..spec.sampling import (
    CANDIDATES,
    MAX_LEVELS,
    PROPOSED_SEQUENCES,
    Distribution,
    Offset,
    Proposal,
    Sampler,
    Summary,
    Verification,
)
from ..spec.state import StateBuffers

REGISTER_RECORDS = (
    *(at.Launch, Verification, Node, Sampler, Distribution, Offset, StateBuffers),
    *(at.Outcome, Summary, Proposal),
)
CAUSES = {
    Status.OK: "Every instruction ran",
    Status.ILLEGAL_INSTRUCTION: "An unknown opcode, or fields that overrun the on-chip buffers",
    Status.ADDRESS_OUT_OF_RANGE: "A burst outside `writable` and `limit`; it never reaches the bus",
    Status.BUS_ERROR: "An AXI error response",
    Status.MALFORMED_TREE: "No root, a parent out of order, too many nodes, a slot past the "
    "context, or a branch across a segment boundary",
    Status.ABORTED: "ABORT was written",
    Status.RESET: "`rst` was raised during the pass. Reset the memory's port with it, unless "
    "the core is `tercet_core_zynq`",
}


def table(heading: str, rows: list[tuple]) -> str:
    lines = [heading.split(", "), ["---"] * len(rows[0]), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def fields(kind: type[Record]) -> str:
    rows = [
        (f"`{x.name}`", x.offset // 32, f"{x.offset % 32 + x.width - 1}:{x.offset % 32}", x.doc)
        for x in kind.layout()
    ]
    return table("Field, Word, Bits, Meaning", rows)


def instructions_of(unit: str) -> list[type[isa.Instruction]]:
    every = isa.INSTRUCTIONS.values()
    others = isa.CacheAccess, isa.Convolve, isa.Recur, isa.Route, isa.Expert
    return {
        "matmul": [isa.Matmul],
        "vector": [kind for kind in every if not issubclass(kind, others)],
        "convolution": [isa.Convolve],
        "recurrent": [isa.Recur],
        "router": [isa.Route, isa.Expert],
        "attention": [kind for kind in every if issubclass(kind, isa.CacheAccess)],
    }.get(unit, [])


def instruction_sections(
    kinds: Iterable[type[isa.Instruction]] = isa.INSTRUCTIONS.values(),
) -> list[str]:
    parts = [
        str(inspect.getdoc(isa)),
        f"An instruction is {isa.INSTRUCTION_BYTES} bytes, in little-endian words. Its opcode is "
        f"the low {isa.OPCODE_BITS} bits of word 0, and unused bits are zero.",
    ]
    for kind in kinds:
        parts += [
            f"## {kind.OPCODE.name}",
            f"Opcode {kind.OPCODE:d}. {inspect.getdoc(kind)}",
            fields(kind),
        ]
    return parts


def channel_sections(config: Config) -> list[str]:
    if config.channels == 1:
        return []
    parts, burst = config.engine_channels, config.burst_beats * config.slice_bytes
    return [
        "## Channels",
        f"Each of the {config.channels} masters needs {channel_size(config):,} bytes of its own, "
        "and counts its addresses from 0: add the channel's base outside the core. Bursts have at "
        f"most {burst // config.axi_bytes} beats, and RREADY and BREADY are always high. Hold "
        "`rst` for at least 4 cycles.",
        f"A host must spread its data likewise. Stripes of {stripe_bytes(config):,} bytes go to "
        f"the {config.engines} engines in turn. Of every {config.port_bytes} bytes of engine e's "
        f"stripes, channel {parts} e + k holds the {config.slice_bytes} from byte "
        f"{config.slice_bytes} k on.",
    ]


def register_sections() -> list[str]:
    blocks = [
        (
            at.IDENTITY,
            "read",
            "`TRCT`, the interface version, then a word for each configuration key. The upper "
            "halves of the first of those hold `memory_bytes` >> 32, and then the keys that have "
            "no word, each XOR its default",
        ),
        (
            at.WINDOW,
            "read, write",
            f"The window: added to every address on the bus, in pages of {1 << at.WINDOW_SHIFT:,} "
            "bytes. It has as many bits as the bus needs, starts at 0, and keeps its value through "
            "a reset and a pass. A core of several channels has none",
        ),
        (at.OUTCOME, "read", "Outcome"),
        (at.COUNTERS, "read", "Counters"),
        (at.CONTROL, "write", ", ".join(f"{x.name} = {x:d}" for x in at.Control)),
        (at.REQUEST, "write", "Launch"),
        (at.REQUEST + 4 * at.VERIFICATION_WORD, "write", "Verification"),
        (at.REQUEST + 4 * at.STOPS_WORD, "write", f"{MAX_STOP_IDS} stop ids; bit 18 means valid"),
        (
            at.REQUEST + 4 * at.NODES_WORD,
            "write",
            "`tokens` times a Node and its Sampler, and then as many Distributions",
        ),
        (
            at.STATES,
            "write",
            "With `max_taps` or `recurrent_lanes`: StateBuffers for each sequence",
        ),
        (
            at.CHANNELS,
            "read",
            "With several channels, a word for each: the cycles of the last pass in which it owed "
            "a read",
        ),
        (
            at.PROPOSALS,
            "read",
            f"Every {at.REPORT_STRIDE:#x} bytes, for the last accepted node of each of the first "
            f"{PROPOSED_SEQUENCES} sequences: {MAX_LEVELS} levels of {CANDIDATES} Proposals",
        ),
        (
            at.REPORTS,
            "read",
            f"A report every {at.REPORT_STRIDE:#x} bytes, one a node: Summary, Distribution, then "
            f"{CANDIDATES} pairs of a token and its float32 logit",
        ),
    ]
    parts = [
        "## Registers",
        "Registers are whole 32-bit words, and write strobes are ignored. Write the request, write "
        "START, wait for `irq`, then read the outcome. The request ignores writes during a pass.",
        table("Offset, Access, Contents", [(f"{x:#05x}", *rest) for x, *rest in blocks]),
    ]
    for kind in REGISTER_RECORDS:
        parts += [f"### {kind.__name__}", fields(kind)]
    counters = [
        (f"{at.COUNTERS + 4 * index:#05x}", f"`{name}`", meaning)
        for index, (name, meaning) in enumerate(at.COUNTER_NAMES.items())
    ]
    parts += [
        "### Status",
        "However a pass ends, bursts under way finish, `irq` rises, and the next pass starts "
        "clean. Reads run ahead, so an address or bus error may stop the pass before the "
        "instruction that caused it.",
        table("Value, Name, Cause", [(f"{x:d}", x.name, CAUSES[x]) for x in Status]),
        "### Counters",
        table("Offset, Name, Counts", counters),
    ]
    return parts


def markdown(*parts: str) -> str:
    return "\n\n".join(parts) + "\n"
