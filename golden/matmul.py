"""The matmul engine: exact integer products. Twin of rtl/matmul.

Its kernels take a matrix as `Unpacked` holds it, four rows at a time.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..spec.config import SCALE_GROUP
from ..spec.groups import FACTOR_FRACTION
from ..spec.numbers import Reals
from .jit import array_at, inlined, kernel
from .program import Op
from .simd import LANES, add_products, add_totals, load, no_sums, prefetch, two_bits
from .weights import ROWS

Inputs = NDArray[np.int16]
_AHEAD = 2048  # bytes


@kernel
def multiply(op: Op, first: int, rows: int, inputs: Inputs, products: Reals) -> None:
    """So many rows from `first` times [token, column], into [token, row]."""
    size = op.width if op.planes == 1 else ROWS * op.width
    groups, span = (op.width // SCALE_GROUP, SCALE_GROUP) if op.grouped else (1, op.width)
    products[: len(inputs)] = 0
    for row in range(0, rows, ROWS):
        weights = array_at(op.unpacked + (first + row) // ROWS * size, size, np.int8)
        factors = array_at(op.factors + 2 * (first + row) * groups, ROWS * groups, np.uint16)
        for token in range(0, len(inputs), 2):
            x, out = inputs[token:], products[token:]
            for group in range(groups):
                start, scales = group * span, _factors(factors, group, op.grouped)
                if op.planes == 1:
                    _add_rows(weights, True, x, op.column, start, start + span, scales, out, row)
                else:
                    _add_rows(weights, False, x, op.column, start, start + span, scales, out, row)
    for token in range(len(inputs) if op.grouped else 0):
        for row in range(rows):
            products[token, row] = np.floor(products[token, row] / (1 << FACTOR_FRACTION) + 0.5)


@inlined
def _factors(factors: NDArray[np.uint16], group: int, grouped: int) -> tuple[float, ...]:
    if not grouped:
        return 1.0, 1.0, 1.0, 1.0
    own = factors[ROWS * group :]
    return float(own[0]), float(own[1]), float(own[2]), float(own[3])


@inlined
def _add_rows(
    weights: NDArray[np.int8],
    trits: bool,
    inputs: Inputs,
    offset: int,
    start: int,
    end: int,
    scales: tuple[float, ...],
    out: Reals,
    row: int,
) -> None:
    """Over these columns, for two tokens if there are two. Their sums fill the registers."""
    a = b = no_sums(), no_sums(), no_sums(), no_sums()
    if len(inputs) > 1:
        for column in range(start, end, LANES):
            w = _load_rows(weights, trits, column)
            a = _step(a, w, load(inputs[0], offset + column))
            b = _step(b, w, load(inputs[1], offset + column))
        add_totals(out[1], row, b, scales)
    else:
        for column in range(start, end, LANES):
            a = _step(a, _load_rows(weights, trits, column), load(inputs[0], offset + column))
    add_totals(out[0], row, a, scales)


@inlined
def _load_rows(weights: NDArray[np.int8], trits: bool, column: int) -> Any:
    at = column if trits else ROWS * column
    prefetch(weights, at + _AHEAD)
    w = load(weights, at)
    if trits:
        return two_bits(w, 0), two_bits(w, 1), two_bits(w, 2), two_bits(w, 3)
    return (
        w,
        load(weights, at + LANES),
        load(weights, at + 2 * LANES),
        load(weights, at + 3 * LANES),
    )


@inlined
def _step(sums: Any, w: Any, x: Any) -> Any:
    return (
        add_products(sums[0], w[0], x),
        add_products(sums[1], w[1], x),
        add_products(sums[2], w[2], x),
        add_products(sums[3], w[3], x),
    )
