"""Attention over the KV cache. Twin of rtl/attention.

Within a segment every sum is an integer sum, aligned to maxima over the visible positions
alone. So neither the slots that a node's ancestors occupy nor the other nodes of the pass can
change its result. Segments then merge in ascending order.

A query that skips pages takes its first segment, and then the others from its own downward, since
those two have the largest scores. It weighs each page against the best score so far.
"""

import numpy as np
from numpy.typing import NDArray

from ..spec.config import PAGE_ROWS, SEGMENT
from ..spec.elementwise import Number, whole
from ..spec.numbers import (
    EXPONENT_BIAS,
    PAGE_FRACTION,
    SCORE_BITS,
    SCORE_FRACTION,
    Reals,
    round_float,
    value_of,
)
from ..support.jit import Address, array_at, inlined, kernel, local
from .arithmetic import (
    add,
    exp2,
    exponent_of,
    multiply,
    reciprocal,
    scale,
    significand_of,
    to_fixed,
)
from .cache import find_rows, head_at, scales_at, seen_rows
from .program import Nodes, Op
from .simd import LANES, ROW_LANES, add_products, add_totals, load, load_wide, no_sums, sum_rows

Whole = NDArray[np.int32]
_UNSEEN = -(1 << 30)


@kernel
def attend(
    op: Op,
    memory: Address,
    nodes: Nodes,
    node: int,
    kv_head: int,
    head: NDArray[np.int8],
    head_scale: float,
    out: Reals,
    pages: NDArray[np.bool_],
) -> None:
    """One query. Its scale includes log2(e) / sqrt(head_size). It marks the `pages` that it reads,
    as far as that array reaches."""
    size, position = op.head_size, nodes[node].position
    query, wide = local(size + LANES, np.int16), local(SEGMENT * size + ROW_LANES, np.int8)
    rows, numerators = local(SEGMENT, np.int32), local(size + ROW_LANES, np.int32)
    products, weights = local(SEGMENT, np.float64), local(SEGMENT, np.int32)
    places = local(SEGMENT, np.int64)
    scale_words = local(2 * SEGMENT, np.uint32)
    for k in range(len(query)):
        query[k] = head[k] if k < size else 0
    # The sums and the softmax's denominator are relative to 2^peak.
    out[:size], denominator, peak = 0, 0.0, _UNSEEN
    first = max(position + 1 - op.window, 0) if op.window else 0
    own, best, scores = position // SEGMENT, _UNSEEN, local(SEGMENT, np.int32)
    needed = local(SEGMENT // PAGE_ROWS, np.int8)
    for turn in range(first // SEGMENT, own + 1):
        segment = own + 1 - turn if op.within and turn else turn
        seen = rows[: seen_rows(nodes, node, segment, first, rows)]
        stored = head_at(op, memory + nodes[node].cache, segment, kv_head)
        pairs = array_at(scales_at(op, stored), 2 * SEGMENT, np.uint32)
        for k in range(len(seen)):
            scale_words[k], scale_words[SEGMENT + k] = pairs[2 * seen[k]], pairs[2 * seen[k] + 1]
        find_rows(op, stored, seen, False, wide, places)
        _dots(query, places[: len(seen)], size, products)
        _score(products[: len(seen)], head_scale, scale_words, scores)
        needed[:] = 1
        if op.within:
            best = max(best, _level(scores[: len(seen)]))
            for k in range(0 if segment == own else len(needed)):
                needed[k] = _level(scores[k * PAGE_ROWS :][:PAGE_ROWS]) >= best - op.within
            for row in seen if len(pages) else seen[:0]:
                if needed[row // PAGE_ROWS]:
                    pages[(segment * SEGMENT + row) // PAGE_ROWS] = True
        part, part_peak, value_peak = _weigh(scores[: len(seen)], scale_words, needed, weights)
        find_rows(op, stored, seen, True, wide, places)
        for element in range(0, size, ROW_LANES):
            sum_rows(places[: len(seen)], weights, element, numerators)

        new_peak, power = max(peak, part_peak), value_peak - EXPONENT_BIAS - 14
        for k in range(size):
            out[k] = add(scale(out[k], peak - new_peak), scale(numerators[k], power - new_peak))
        denominator = add(
            scale(denominator, peak - new_peak), scale(part, part_peak - 15 - new_peak)
        )
        peak = new_peak
    share = reciprocal(denominator)
    for k in range(size):
        out[k] = multiply(out[k], share)


@inlined
def _level(scores: Whole) -> int:
    """The best of them, as pages are chosen by."""
    best = _UNSEEN
    for score in scores:
        best = max(best, score)
    return best >> SCORE_FRACTION - PAGE_FRACTION


@inlined
def _dots(query: NDArray[np.int16], keys: NDArray[np.int64], size: int, out: Reals) -> None:
    """Four at a time, so `out` needs room for a multiple of four."""
    last = len(keys) - 1
    out[: last + 4 & -4] = 0
    for k in range(0, len(keys), 4):
        p, q = array_at(keys[k], size, np.int8), array_at(keys[min(k + 1, last)], size, np.int8)
        r = array_at(keys[min(k + 2, last)], size, np.int8)
        s = array_at(keys[min(k + 3, last)], size, np.int8)
        a = b = c = d = no_sums()
        for n in range(0, size, LANES // 2):
            x = load(query, n)
            a, b = add_products(a, x, load_wide(p, n)), add_products(b, x, load_wide(q, n))
            c, d = add_products(c, x, load_wide(r, n)), add_products(d, x, load_wide(s, n))
        add_totals(out, k, (a, b, c, d), (1.0, 1.0, 1.0, 1.0))


@kernel
def _score(products: Reals, query_scale: float, scales: NDArray[np.uint32], scores: Whole) -> None:
    for k in range(len(products)):
        both = multiply(query_scale, value_of(scales[k]))
        score = multiply(round_float(products[k]), both)
        scores[k] = to_fixed(score, SCORE_BITS, SCORE_FRACTION)


@kernel
def _weigh(
    scores: Whole, scales: NDArray[np.uint32], needed: NDArray[np.int8], weights: Whole
) -> tuple[Number, Number, Number]:
    """From scores to the weights of the values. `scales` has the keys', then the values'.

    Returns the softmax's denominator, the largest whole score, and the weights' exponent.
    """
    count, value_scales = len(scores), scales[SEGMENT:]
    powers, peak, value_peak = local(count, np.int32), np.int32(_UNSEEN), np.int32(_UNSEEN)
    for k in range(count):
        powers[k] = (scores[k] >> SCORE_FRACTION) + exponent_of(value_of(value_scales[k]))
        peak, value_peak = max(peak, whole(scores[k] >> SCORE_FRACTION)), max(value_peak, powers[k])
    for k in range(count):
        weights[k] = exp2(scores[k] & (1 << SCORE_FRACTION) - 1)
    for page in range(len(needed)):
        if not needed[page]:
            weights[page * PAGE_ROWS :][:PAGE_ROWS] = 0
    denominator = np.int32(0)
    for k in range(count):
        denominator = whole(denominator + _align(weights[k], peak - (scores[k] >> SCORE_FRACTION)))
        scaled = weights[k] * significand_of(value_of(value_scales[k])) >> 16
        weights[k] = _align(scaled, value_peak - powers[k])
    return denominator, peak, value_peak


@inlined
def _align(significand: Number, places: Number) -> Number:
    """Round a significand to an exponent that is so much higher."""
    return (np.uint32(significand << 1) >> np.uint32(min(whole(places), np.int32(17)))) + 1 >> 1
