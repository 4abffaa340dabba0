"""The matmul engine: exact integer products. Twin of rtl/matmul.

Its kernels take a matrix as `Unpacked` holds it. Each weight has a bias there, which makes it
unsigned. So a run of sums starts from the opposite of what that adds, and may wrap on its way.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..spec.numbers import Reals
from ..spec.weights import FACTOR_FRACTION
from ..support.jit import array_at, inlined, kernel
from .program import Op
from .simd import (
    LANES,
    add_pairs,
    add_quads,
    add_totals,
    halves,
    has_quads,
    load,
    no_quads,
    no_sums,
    prefetch,
    two_bits,
    widen,
)
from .weights import BIAS, BYTE_RUN, ROWS, TRIT_RUN

Inputs = NDArray[np.int8]
Starts = NDArray[np.int16]
_AHEAD = 2048  # bytes


@kernel
def find_starts(op: Op, inputs: Inputs, starts: Starts) -> None:
    """Where each token's runs start: [token, lane of a run], the bytes' and then the trits'."""
    for token in range(len(inputs)):
        x, out = inputs[token, op.column :], starts[token]
        out[:] = 0
        for column in range(0, op.byte_width, LANES):
            _take_bias(x[column:], BIAS, out[column // BYTE_RUN * (LANES // 2) :])
        out = out[op.byte_width // BYTE_RUN * (LANES // 2) :]
        for column in range(0, op.trit_width, LANES):
            _take_bias(x[column:], 1, out[column // TRIT_RUN * (LANES // 2) :])


@inlined
def _take_bias(x: Inputs, bias: int, out: Starts) -> None:
    for k in range(LANES // 2):
        out[k] -= bias * (x[2 * k] + x[2 * k + 1])


@kernel
def multiply(
    op: Op, first: int, rows: int, inputs: Inputs, starts: Starts, products: Reals
) -> None:
    """So many rows from `first` times [token, column], into [token, row]."""
    size, groups = ROWS * op.byte_width + op.trit_width, op.trit_width // TRIT_RUN
    high = 3.0 if op.trit_width else 1.0
    products[: len(inputs)] = 0
    in_fours = len(inputs) // 4 * 4 if has_quads() and op.byte_width else 0
    for token in range(in_fours):
        products[token] = -BIAS * high * inputs[token, op.column :][: op.byte_width].sum()
    for row in range(0, rows, ROWS):
        weights = array_at(op.unpacked + (first + row) // ROWS * size, size, np.uint8)
        trits = weights[ROWS * op.byte_width :]
        factors = array_at(op.factors + 2 * (first + row) * groups, ROWS * groups, np.uint16)
        for token in range(0, in_fours, 4):
            _add_for_four(weights, op, inputs[token:], high, products[token:], row)
        for token in range(0 if op.trit_width else in_fours, len(inputs), 2):
            x, own, out = inputs[token:], starts[token:], products[token:]
            if op.byte_width and token >= in_fours:
                scales = high, high, high, high
                _add_rows(weights, False, op, x, own, 0, op.byte_width, scales, out, row)
            span = TRIT_RUN if op.grouped else max(op.trit_width, 1)
            for start in range(0, op.trit_width, span):
                scales = _factors(factors[start // TRIT_RUN * ROWS :], op.grouped)
                _add_rows(trits, True, op, x, own, start, start + span, scales, out, row)
    for token in range(len(inputs) if op.grouped else 0):
        for row in range(rows):
            products[token, row] = np.floor(products[token, row] / (1 << FACTOR_FRACTION) + 0.5)


@inlined
def _factors(own: NDArray[np.uint16], grouped: int) -> tuple[float, ...]:
    if not grouped:
        return 1.0, 1.0, 1.0, 1.0
    return float(own[0]), float(own[1]), float(own[2]), float(own[3])


@inlined
def _add_rows(
    weights: NDArray[np.uint8],
    trits: bool,
    op: Op,
    inputs: Inputs,
    starts: Starts,
    start: int,
    end: int,
    scales: tuple[float, ...],
    out: Reals,
    row: int,
) -> None:
    """Over these columns, for two tokens if there are two. Their sums fill the registers."""
    run, offset = TRIT_RUN if trits else BYTE_RUN, op.column
    at = (op.byte_width // BYTE_RUN * trits + start // run) * (LANES // 2)
    a = b = no_sums(), no_sums(), no_sums(), no_sums()
    if len(inputs) > 1:
        for first in range(start, end, run):
            p, q, at = _four(load(starts[0], at)), _four(load(starts[1], at)), at + LANES // 2
            for step in range(run // LANES):
                column = first + step * LANES
                w = _load_rows(weights, trits, column)
                p = _step(p, w, load(inputs[0], offset + column))
                q = _step(q, w, load(inputs[1], offset + column))
            a, b = _widen(a, p), _widen(b, q)
        add_totals(out[1], row, b, scales)
    else:
        for first in range(start, end, run):
            p, at = _four(load(starts[0], at)), at + LANES // 2
            for step in range(run // LANES):
                column = first + step * LANES
                p = _step(p, _load_rows(weights, trits, column), load(inputs[0], offset + column))
            a = _widen(a, p)
    add_totals(out[0], row, a, scales)


@inlined
def _add_for_four(
    weights: NDArray[np.uint8], op: Op, inputs: Inputs, scale: float, out: Reals, row: int
) -> None:
    """The bytes, for four tokens. The bias stays in."""
    a = b = c = d = no_quads(), no_quads()
    for column in range(0, op.byte_width, LANES):
        at, start = ROWS * column, op.column + column
        prefetch(weights, at + _AHEAD)
        prefetch(weights, at + _AHEAD + 2 * LANES)
        a, b = _quads(a, weights, at, inputs[0], start), _quads(b, weights, at, inputs[1], start)
        c, d = _quads(c, weights, at, inputs[2], start), _quads(d, weights, at, inputs[3], start)
    scales = scale, scale, scale, scale
    add_totals(out[0], row, halves(a[0]) + halves(a[1]), scales)
    add_totals(out[1], row, halves(b[0]) + halves(b[1]), scales)
    add_totals(out[2], row, halves(c[0]) + halves(c[1]), scales)
    add_totals(out[3], row, halves(d[0]) + halves(d[1]), scales)


@inlined
def _quads(sums: Any, weights: NDArray[np.uint8], at: int, x: Inputs, start: int) -> Any:
    return (
        add_quads(sums[0], weights, at, x, start),
        add_quads(sums[1], weights, at + 2 * LANES, x, start),
    )


@inlined
def _load_rows(weights: NDArray[np.uint8], trits: bool, column: int) -> Any:
    at = column if trits else ROWS * column
    prefetch(weights, at + _AHEAD)
    w = load(weights, at)
    if trits:
        return two_bits(w, 0), two_bits(w, 1), two_bits(w, 2), two_bits(w, 3)
    prefetch(weights, at + _AHEAD + 2 * LANES)
    return (
        w,
        load(weights, at + LANES),
        load(weights, at + 2 * LANES),
        load(weights, at + 3 * LANES),
    )


@inlined
def _four(x: Any) -> Any:
    return x, x, x, x


@inlined
def _step(p: Any, w: Any, x: Any) -> Any:
    return (
        add_pairs(p[0], w[0], x),
        add_pairs(p[1], w[1], x),
        add_pairs(p[2], w[2], x),
        add_pairs(p[3], w[3], x),
    )


@inlined
def _widen(a: Any, p: Any) -> Any:
    return widen(a[0], p[0]), widen(a[1], p[1]), widen(a[2], p[2]), widen(a[3], p[3])
