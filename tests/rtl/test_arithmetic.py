"""The float operators of the RTL against their golden twins, and those against real numbers."""

import numpy as np
import pytest
from amaranth import Module, Signal, signed
from amaranth.sim import Simulator

from tercet.golden import arithmetic as golden
from tercet.rtl.lib import arithmetic as rtl
from tercet.rtl.lib.pipeline import Timed
from tercet.spec import numbers
from tercet.spec.activations import SIGMOIDS

COUNT = 1500


def floats(rng, spread):
    edges = [0.0, 1.0, -1.0, 0.5, 127.5, -126.5, numbers.FLOAT_MAX, -numbers.FLOAT_MIN, 1.99997]
    values = rng.standard_normal(COUNT) * 2.0 ** rng.integers(-spread, spread + 1, COUNT)
    values[::4] = rng.choice(edges, len(values[::4]))
    return numbers.round_float(rng.permutation(values))


def encode(values):
    return numbers.to_words(values) >> 8 if values.dtype == np.float64 else values


def simulate(build, shapes, operands):
    m = Module()
    inputs = [Signal(shape) for shape in shapes]
    result = build(m, *(Timed(signal) for signal in inputs))
    outputs = []

    async def bench(ctx):
        for cycle in range(COUNT + result.time):
            for signal, values in zip(inputs, operands, strict=True):
                ctx.set(signal, int(values[cycle % COUNT]))
            outputs.append(ctx.get(result.value))
            await ctx.tick()

    simulator = Simulator(m)
    simulator.add_clock(1e-6)
    simulator.add_testbench(bench)
    simulator.run()
    return np.array(outputs[result.time :])


def check(build, model, *operands, shapes=None):
    shapes = shapes or [rtl.FLOAT] * len(operands)
    actual = simulate(build, shapes, [encode(values) for values in operands])
    np.testing.assert_array_equal(actual, encode(model(*operands)))


@pytest.mark.parametrize("spread", [1, 12, 130])
@pytest.mark.parametrize("name", ["multiply", "add"])
def test_binary_operators(name, spread):
    rng = np.random.default_rng(spread)
    a, b = floats(rng, spread), floats(rng, spread)
    b[::7] = numbers.round_float(-a[::7] * (1 + rng.integers(-3, 4, len(a[::7])) * 2.0**-15))
    check(getattr(rtl, name), getattr(golden, name), a, b)


def test_products_that_round_to_two_at_the_ends_of_the_range():
    rng = np.random.default_rng(5)
    a = numbers.round_float(rng.uniform(1, 2, COUNT))
    b = numbers.round_float(2 / a) + rng.integers(-1, 2, COUNT) * 2.0**-15
    powers = rng.choice([-129, -128, -127, -126, 125, 126, 127, 128], COUNT)
    check(
        rtl.multiply, golden.multiply, np.ldexp(a, 1 + powers // 2), np.ldexp(b, (powers - 1) // 2)
    )


@pytest.mark.parametrize("spread", [4, 130])
@pytest.mark.parametrize("name", ["reciprocal", "inverse_root"])
def test_functions(name, spread):
    check(getattr(rtl, name), getattr(golden, name), floats(np.random.default_rng(1), spread))


@pytest.mark.parametrize("spread", [4, 130])
def test_sigmoids(spread):
    rng = np.random.default_rng(1)
    which = rng.integers(len(SIGMOIDS), size=COUNT)
    check(rtl.sigmoid, golden.sigmoid, floats(rng, spread), which, shapes=[rtl.FLOAT, 2])


@pytest.mark.parametrize(("which", "name"), list(enumerate(SIGMOIDS)))
def test_a_sigmoid_is_close_to_the_real_one_on_both_sides(which, name):
    x = numbers.round_float(np.linspace(-30, 30, 5000))
    with np.errstate(over="ignore"):
        np.testing.assert_allclose(golden.sigmoid(x, which), SIGMOIDS[name](x), atol=3.5e-4)


def test_sine():
    phases = np.random.default_rng(2).integers(0, 1 << numbers.PHASE_BITS, COUNT)
    check(rtl.sine, golden.sine, phases, shapes=[numbers.PHASE_BITS])


@pytest.mark.parametrize(("width", "fraction"), [(8, 0), (16, 11), (28, 12)])
def test_to_fixed(width, fraction):
    check(
        lambda m, x: rtl.to_fixed(m, x, width, fraction),
        lambda x: golden.to_fixed(x, width, fraction),
        floats(np.random.default_rng(3), 20),
    )


@pytest.mark.parametrize("width", [9, 24, 45])
def test_from_integer(width):
    rng = np.random.default_rng(width)
    values = rng.integers(-(1 << width - 1), 1 << width - 1, COUNT) >> rng.integers(0, width, COUNT)
    values[:2] = -(1 << width - 1), (1 << width - 1) - 1
    powers = rng.integers(-200, 200, COUNT)
    check(rtl.from_integer, golden.scale, values, powers, shapes=[signed(width), signed(9)])


@pytest.mark.parametrize("power", [-127, -126, 107, 108])
def test_from_magnitude_with_a_fixed_power_at_the_ends_of_the_range(power):
    sizes = np.resize([0, 1, 2, 3, 2**19, 2**20 - 9, 2**20 - 8, 2**20 - 1], COUNT)
    build = lambda m, size: rtl.from_magnitude(m, 0, size, offset=power)  # noqa: E731
    check(build, lambda size: golden.scale(size, power), sizes, shapes=[20])


def test_scale_down():
    rng = np.random.default_rng(4)
    places = rng.integers(0, 300, COUNT)
    model = lambda x, places: golden.scale(x, -places)  # noqa: E731
    check(rtl.scale_down, model, floats(rng, 100), places, shapes=[rtl.FLOAT, 9])


def test_functions_are_close_to_the_real_ones():
    x = numbers.round_float(np.geomspace(1e-6, 1e6, 5000))
    np.testing.assert_allclose(golden.reciprocal(x), 1 / x, rtol=8e-5)
    np.testing.assert_allclose(golden.inverse_root(x), x**-0.5, rtol=8e-5)
    x = numbers.round_float(np.linspace(-30, 30, 5000))
    np.testing.assert_allclose(golden.sigmoid(x, 0), 1 / (1 + np.exp(-x)), atol=2e-4)
    phase = np.arange(1 << numbers.PHASE_BITS)
    np.testing.assert_allclose(
        golden.sine(phase), np.sin(2 * np.pi * phase / len(phase)), atol=1e-4
    )
