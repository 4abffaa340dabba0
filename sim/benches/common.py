"""What the benches of the units share."""

import random
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from cocotb.triggers import ClockCycles, FallingEdge
from numpy.typing import NDArray

from ...rtl.lib import records
from ...spec.config import Config, round_up
from ...spec.numbers import Reals, to_words
from ...spec.passes import Node, place_nodes
from .streams import Sink, pack

# Chances that a source idles and that a sink stalls.
TRAFFIC = {"traffic": [(0.0, 0.0), (0.6, 0.0), (0.0, 0.8), (0.4, 0.4)]}
_QUIET_CYCLES = 60


def generator() -> np.random.Generator:
    """Seeded from Python's `random`, which cocotb seeds."""
    return np.random.default_rng(random.getrandbits(32))


def pack_batch(config: Config, nodes: Sequence[Node], stale: Sequence[dict] = ()) -> int:
    """`stale` gives the fields of the places beyond the last node."""
    placed = [
        {name: getattr(node, name) for name in ("token", "root", "forced", "parent", "seed")}
        | {"position": place.position, "slot": place.slot, "path": place.path}
        | {"start": nodes[place.root].position, "cache": nodes[place.root].cache}
        | {"history": nodes[place.root].history}
        | ({"mask": node.mask} if config.logit_processing else {})
        | ({"joined": node.joined} if config.block_attention else {})
        for node, place in zip(nodes, place_nodes(nodes, config.max_context), strict=True)
    ]
    last_turn = (len(nodes) - 1) // config.vector_lanes
    fields = {"count": len(nodes), "last_turn": last_turn, "nodes": [*placed, *stale]}
    return pack(records.batch(config), fields)


def pack_activations(
    config: Config, values: NDArray[np.int8], scales: Reals, width: int = 0
) -> Iterator[int]:
    """Values [tokens, blocks, size] and scales [tokens, blocks], as the vector unit sends them, or
    `width` at a time."""
    width, lanes = width or config.vector_width, config.vector_lanes
    layout, words = records.activations(config, width), to_words(scales) >> 8
    values = np.pad(values, ((0, -len(values) % lanes), (0, 0), (0, 0)))
    items = values.reshape(*values.shape[:2], -1, width)
    for turn, token in enumerate(range(0, len(values), lanes)):
        for block, index in np.ndindex(*items.shape[1:3]):
            item = {
                "values": items[token : token + lanes, block, index].T.ravel().tolist(),
                "scales": words[token : token + lanes, block].tolist(),
                "turn": turn,
                "first": block == index == 0,
                "block_end": index == items.shape[2] - 1,
            }
            yield pack(layout, item)


def in_groups(words: Any, width: int) -> list[int]:
    """32-bit words, so many to an item."""
    groups = np.asarray(words, np.uint32).reshape(-1, width)
    return [int.from_bytes(group.tobytes(), "little") for group in groups]


def block_size(config: Config, size: int) -> int:
    """The nearest that the quantiser can give, within the largest head."""
    step = 2 * config.vector_width
    return size if step == 2 else min(round_up(size, step), config.max_head_size // step * step)


async def drain(dut: Any, sink: Sink) -> list[int]:
    """All that a finished command sent. Nothing more may follow."""
    received = list(sink.received)
    await ClockCycles(dut.clk, _QUIET_CYCLES, FallingEdge)
    assert len(sink.received) == len(received), "output followed the end of the command"
    sink.received.clear()
    return received


def assert_equal(what: object, actual: Any, expected: Any) -> None:
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape, f"{what}: shape {actual.shape}, not {expected.shape}"
    for index in map(tuple, np.argwhere(actual != expected).tolist()):
        raise AssertionError(f"{what} at {index}: RTL {actual[index]}, golden {expected[index]}")
