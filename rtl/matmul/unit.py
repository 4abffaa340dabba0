"""Ternary matrices times int8 vectors, one beat of weights a cycle for all tokens at once."""

from typing import Any

from amaranth import Module, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ...spec.config import Config
from ...spec.isa import Matmul
from ..lib import records
from ..lib.buffers import RamSize, count, fired
from ..lib.pipeline import registered
from .blocks import Blocks
from .engines import share_rows
from .factors import factor_ram
from .rows import Rows, accumulators
from .tables import Tables


class MatmulEngine(wiring.Component):
    """Twin of golden/matmul.py.

    `activations` loads the input vectors, between commands. A `command` then consumes
    `weights`, laid out by spec/weights.py, and gives one item of `products` a row. It uses the
    fields rows, tile_rows, first_block, blocks, short, planes and grouped.

    The first tables take `config.fill_cycles`. After that the engine takes an item every cycle,
    provided that a tile's rows times its planes cover the filling of the next tables. A tile's
    products leave during its last block.

    In a wide core, `weights` has a stream for each engine, and an item of `products` has
    `vector_width` rows.

    If it is `chained`, `supplied` counts the blocks of the vectors that have arrived.

    Without `config.group_scales` it has no multiplier in its datapath.
    """

    command: stream.Interface
    activations: stream.Interface
    weights: Any
    products: stream.Interface
    waits: data.View
    supplied: Signal

    def __init__(self, config: Config, *, chained: bool = False) -> None:
        self._config, self._chained = config, chained
        beats = In(stream.Signature(8 * config.port_bytes))
        super().__init__(
            {
                "command": In(records.command(Matmul)),
                "activations": In(
                    stream.Signature(records.activations(config, config.table_inputs))
                ),
                "weights": beats.array(config.engines) if config.is_wide else beats,
                "products": Out(stream.Signature(records.products(config, config.vector_width))),
                "waits": Out(records.ENGINE_WAITS),
                **records.supply(chained),
            }
        )

    @staticmethod
    def rams(config: Config) -> list[RamSize]:
        return [*Tables.rams(config), factor_ram(config), accumulators(config)]

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.tables = tables = Tables(self._config)
        wiring.connect(m, wiring.flipped(self.activations), tables.activations)
        block_done, room = Signal(), Signal()
        banks = self._fill_banks(m, tables, self._list_blocks(m), block_done)
        if self._config.is_wide:
            share_rows(m, self._config, self, tables.write, banks, block_done)
        else:
            Rows(self._config, self).add_up(m, tables, banks, block_done, room)
        return m

    def _list_blocks(self, m: Module) -> stream.Interface:
        m.submodules.blocks = blocks = Blocks(self._config)
        started = Signal()
        m.d.comb += [
            blocks.command.payload.eq(self.command.payload),
            blocks.command.valid.eq(self.command.valid & ~started),
        ]
        with m.If(blocks.command.ready):
            m.d.sync += started.eq(1)
        with m.If(self.command.ready):
            m.d.sync += started.eq(0)
        return blocks.o

    def _fill_banks(
        self, m: Module, tables: Tables, blocks: stream.Interface, block_done: Value
    ) -> list[data.View]:
        """Give each block a free bank, and hold it there from its filling to its last lookup."""
        banks = [Signal.like(blocks.payload, name=f"block_{n}", reset_less=True) for n in (0, 1)]
        filling, free = Signal(), Signal(2, init=2)
        # This is stale for a cycle after a block is taken, but then the tables are filling.
        arrived = blocks.payload.index < self.supplied if self._chained else 1
        present = registered(m, "present", blocks.valid & arrived)
        m.d.comb += blocks.ready.eq(present & free.any() & ~tables.fill.valid)
        count(m, free, block_done, fired(blocks))
        with m.If(fired(blocks)):
            m.d.sync += [tables.fill.valid.eq(1), tables.fill.payload.eq(blocks.payload.index)]
            m.d.sync += filling.eq(~filling)
            for index, waiting in enumerate(banks):
                with m.If(filling == index):
                    m.d.sync += waiting.eq(blocks.payload)
        with m.Elif(tables.fill.ready):
            m.d.sync += tables.fill.valid.eq(0)
        return banks
