"""Which memory an instruction reads and writes."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ..spec import isa
from ..spec.config import FAR_START, SEGMENT, Config
from ..spec.layout import SCALE_PAIR_BYTES, HeadLayout
from ..spec.numbers import Integers
from ..spec.state import StateLayout, channel_words
from ..spec.weights import weights_span
from .cache import row_bytes
from .program import Nodes


class Accesses(NamedTuple):
    read: list[range]
    written: list[Integers]  # the addresses of words


def constants_of(op: isa.Instruction, base: int, config: Config) -> list[range]:
    """What it reads whatever the nodes are."""
    match op:
        case isa.Load() | isa.Frequencies():
            spans = [(op.address, 4 * op.count)]
        case isa.Convolve():
            spans = [(op.address, 4 * op.count * op.taps)]
        case isa.Quantise(has_gains=True):
            spans = [(op.gains, 4 * op.blocks * op.size)]
        case isa.Matmul():
            weights = weights_span(op, 0, config)
            spans = [(weights.start, len(weights)), (op.scales, 4 * op.rows)]
        case _:
            spans = []
    return [range(base + address, base + address + size) for address, size in spans]


def within_limit(spans: Iterable[range], config: Config) -> list[range]:
    """Those that a pass's limit applies to: all but the far weights that memory holds."""
    return [x for x in spans if not FAR_START <= x.start <= x.stop <= config.memory_bytes]


def accesses_of(op: isa.Instruction, base: int, nodes: Nodes, config: Config) -> Accesses:
    read, written = constants_of(op, base, config), []
    if isinstance(op, isa.Embed):
        starts = base + op.address + op.row_bytes * nodes["chosen" if op.chosen else "token"]
        read = [range(start, start + op.row_bytes) for start in starts.tolist()]
    elif isinstance(op, isa.Attend):
        size, starts = op.kv_heads * HeadLayout.of(op, config).size, {}
        for cache, position in nodes[["cache", "position"]].tolist():
            first = max(position + 1 - op.window, 0) if op.window else 0
            for segment in range(first // SEGMENT, position // SEGMENT + 1):
                starts[cache + op.offset + segment * op.stride] = None
        read = [range(start, start + size) for start in starts]
    elif isinstance(op, isa.Convolve | isa.Recur):
        for root in np.unique(nodes["root"]).tolist():
            guesses = np.flatnonzero((nodes["root"] == root) & (nodes["settled"] == 0))
            replayed = [node for node in range(config.tokens) if nodes["replay"][root] >> node & 1]
            held, saved = (int(nodes[name][root]) for name in ("held", "next"))
            read += _state_spans(op, held, replayed, config)
            spans = _state_spans(op, saved, guesses[guesses < config.tokens].tolist(), config)
            written += [np.arange(span.start, span.stop, 4) for span in spans]
    elif isinstance(op, isa.Store):
        written = [_row_words(op, x["cache"], x["slot"], op.values, config) for x in nodes]
    elif isinstance(op, isa.Commit):
        for node in nodes[(nodes["accepted"] != 0) & (nodes["slot"] != nodes["position"])]:
            for values in (False, True):
                source = _row_words(op, node["cache"], node["slot"], values, config)
                read.append(range(source.min(), source.max() + 4))
                written.append(_row_words(op, node["cache"], node["position"], values, config))
    return Accesses(read, written)


def state_end(op: isa.Convolve | isa.Recur, config: Config) -> int:
    """How far into a sequence's state it can reach."""
    return max(x.stop for x in _state_spans(op, 0, range(1, config.tokens), config))


def _state_spans(
    op: isa.Convolve | isa.Recur, buffer: int, logged: Sequence[int], config: Config
) -> list[range]:
    """Its share of a buffer, with the log's entries of these nodes."""
    start = buffer + op.offset
    if isinstance(op, isa.Convolve):
        return [range(start, start + 4 * op.count * channel_words(config))]
    layout = StateLayout.of(op.key_size, op.value_size, config)
    entries = [
        (layout.log + (node - 1) * layout.entry_bytes, layout.entry_bytes) for node in logged
    ]
    heads = (start + head * op.stride for head in range(op.heads))
    return [range(x + at, x + at + size) for x in heads for at, size in [(0, layout.log), *entries]]


def _row_words(
    op: isa.CacheAccess, cache: int, slot: int, values: bool, config: Config
) -> Integers:
    """For each KV head, the words of a row and then its scale."""
    layout, (segment, row) = HeadLayout.of(op, config), divmod(slot, SEGMENT)
    first = layout.values + row * layout.value_pitch if values else row * layout.key_pitch
    length = row_bytes(op.head_size, op.narrow_values if values else op.narrow_keys)
    words = [*range(first, first + length, 4), layout.scales + row * SCALE_PAIR_BYTES + 4 * values]
    heads = cache + op.offset + segment * op.stride + layout.size * np.arange(op.kv_heads)
    return (heads[:, None] + words).ravel()
