"""The vector unit: what leaves the matmul engine, and what enters it. Twin of rtl/vector."""

import numpy as np
from numpy.typing import NDArray

from ..spec.isa import Epilogue, Load, Matmul, Quantise
from ..spec.numbers import (
    EXPONENT_BIAS,
    FRACTION_BITS,
    PHASE_BITS,
    ROTATION_BITS,
    SQUARE_STEP,
    Integers,
    Reals,
    float_value,
    hadamard,
    round_float,
)
from .arithmetic import (
    add,
    exponent_of,
    fields,
    inverse_root,
    multiply,
    reciprocal,
    scale,
    sigmoid,
    sine,
    to_fixed,
)

Turns = tuple[Reals, Reals]  # cosines and sines


def load(op: Load, constants: Reals, scratch: Reals) -> Reals:
    """What the destination [tokens, count] is to hold."""
    v = np.broadcast_to(round_float(constants), (len(scratch), op.count))
    if op.multiply:
        v = multiply(v, scratch[:, op.source : op.source + op.count])
    return add(v, scratch[:, op.destination : op.destination + op.count]) if op.accumulate else v


def dequantise(
    op: Matmul, products: Reals, row_scales: Reals, token_scales: Reals, held: Reals
) -> Reals:
    """Products [tokens, rows] as floats. `held` is what the destination holds."""
    v = multiply(multiply(round_float(products), row_scales), token_scales[:, None])
    if op.accumulate:
        v = add(v, held)
    match op.epilogue:
        case Epilogue.NONE:
            return v
        case Epilogue.SIGMOID:
            return multiply(v, sigmoid(v, op.sigmoid))
        case Epilogue.RELU2:
            return multiply(v, np.maximum(v, 0))
        case Epilogue.GATE:
            return multiply(v, held)


def quantise(
    op: Quantise, x: Reals, gains: Reals | None, turns: Turns | None
) -> tuple[NDArray[np.int8], Reals]:
    """Floats [tokens, blocks, size] as int8, and their scales [tokens, blocks].

    RMSNorm's divisor is the same for a whole block, so it goes into the scale alone.
    """
    x, inverse_length = _prepare(op, x, gains, turns)
    peak = np.abs(x).max(axis=-1)
    values = to_fixed(multiply(x, multiply(reciprocal(peak), 127.0)[..., None]), 8)
    return values.astype(np.int8), multiply(multiply(peak, float_value(op.factor)), inverse_length)


def transform(op: Quantise, x: Reals, gains: Reals | None, turns: Turns | None) -> Reals:
    """The floats that `quantise` would round, times `op.factor`."""
    x, inverse_length = _prepare(op, x, gains, turns)
    return multiply(x, multiply(inverse_length, float_value(op.factor))[..., None])


def _prepare(
    op: Quantise, x: Reals, gains: Reals | None, turns: Turns | None
) -> tuple[Reals, Reals]:
    """The blocks after their gains, RoPE and rotation, and the factor that RMSNorm still owes."""
    inverse_length = np.ones(x.shape[:-1])
    if gains is not None:
        inverse_length = inverse_root(add(sum_of_squares(x), float_value(op.epsilon)))
        x = multiply(x, gains)
    if turns is not None:
        x = rope(x, *turns)
    return rotate(x, op.rotation) if op.rotation else x, inverse_length


def sum_of_squares(x: Reals) -> Reals:
    """Sum along the last axis in an integer that shifts down whenever a larger term arrives."""
    exponent, significand = fields(x)
    level, within = np.divmod(exponent, SQUARE_STEP // 2)
    running = np.maximum.accumulate(level, axis=-1)
    terms = significand**2 >> 8 << 2 * within >> np.minimum(SQUARE_STEP * (running - level), 63)
    final = running[..., -1]
    total = np.zeros_like(final)
    for current in range(running.min(), final.max() + 1):
        arrived = np.where(running == current, terms, 0).sum(axis=-1)
        total = np.where(current <= final, (total >> SQUARE_STEP) + arrived, total)
    return scale(total, SQUARE_STEP * final + 8 - 2 * (EXPONENT_BIAS + FRACTION_BITS))


def rope_turns(positions: Integers, frequencies: Integers) -> Turns:
    """Cosines and sines [tokens, 1, pairs]."""
    phase = positions[:, None, None] * frequencies % 2**32 >> 32 - PHASE_BITS
    return sine(phase + (1 << PHASE_BITS - 2)), sine(phase)


def rope(x: Reals, cos: Reals, sin: Reals) -> Reals:
    even, odd = x[..., 0::2], x[..., 1::2]
    turned = np.empty_like(x)
    turned[..., 0::2] = add(multiply(even, cos), multiply(odd, -sin))
    turned[..., 1::2] = add(multiply(odd, cos), multiply(even, sin))
    return turned


def rotate(x: Reals, rotation: int) -> Reals:
    """The unscaled Hadamard transform of each 2^rotation elements, in block floating point."""
    points = x.reshape(-1, 1 << rotation)
    peak = exponent_of(np.abs(points).max(axis=-1, keepdims=True))
    unit = np.ldexp(1.0, peak - (EXPONENT_BIAS + ROTATION_BITS - 1))
    return multiply(np.trunc(points / unit) @ hadamard(rotation), unit).reshape(x.shape)
