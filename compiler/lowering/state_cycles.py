"""The cycles of CONVOLVE and RECUR."""

from ...spec import isa
from ...spec.config import Config, ceil_div
from ...spec.state import (
    SCALARS,
    STATE_BITS,
    TILE_WORDS,
    StateLayout,
    channel_group,
    channel_words,
    past_beats,
    state_group,
)
from .attention_cycles import Cost, PortModel
from .workload import Workload

# From a word's reading to its writing, and from a head's gates to its scalars.
_LOOP, _GATES = 52, 56


def convolve(op: isa.Convolve, work: Workload, config: Config, port: PortModel) -> Cost:
    turns, words = ceil_div(work.tokens, config.vector_lanes), channel_words(config)
    traffic = 4 * op.count * (op.taps + 2 * words) / port.byte_rate
    own = max(op.taps * turns / config.vector_width, words // channel_group(config))
    # The reader holds so many channels' words, and asks for a burst when one has gone.
    held = past_beats(config) * config.port_bytes / (4 * words)
    going = max(own, 4 * words / config.engine_rate) * config.burst_beats / past_beats(config)
    channel = max(own, port.latency / held + going)
    each = max(op.count * channel, traffic) + 2 * port.latency + config.tokens + 30
    return Cost(work.sequences * each + port.queueing, work.sequences * traffic)


def recur(op: isa.Recur, work: Workload, config: Config, port: PortModel) -> Cost:
    layout, lanes = (
        StateLayout.of(op.key_size, op.value_size, config),
        max(config.recurrent_lanes, 8),
    )
    replayed, logged = len(work.replayed), 0 if work.prompt else work.nodes - 1
    key, entry = (size // (4 * layout.group) + 1 for size in (layout.rows, layout.entry_bytes))
    node = 2 * key + 2 * SCALARS + max(op.value_size // layout.group, _GATES - key) + 8
    load = replayed * entry + bool(replayed) * (port.latency + config.tokens) + work.nodes * node
    load += config.tokens + 10

    chunks, steps = layout.rows // lanes, replayed + work.nodes
    writing = lanes * STATE_BITS / 8 / min(4 * state_group(config), port.byte_rate / 2)
    full, rest = divmod(op.value_size, TILE_WORDS // chunks)
    tiles = [TILE_WORDS // chunks * chunks] * full + [rest * chunks] * bool(rest)
    walk = sum(max(steps * max(words, _LOOP + chunks) + 3, words * writing) for words in tiles)
    # The last tile's words leave while the nodes after the settled one take their steps.
    first = (steps - logged - 1) * max(tiles[0], _LOOP)
    walk = max(walk + _LOOP + 20, first + _LOOP + sum(tiles) * writing)

    traffic = (2 * layout.log + (replayed + logged) * layout.entry_bytes) / port.byte_rate
    heads = work.sequences * op.heads
    # On its way to a channel, the last burst is queued whole once more.
    ending = port.latency + 2 * work.tokens + 10 + (port.latency + 40) * (config.channels > 1)
    return Cost(heads * max(load + walk, traffic) + ending, heads * traffic)
