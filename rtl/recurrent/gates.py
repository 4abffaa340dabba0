"""A head's scalars for one token. Twin of `gates` in golden/recurrent.py.

There is one set for each head, so the lanes of the vector unit are spared a softplus each.
"""

import math

from amaranth import Cat, Module, Mux, Value

from ...spec.state import HALVING, LOG_RATIO
from ..lib.arithmetic import (
    add,
    constant,
    from_magnitude,
    interpolate,
    magnitude,
    multiply,
    sigmoid,
    sign,
    to_magnitude,
)
from ..lib.pipeline import Stage, Timed


def halving(m: Module, x: Timed) -> Timed:
    """2^-|x|, and at least 2^-32."""
    place = to_magnitude(m, x, 21, 16)
    s = Stage.after(m, place)
    size = interpolate(m, HALVING, s.wire("fraction", s[place][:16]))
    return from_magnitude(m, 0, size, s.wire("power", ~s[place][16:]), -16 - 31)


def softplus(m: Module, x: Timed) -> Timed:
    """Its input must hold still."""
    tail = halving(m, multiply(m, x, constant(math.log2(math.e))))
    ratio = from_magnitude(
        m, 0, interpolate(m, LOG_RATIO, to_magnitude(m, tail, 15, 15)), offset=-16
    )
    curved = multiply(m, tail, ratio)
    s = Stage.after(m, curved)
    return add(m, s.wire("straight", Mux(sign(x.value), 0, x.value)), curved)


def gates(
    m: Module, given: list[Value], key_scale: Value, delta: Value, block_ram: bool
) -> list[Timed]:
    """The decay, the gain and the recall, for as long as the step, strength and rate hold still."""
    before, strength, rate = (Timed(x) for x in given)
    step = softplus(m, before)
    decay = halving(m, multiply(m, step, rate.value))
    share, s = sigmoid(m, strength, block_ram=block_ram).value, Stage.after(m, step)
    gain = multiply(m, s.register("share", Mux(delta, share, s[step])), key_scale)
    negated = Mux(delta, Cat(magnitude(key_scale), ~sign(key_scale)), 0)
    return [decay, gain, multiply(m, decay, negated)]
