"""The mixers that carry a state, as instructions. Each leaves its result for `o`."""

import math
from collections.abc import Sequence

import numpy as np

from ...model.architecture import GATE_ROLES, L2_EPSILON
from ...spec import isa
from ...spec.numbers import Floats
from ...spec.state import StateLayout, channel_words, tap_order
from .projection import Projection, grouped_plane
from .steps import Steps

_NORM = "attention_norm"
_TIMES, _SILU = isa.Epilogue.GATE, isa.Epilogue.SIGMOID


def short_convolution(steps: Steps) -> None:
    mixed = steps.take(size := steps.shape.hidden)
    steps.project(_NORM, ["mix_gate"], mixed)
    steps.project(_NORM, ["mix"], mixed, epilogue=_TIMES)
    _convolve(steps, mixed, size)
    steps.project(_NORM, ["g"], mixed, epilogue=_TIMES)
    _finish(steps, mixed, None)


def delta_net(steps: Steps) -> None:
    shape = steps.shape
    mixed = _recur(steps, None, delta=True)
    steps.release(mixed + shape.state_width)
    gains = steps.vector("state_norm")
    steps.quantise(
        "state norm", mixed, shape.value_size, 0, gains, shape.value_heads, in_place=True
    )
    _gate(steps, mixed)
    _finish(steps, mixed, None)


def mamba(steps: Steps) -> None:
    shape = steps.shape
    mixed, groups, gains = (
        steps.take(shape.state_width),
        shape.key_heads,
        steps.vector("state_norm"),
    )
    values, skip = _recur(steps, mixed, delta=False), steps.image.vectors[steps.layer, "skip"]
    steps.load(
        "skip", mixed, skip.repeat(shape.value_size), source=values, multiply=True, accumulate=True
    )
    steps.release(values)
    _gate(steps, mixed)
    if groups > 1:
        steps.quantise(
            "state norm", mixed, shape.state_width // groups, 0, gains, groups, in_place=True
        )
    _finish(steps, mixed, gains if groups == 1 else None)


def _convolve(steps: Steps, channels: int, count: int) -> None:
    offset = steps.take_state(4 * count * channel_words(steps.config))
    weights, taps = steps.image.vectors[steps.layer, "taps"], steps.shape.taps
    address = steps.out.floats(tap_order(weights.reshape(-1, taps), steps.config))
    op = isa.Convolve(destination=channels, address=address, count=count, taps=taps, offset=offset)
    steps.emit("convolution", op)


def _recur(steps: Steps, destination: int | None, delta: bool) -> int:
    """Returns where the values lie. Without a `destination`, the results replace them."""
    shape, vectors = steps.shape, steps.image.vectors
    heads, size, channels = shape.value_heads, shape.key_size, steps.projection("mix").rows
    gates, values = steps.take(3 * heads), steps.take(channels)
    rates: Floats = vectors[steps.layer, "rates"] * np.float32(math.log2(math.e))
    steps.load(
        "gate biases", gates, np.hstack([vectors[steps.layer, "step_bias"], 0 * rates, rates])
    )
    _project(steps, GATE_ROLES[: 1 + delta], gates, values)
    _convolve(steps, values, channels)
    biases = vectors.get((steps.layer, "taps_bias"), np.zeros(channels))
    steps.load("convolution's SiLU", values, biases, accumulate=True, epilogue=_SILU)

    # DeltaNet's query and key have unit length, and its query is then divided by the root of that.
    lengths = np.repeat([1 / size, size**-0.5], size) if delta else None
    group, stride = (
        heads // shape.key_heads,
        StateLayout.of(size, shape.value_size, steps.config).size,
    )
    for index in range(shape.key_heads):
        pair, first = (
            values + shape.state_width + 2 * index * size,
            index * group * shape.value_size,
        )
        steps.quantise("query and key", pair, size, 0, lengths, 2, epsilon=L2_EPSILON)
        op = isa.Recur(
            destination=(values if destination is None else destination) + first,
            source=values + first,
            gates=gates + index * group,
            pitch=heads,
            heads=group,
            key_size=size,
            value_size=shape.value_size,
            delta=delta,
            offset=steps.take_state(group * stride),
            stride=stride,
        )
        steps.emit("recurrence", op)
    return values


def _project(steps: Steps, roles: Sequence[str], gates: int, values: int) -> None:
    """Add the gates' products to their biases, and put those of `mix` at the scratchpad's top."""
    mix, *parts = (steps.image.matrices[steps.layer, role] for role in ("mix", *roles))
    if not parts[0].signed:
        steps.project(_NORM, roles, gates, accumulate=True)
        steps.project(_NORM, ["mix"], values)
        return
    # A few rows would wait for their tables, so each plane of theirs goes along with `mix`.
    planes, rows = parts[0].planes, sum(x.rows for x in parts)
    stack = [mix, *(grouped_plane(x, plane) for plane in range(planes) for x in parts)]
    steps.multiply(_NORM, "mix", Projection(stack, steps.config, steps.shape.hadamard), values)
    products = steps.take(planes * rows)
    for plane in range(planes):
        place, source = np.full(rows, 3.0 ** (planes - 1 - plane)), products + plane * rows
        steps.load("gates", gates, place, source=source, multiply=True, accumulate=True)
    steps.release(products)


def _gate(steps: Steps, mixed: int) -> None:
    gates = steps.take(width := steps.shape.state_width)
    steps.project(_NORM, ["g"], gates, epilogue=_SILU)
    steps.combine("gating", mixed, gates, width, epilogue=_TIMES)


def _finish(steps: Steps, mixed: int, gains: Floats | None) -> None:
    o = steps.projection("o")
    steps.input("o input", mixed, o.columns, o.form, gains)
    steps.add_to_residual("o", o, "attention_post_norm")
