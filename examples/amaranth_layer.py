"""The matmul engine inside your own Amaranth design: a layer with its weights in a ROM."""

import numpy as np
from amaranth import Module, Mux, Signal, signed
from amaranth.lib import stream, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out
from amaranth.sim import Simulator

from tercet.golden import multiply, pack_weights
from tercet.host import load_config
from tercet.rtl import MatmulEngine


class Layer(wiring.Component):
    """relu(weights @ x). `i` takes x an element at a time, and `o` then gives a row at a time."""

    i: In(stream.Signature(signed(8)))
    o: Out(stream.Signature(32))

    def __init__(self, weights, config):
        self.config, self.columns = config, weights.shape[1]
        self.packed = pack_weights(weights, config)
        super().__init__()

    def elaborate(self, platform):
        m = Module()
        m.submodules.engine = engine = MatmulEngine(self.config)
        command, beats = self.packed

        # Load a vector, then hold a command until the engine says that it has ended.
        column, element = Signal(range(self.columns)), engine.activations.payload
        m.d.comb += [
            element.values[0].eq(self.i.payload),
            element.first.eq(column == 0),
            element.block_end.eq(column == self.columns - 1),
            engine.activations.valid.eq(self.i.valid & ~engine.command.valid),
            self.i.ready.eq(engine.activations.ready & ~engine.command.valid),
            *(engine.command.payload[field].eq(value) for field, value in command.items()),
        ]
        with m.If(self.i.valid & self.i.ready):
            m.d.sync += column.eq(Mux(element.block_end, 0, column + 1))
            m.d.sync += engine.command.valid.eq(element.block_end)
        with m.Elif(engine.command.ready):
            m.d.sync += engine.command.valid.eq(0)

        # A command takes every beat once, so the ROM goes round and round.
        width = len(engine.weights.payload)
        m.submodules.rom = rom = Memory(shape=width, depth=len(beats), init=beats)
        port = rom.read_port(domain="comb")
        m.d.comb += [engine.weights.payload.eq(port.data), engine.weights.valid.eq(1)]
        with m.If(engine.weights.ready):
            m.d.sync += port.addr.eq(Mux(port.addr == len(beats) - 1, 0, port.addr + 1))

        product = engine.products.payload[0]
        m.d.comb += [
            self.o.payload.eq(Mux(product > 0, product, 0)),
            self.o.valid.eq(engine.products.valid),
            engine.products.ready.eq(self.o.ready),
        ]
        return m


def simulate(layer, vectors, rows):
    results = []

    async def send(ctx):
        ctx.set(layer.i.valid, 1)
        for value in vectors.ravel().tolist():
            ctx.set(layer.i.payload, value)
            await ctx.tick().until(layer.i.ready)
        ctx.set(layer.i.valid, 0)

    async def receive(ctx):
        ctx.set(layer.o.ready, 1)
        while len(results) < len(vectors) * rows:
            results.extend(await ctx.tick().sample(layer.o.payload).until(layer.o.valid))

    simulator = Simulator(layer)
    simulator.add_clock(1e-8)
    simulator.add_testbench(send)
    simulator.add_testbench(receive)
    simulator.run()
    return np.reshape(results, (-1, rows))


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    weights, vectors = rng.integers(-1, 2, (6, 32)), rng.integers(-128, 128, (2, 32))
    results = simulate(Layer(weights, load_config("tiny", {"tokens": 1})), vectors, len(weights))
    print(results)
    np.testing.assert_array_equal(results, np.maximum(multiply(weights, vectors), 0))
    print("The layer equals golden")
