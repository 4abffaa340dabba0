"""Several engines that take a matrix's rows in turn, and share the filling of their tables."""

from typing import Any

from amaranth import Cat, Module, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ...spec.config import Config
from ...spec.isa import Matmul
from ..lib import records
from ..lib.buffers import Queue, count, fired
from ..lib.pipeline import registered
from ..lib.repeat import repeated
from .blocks import block_layout
from .rows import Rows
from .tables import Lookups, table_write


class Engine(wiring.Component):
    """Its own copy of the tables, and the sums of its own rows."""

    command: stream.Interface
    banks: data.View
    write: data.View
    block_done: Signal
    weights: stream.Interface
    products: stream.Interface
    waits: data.View

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "command": In(records.command(Matmul)),
                "banks": In(data.ArrayLayout(block_layout(config), 2)),
                "write": In(table_write(config)),
                "block_done": Out(1),
                "weights": In(stream.Signature(8 * config.port_bytes)),
                "products": Out(stream.Signature(records.products(config))),
                "waits": Out(records.ENGINE_WAITS),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.tables = tables = Lookups(self._config)
        m.d.comb += tables.write.eq(self.write)
        banks = records.elements(self.banks)
        Rows(self._config, self).add_up(m, tables, banks, self.block_done, Signal(name="room"))
        return m


def share_rows(
    m: Module, config: Config, unit: Any, write: data.View, banks: list[data.View], done: Signal
) -> None:
    """Each engine goes at the pace of its own weights. A bank is `done` once all have left it."""
    engines = repeated(m, "engine", Engine(config), config.engines)
    ended, ahead = Signal(len(engines)), [Signal(2, name="ahead") for _ in engines]
    for index, (engine, weights) in enumerate(zip(engines, unit.weights, strict=True)):
        wiring.connect(m, wiring.flipped(weights), engine.weights)
        m.d.comb += [
            engine.command.valid.eq(unit.command.valid & ~ended[index]),
            engine.command.payload.eq(unit.command.payload),
            engine.banks.eq(Cat(banks)),
            engine.write.eq(write),
        ]
        count(m, ahead[index], engine.block_done, done)
    m.d.sync += done.eq(Cat(x.any() for x in ahead).all() & ~done)
    m.d.sync += unit.waits.eq(engines[0].waits)

    busy = _regroup(m, config, unit, [x.products for x in engines])
    m.d.sync += ended.eq(ended | Cat(x.command.ready for x in engines))
    m.d.sync += unit.command.ready.eq(ended.all() & ~busy & ~unit.command.ready)
    with m.If(unit.command.ready):
        m.d.sync += ended.eq(0)


def _regroup(m: Module, config: Config, unit: Any, sources: list[stream.Interface]) -> Value:
    """From a row of each engine to items of `vector_width` rows. Returns whether any is left."""
    rows, out = min(config.engines, config.vector_width), unit.products
    m.submodules.products = queue = Queue(out.payload.shape(), 2)
    wiring.connect(m, queue.o, wiring.flipped(out))
    piece = rows * len(sources[0].payload.as_value())
    taken, given = Signal(range(config.engines // rows)), Signal(range(config.vector_width // rows))
    left, last = Signal.like(unit.command.payload.rows), Signal()
    step = Cat(x.valid for x in sources).all() & queue.i.ready
    m.d.comb += [x.ready.eq(step & (taken.all() | last)) for x in sources]
    with m.If(fired(queue.i)):
        m.d.sync += queue.i.valid.eq(0)
    with m.If(step):
        m.d.sync += [left.eq(left - 1), last.eq(left == 2), queue.i.valid.eq(given.all() | last)]
        m.d.sync += [taken.eq(taken + 1), given.eq(given + 1)]
        chosen = Cat(x.payload for x in sources).word_select(taken, piece)
        m.d.sync += queue.i.payload.as_value().word_select(given, piece).eq(chosen)
    with m.If(~registered(m, "running", unit.command.valid)):
        total = unit.command.payload.rows
        m.d.sync += [left.eq((total + (rows - 1))[exact_log2(rows) :]), last.eq(total <= rows)]
        m.d.sync += [taken.eq(0), given.eq(0)]
    return queue.i.valid | queue.stored.any() | queue.o.valid
