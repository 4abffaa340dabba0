"""RECUR: Gated DeltaNet and Mamba-2. Twin of rtl/recurrent/unit.py; spec/state.py has the format.

A token does S = decay S + key x change to each column, where
change = gain (value + recall key . S). Its result is query . S. Keys and queries are integers, and
the scalars carry their scales.
"""

import math

import numpy as np
from numpy.typing import NDArray

from ..spec.config import MAX_TOKENS
from ..spec.numbers import Reals, round_float, value_of, word_of
from ..spec.state import (
    CHANGE_BITS,
    DECAY_BITS,
    EXPONENT_ROWS,
    HALVING,
    LOG_RATIO,
    PEAK_SHIFT,
    SCALARS,
    STATE_BIAS,
    UPDATE_FRACTION,
)
from ..support.jit import Address, array_at, inlined, kernel, local
from .arithmetic import (
    add,
    exponent_of,
    interpolate,
    multiply,
    power_of_two,
    scale,
    sigmoid,
    table_of,
    to_fixed,
)
from .program import Nodes, Op

Column = NDArray[np.int16]
Codes = NDArray[np.int8]

_HALVING, _LOG_RATIO = table_of(HALVING), table_of(LOG_RATIO)
_LOG2_E = float(round_float(math.log2(math.e)))


@inlined
def halving(x: float) -> float:
    """2^-|x|, and at least 2^-32."""
    place = to_fixed(np.abs(x), 22, 16)
    return scale(interpolate(_HALVING, place & 0xFFFF), -16 - (place >> 16))


@inlined
def softplus(x: float) -> float:
    """As max(x, 0) + ln(1 + e^-|x|), which keeps its precision where it is small."""
    tail = halving(multiply(x, _LOG2_E))
    ratio = scale(interpolate(_LOG_RATIO, to_fixed(tail, 16, 15)), -16)
    return add(np.maximum(x, 0.0), multiply(tail, ratio))


@kernel
def gates(op: Op, given: Reals, key_scale: float, scalars: Reals) -> None:
    """A head's decay, gain and recall, from its step, its strength and its rate."""
    step = softplus(given[0])
    scalars[0] = halving(multiply(step, given[2 * op.pitch]))
    scalars[1] = multiply(sigmoid(given[op.pitch], 0) if op.delta else step, key_scale)
    scalars[2] = multiply(-scalars[0], key_scale) if op.delta else 0.0


@inlined
def _dot(column: Column, codes: Codes, rows: int) -> int:
    total = np.int32(0)
    for k in range(EXPONENT_ROWS, rows):
        total = np.int32(total + np.int32(column[k]) * np.int32(codes[k]))
    for k in range(EXPONENT_ROWS):
        total = np.int32(total + np.int32(column[k] & ~1) * np.int32(codes[k]))
    return int(total)


@kernel
def update(old: Column, key: Codes, value: float, scalars: Reals, new: Column) -> int:
    """One token's step on one column. Returns the new exponent."""
    rows, exponent, largest = len(key), 0, np.int16(0)
    for k in range(EXPONENT_ROWS):
        exponent |= (old[k] & 1) << k
    for k in range(rows):
        largest = max(largest, np.int16(old[k] ^ old[k] >> 15))
    decay, unit = abs(scalars[0]), exponent - STATE_BIAS
    recalled = multiply(scale(_dot(old, key, rows), unit), scalars[2])
    change = multiply(add(value, recalled), scalars[1])

    # A bound on the new column, with a margin for the roundings.
    kept = multiply(scale(((largest >> PEAK_SHIFT) + 1) * 257, unit + PEAK_SHIFT - 8), decay)
    raised = exponent_of(add(kept, multiply(abs(change), 128.0))) + 1
    a = to_fixed(decay * power_of_two(exponent - raised), DECAY_BITS + 1, UPDATE_FRACTION)
    b = to_fixed(change * power_of_two(STATE_BIAS - raised), CHANGE_BITS, UPDATE_FRACTION)
    for k in range(EXPONENT_ROWS):
        even = a * (old[k] & ~1) + b * key[k] + (1 << UPDATE_FRACTION) >> UPDATE_FRACTION + 1
        new[k] = even << 1 | raised >> k & 1
    for k in range(EXPONENT_ROWS, rows):
        new[k] = a * old[k] + b * key[k] + (1 << UPDATE_FRACTION - 1) >> UPDATE_FRACTION
    return raised


@kernel
def recur(
    op: Op,
    memory: Address,
    nodes: Nodes,
    span: range,
    operands: tuple[Codes, Reals, Reals],
    head: int,
    own: range,
) -> None:
    """The `own` columns of one head of one sequence, whose nodes are the `span`.

    `operands` are each node's query and key, their scales, and its scratchpad.
    """
    (heads, scales, scratch), root, size = operands, nodes[span.start], op.state_rows
    held = memory + root.held + op.offset + head * op.stride
    saved = memory + root.next + op.offset + head * op.stride
    scalars = local(SCALARS * len(nodes), np.float64).reshape(len(nodes), SCALARS)
    logged = local(SCALARS, np.float64)
    codes = local(len(nodes) * 2 * size, np.int8).reshape(len(nodes), 2, size)
    # Only a chain can be longer than this, and it needs no more than its last column.
    columns = local(MAX_TOKENS * size, np.int16).reshape(MAX_TOKENS, size)
    values, results = op.source + head * op.value_size, op.destination + head * op.value_size
    last = span.start
    for node in span:
        for side in range(2):
            for k in range(size):
                codes[node, side, k] = heads[node, side * op.key_size + k] if k < op.key_size else 0
        gates(op, scratch[node, op.gates + head :], scales[node, 1], scalars[node])
        if nodes[node].settled:
            last = node
        elif node < op.tokens:
            entry = saved + op.log + (node - 1) * op.entry_bytes
            _log(op, entry, codes[node, 1], scratch[node, values:], scalars[node], own)

    for column in own:
        state, stored = columns[span.start % MAX_TOKENS], 2 * column * size
        before = array_at(held + stored, size, np.int16)
        for k in range(size):
            state[k] = before[k] if root.position else 0
        for node in range(1, op.tokens):
            if root.replay >> node & 1:
                entry = held + op.log + (node - 1) * op.entry_bytes
                words = array_at(entry + size, op.value_size + SCALARS * op.width, np.uint32)
                for k in range(SCALARS):
                    logged[k] = value_of(words[op.value_size + k * op.width])
                key = array_at(entry, size, np.int8)
                update(state, key, value_of(words[column]), logged, state)
        for node in span:
            old = state if node == span.start else columns[nodes[node].parent % MAX_TOKENS]
            new, value = columns[node % MAX_TOKENS], scratch[node, values + column]
            exponent = update(old, codes[node, 1], value, scalars[node], new)
            result = scale(_dot(new, codes[node, 0], size), exponent - STATE_BIAS)
            scratch[node, results + column] = multiply(result, scales[node, 0])
            if node == last:
                after = array_at(saved + stored, size, np.int16)
                for k in range(size):
                    after[k] = new[k]


@inlined
def _log(op: Op, entry: Address, key: Codes, values: Reals, scalars: Reals, own: range) -> None:
    codes = array_at(entry, op.state_rows, np.int8)
    words = array_at(entry + op.state_rows, op.value_size + SCALARS * op.width, np.uint32)
    for k in range(op.state_rows):
        codes[k] = key[k]
    for k in own:
        words[k] = word_of(values[k])
    for k in range(SCALARS * op.width):
        words[op.value_size + k] = 0 if k % op.width else word_of(scalars[k // op.width])
