"""CONVOLVE. Twin of rtl/recurrent/convolution.py."""

import numpy as np
from numpy.typing import NDArray

from ..spec.config import MAX_TAPS, MAX_TOKENS
from ..spec.numbers import EXPONENT_BIAS, FRACTION_BITS, Reals, value_of, word_of
from ..spec.state import TAP_STEP
from ..support.jit import Address, array_at, inlined, kernel, local
from .arithmetic import exponent_of, scale, significand_of
from .program import Nodes, Op


@kernel
def convolve(
    op: Op, image: Address, memory: Address, nodes: Nodes, span: range, scratch: Reals, own: range
) -> None:
    """Replace the `own` channels of one sequence, whose nodes are the `span`."""
    root, words = nodes[span.start], op.count * op.channel_words
    held = array_at(memory + root.held + op.offset, words, np.uint32)
    saved = array_at(memory + root.next + op.offset, words, np.uint32)
    taps = array_at(image + op.address, op.count * op.taps, np.uint32)
    places, past = local(MAX_TAPS, np.int64), local(MAX_TAPS, np.float64)
    inputs, weights = local(MAX_TAPS, np.float64), local(MAX_TAPS, np.float64)
    _find_past(op, root.replay, places)
    for channel in own:
        x, first = scratch[:, op.destination + channel], channel * op.channel_words
        for age in range(op.history):
            past[age] = value_of(held[first + places[age]]) if root.position else 0.0
        _save(op, nodes, span, x, past, saved[first : first + op.channel_words])
        within = channel & op.width - 1
        for age in range(op.taps):
            weights[age] = value_of(taps[(channel - within) * op.taps + age * op.width + within])
        for node in range(span.stop - 1, span.start - 1, -1):  # children need their parents' inputs
            _trace_back(nodes, node, span.start, x, past, inputs[: op.taps])
            x[node] = dot(inputs[: op.taps], weights)


@inlined
def _find_past(op: Op, replay: int, places: NDArray) -> None:
    """Where in a channel's words the inputs before the root lie, newest first."""
    found = 0
    for node in range(MAX_TOKENS - 1, 0, -1):
        if replay >> node & 1 and found < op.history:
            places[found], found = op.history + node - 1, found + 1
    for age in range(found, op.history):
        places[age] = age - found


@inlined
def _trace_back(nodes: Nodes, node: int, root: int, x: Reals, past: Reals, inputs: Reals) -> None:
    """A node's input, and those of its ancestors."""
    before = -1
    for age in range(len(inputs)):
        inputs[age] = x[node] if before < 0 else past[before]
        before += node == root
        node = node if node == root else nodes[node].parent


@inlined
def _save(op: Op, nodes: Nodes, span: range, x: Reals, past: Reals, saved: NDArray) -> None:
    last = span.start
    for k in range(len(saved)):
        saved[k] = 0
    for node in span:
        if nodes[node].settled:
            last = node
        elif node < op.tokens:
            saved[op.history + node - 1] = word_of(x[node])
    for age in range(op.history):
        behind = age - (last - span.start) - 1
        saved[age] = word_of(x[last - age] if behind < 0 else past[behind])


@inlined
def dot(inputs: Reals, weights: Reals) -> float:
    """Sum the products in an integer that shifts down whenever a larger one arrives."""
    total = running = 0
    for k in range(len(inputs)):
        x, w = inputs[k], weights[k]
        power = exponent_of(x) + exponent_of(w) if x != 0 and w != 0 else 0
        level, within = power // TAP_STEP, power % TAP_STEP
        if level > running:
            total, running = total >> min(TAP_STEP * (level - running), 63), level
        size = significand_of(x) * significand_of(w) >> 8 << within
        total += (-size if (x < 0) != (w < 0) else size) >> min(TAP_STEP * (running - level), 63)
    return scale(total, TAP_STEP * running + 8 - 2 * (EXPONENT_BIAS + FRACTION_BITS))
