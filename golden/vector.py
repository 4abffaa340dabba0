"""The vector unit: what leaves the matmul engine, and what enters it. Twin of rtl/vector.

Each kernel works on one token.
"""

import numpy as np
from numpy.typing import NDArray

from ..spec.config import SCALE_GROUP
from ..spec.elementwise import bits_of, from_bits, whole
from ..spec.isa import EMBEDDED_WORDS, Epilogue
from ..spec.numbers import (
    EXPONENT_BIAS,
    FRACTION_BITS,
    PHASE_BITS,
    ROTATION_BITS,
    SQUARE_STEP,
    Reals,
    round_float,
    value_of,
)
from ..support.jit import inlined, kernel, local
from .arithmetic import (
    add,
    exponent_of,
    inverse_root,
    multiply,
    power_of_two,
    reciprocal,
    scale,
    sigmoid,
    significand_of,
    sine,
    to_fixed,
)
from .program import Op

Words = NDArray[np.uint32]


@kernel
def embed(row: NDArray[np.uint16], out: Reals) -> None:
    for k in range(len(row)):
        out[k] = round_float(value_of(np.int64(row[k]) << 16))


@kernel
def embed_trits(row: Words, out: Reals) -> None:
    for k in range(len(row) // EMBEDDED_WORDS * SCALE_GROUP):
        group = row[k // SCALE_GROUP * EMBEDDED_WORDS :]
        code = group[1 + k % SCALE_GROUP // 16] >> 2 * (k % 16)
        out[k] = round_float(value_of(group[0]) * (code & 1) * (1 - (code & 2)))


@kernel
def load(op: Op, constants: Words, scratch: Reals) -> None:
    v, source = local(op.count, np.float64), scratch[op.source :]
    for k in range(op.count):
        v[k] = round_float(value_of(constants[k]))
        if op.multiply:
            v[k] = multiply(v[k], source[0 if op.scalar else k])
    _finish(op, op.epilogue, v, scratch[op.destination :][: op.count])


@kernel
def dequantise(
    op: Op, epilogue: int, v: Reals, row_scales: Reals, token_scale: float, held: Reals
) -> None:
    """From the products in v to the destination, which `held` is. A loop a step is fastest."""
    for k in range(len(held)):
        v[k] = multiply(multiply(round_float(v[k]), row_scales[k]), token_scale)
    _finish(op, epilogue, v, held)


@inlined
def _finish(op: Op, epilogue: int, v: Reals, held: Reals) -> None:
    rows, which = range(len(held)), op.sigmoid
    if op.accumulate:
        for k in rows:
            v[k] = add(v[k], held[k])
    if epilogue == Epilogue.SIGMOID:
        for k in rows:
            held[k] = sigmoid(v[k], which)
    elif epilogue == Epilogue.RELU2:
        for k in rows:
            held[k] = max(v[k], 0.0)
    if epilogue == Epilogue.NONE:
        for k in rows:
            held[k] = 1.0 if op.bare else v[k]
    elif not op.bare:
        for k in rows:
            held[k] = multiply(v[k], held[k])


@kernel
def quantise(
    op: Op, block: Reals, gains: Words, turns: Reals, factor: float, out: NDArray[np.int8]
) -> float:
    """One block as int8. Returns its scale.

    RMSNorm's divisor is the same for a whole block, so it goes into the scale alone.
    """
    x = local(len(block), np.float64)
    inverse_length = _prepare(op, block, gains, turns, x)
    peak = _peak(x)
    stretch = multiply(reciprocal(peak), 127.0)
    for k in range(len(x)):
        out[k] = to_fixed(multiply(x[k], stretch), 8, 0)
    return multiply(multiply(peak, factor), inverse_length)


@kernel
def transform(op: Op, block: Reals, gains: Words, turns: Reals) -> None:
    """Replace a block with the floats that `quantise` would round, times `op.factor`."""
    x = local(len(block), np.float64)
    factor = multiply(_prepare(op, block, gains, turns, x), value_of(op.factor << 8))
    for k in range(len(x)):
        block[k] = multiply(x[k], factor)


@kernel
def _prepare(op: Op, block: Reals, gains: Words, turns: Reals, x: Reals) -> float:
    """Put the block in x after its gains, RoPE and rotation. Returns what RMSNorm still owes."""
    inverse_length = 1.0
    if op.norm:
        inverse_length = inverse_root(add(sum_of_squares(block), value_of(op.epsilon << 8)))
    if op.gained:
        for k in range(len(x)):
            x[k] = multiply(block[k], value_of(gains[k]))
    else:
        for k in range(len(x)):
            x[k] = block[k]
    if op.rope:
        for k in range(len(x) >> 1):
            even, odd, cos, sin = x[2 * k], x[2 * k + 1], turns[2 * k], turns[2 * k + 1]
            x[2 * k] = add(multiply(even, cos), multiply(odd, -sin))
            x[2 * k + 1] = add(multiply(odd, cos), multiply(even, sin))
    if op.rotation:
        rotate(x, op.rotation)
    return inverse_length


@inlined
def _peak(x: Reals) -> float:
    """Sizes are ordered as their bits are, and integers are quicker to compare."""
    peak = 0
    for k in range(len(x)):
        peak = max(peak, bits_of(abs(x[k])))
    return from_bits(peak)


@kernel
def sum_of_squares(x: Reals) -> float:
    """Sum in an integer that shifts down whenever a larger term arrives."""
    total = running = 0
    for k in range(len(x)):
        exponent = exponent_of(x[k])
        level, within = exponent // (SQUARE_STEP // 2), exponent % (SQUARE_STEP // 2)
        if level > running:
            total, running = total >> min(SQUARE_STEP * (level - running), 63), level
        square = significand_of(x[k]) * significand_of(x[k]) >> 8 << 2 * within
        total += square >> min(SQUARE_STEP * (running - level), 63)
    return scale(total, SQUARE_STEP * running + 8 - 2 * (EXPONENT_BIAS + FRACTION_BITS))


@kernel
def rope_turns(position: int, frequencies: Words, turns: Reals) -> None:
    """A cosine and a sine for each pair."""
    for k in range(len(frequencies)):
        phase = (position * frequencies[k] & 0xFFFF_FFFF) >> 32 - PHASE_BITS
        turns[2 * k], turns[2 * k + 1] = sine(phase + (1 << PHASE_BITS - 2)), sine(phase)


@kernel
def rotate(x: Reals, rotation: int) -> None:
    """The unscaled Hadamard transform of each 2^rotation elements, in block floating point."""
    points, count, half = 1 << rotation, len(x) >> rotation, len(x) >> 1
    units, now, then = local(count, np.float64), local(len(x), np.int32), local(len(x), np.int32)
    for index in range(count):
        own, fixed = x[index * points :][:points], now[index * points :]
        power = exponent_of(_peak(own)) - (EXPONENT_BIAS + ROTATION_BITS - 1)
        units[index], steps = power_of_two(power), power_of_two(-power)
        for k in range(points):
            fixed[k] = whole(own[k] * steps)
    # Every stage pairs neighbours, so the results end up in [point, transform] order.
    for _ in range(rotation):
        differences = then[half:]
        for k in range(half):
            even, odd = now[2 * k], now[2 * k + 1]
            then[k], differences[k] = even + odd, even - odd
        now, then = then, now
    for index in range(count):
        own, unit = x[index * points :], units[index]
        for k in range(points):
            own[k] = now[np.uint64(k * count + index)]
        for k in range(points):
            own[k] = multiply(own[k], unit)
