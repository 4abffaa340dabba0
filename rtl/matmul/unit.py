"""Ternary matrices times int8 vectors, one beat of weights a cycle for all tokens at once."""

from typing import NamedTuple

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ...spec.config import MAX_PLANES, Config
from ...spec.isa import Matmul
from ...spec.weights import FACTOR_FRACTION
from ..lib import records
from ..lib.adders import add_tree
from ..lib.buffers import Ram, RamSize, count, fired, outlet
from ..lib.pipeline import Stage, Timed, registered, shared
from .blocks import Blocks
from .factors import factor_ram, factors_of_row
from .gearbox import codes_of, factors_in, gearbox
from .tables import Tables

# Idle cycles between blocks, so that a row's sum is back in the RAM before it is read again.
_BLOCK_GAP = Ram.READ_LATENCY + 1


def _accumulators(config: Config) -> RamSize:
    fraction = FACTOR_FRACTION * config.group_scales
    totals = data.ArrayLayout(signed(config.accumulator_bits + fraction), config.tokens)
    return RamSize(totals, config.tile_rows, config.uram)


class _Beat(NamedTuple):
    """Where a beat of weights stands in the matrix."""

    valid: Timed
    first_plane: Timed
    row: Timed  # within the tile
    first_block: Timed
    complete: Timed  # it ends a row of a block
    leaving: Timed  # it ends a row of the matrix
    final: Timed  # it ends the matrix
    has_factors: Timed  # its block has
    factors: list[Timed]
    looked_up: int  # the cycle in which its entries arrive


class MatmulEngine(wiring.Component):
    """Twin of golden/matmul.py.

    `activations` loads the input vectors, between commands. A `command` then consumes
    `weights`, laid out by spec/weights.py, and gives one item of `products` a row. It uses the
    fields rows, tile_rows, first_block, blocks, short, planes and grouped.

    The first tables take `config.fill_cycles`. After that the engine takes an item every cycle,
    provided that a tile's rows times its planes cover the filling of the next tables. A tile's
    products leave during its last block.

    If it is `chained`, `supplied` counts the blocks of the vectors that have arrived.

    Without `config.group_scales` it has no multiplier in its datapath.
    """

    command: stream.Interface
    activations: stream.Interface
    weights: stream.Interface
    products: stream.Interface
    waits: data.View
    supplied: Signal

    def __init__(self, config: Config, *, chained: bool = False) -> None:
        self._config, self._chained = config, chained
        self._fraction = FACTOR_FRACTION * config.group_scales
        super().__init__(
            {
                "command": In(records.command(Matmul)),
                "activations": In(stream.Signature(records.activations(config))),
                "weights": In(stream.Signature(8 * config.port_bytes)),
                "products": Out(stream.Signature(records.products(config))),
                "waits": Out(records.ENGINE_WAITS),
                **records.supply(chained),
            }
        )

    @staticmethod
    def rams(config: Config) -> list[RamSize]:
        return [*Tables.rams(config), factor_ram(config), _accumulators(config)]

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.tables = tables = Tables(self._config)
        wiring.connect(m, wiring.flipped(self.activations), tables.activations)
        block_done, room = Signal(), Signal()
        banks = self._fill_banks(m, tables, self._list_blocks(m), block_done)
        beat = self._take_weights(m, tables, banks, block_done, room)
        sums = self._sum_planes(m, self._sum_tables(m, tables, beat), beat.valid, beat.first_plane)
        totals = self._sum_blocks(m, sums, beat.complete, beat.row, beat.first_block)
        self._deliver(m, totals, beat, room)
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

    def _take_weights(
        self, m: Module, tables: Tables, banks: list[data.View], block_done: Signal, room: Value
    ) -> _Beat:
        """Look a beat up each cycle, row by row and plane by plane of a filled bank's block."""
        block, bank = Signal.like(banks[0], name="block", reset_less=True), Signal()
        row, plane = Signal(range(self._config.tile_rows + 1)), Signal(range(MAX_PLANES + 1))
        filled, block_start, gap = Signal(2), Signal(), Signal(_BLOCK_GAP)
        active, finished, row_done = Signal(), Signal(), plane == self.command.payload.planes
        step, item = gearbox(m, self._config, self.weights, active & room, block.words, block_start)
        s = Stage(m, 0)
        codes = codes_of(m, self._config, item, block.words, block.has_factors)
        count(m, filled, tables.filled, block_start)
        m.d.comb += [
            block_start.eq(~active & filled.any() & ~gap.any()),
            block_done.eq(gap[0]),
            tables.bank.eq(Stage.after(m, codes)[s.wire("bank", bank)]),
            tables.codes.eq(codes.value),
            self.waits.tables.eq(self.command.valid & ~active & ~finished),
            self.waits.weights.eq(active & room & ~step),
            self.waits.output.eq(active & ~room),
        ]
        last = step & row_done & (row == block.rows)
        m.d.sync += gap.eq(Cat(last, gap))
        with m.If(block_start):
            starting = banks[0].shape()(Mux(bank, banks[1], banks[0]))
            m.d.sync += [active.eq(1), block.eq(starting)]
            m.d.sync += [row.eq(1), plane.eq(1)]
        with m.Elif(step):
            m.d.sync += [plane.eq(Mux(row_done, 1, plane + 1)), row.eq(row + row_done)]
            with m.If(last):
                m.d.sync += [active.eq(0), bank.eq(~bank), finished.eq(block.final)]
        with m.If(self.command.ready):
            m.d.sync += finished.eq(0)

        return _Beat(
            s.wire("step", step),
            s.wire("first_plane", plane == 1),
            s.wire("row", (row - 1)[: len(row)]),
            s.wire("first", block.first),
            s.wire("complete", step & row_done),
            s.wire("leaving", step & row_done & block.last),
            s.wire("final", last & block.final),
            s.wire("has_factors", block.has_factors),
            factors_in(m, self._config, item),
            codes.time + Tables.LATENCY,
        )

    def _sum_tables(self, m: Module, tables: Tables, beat: _Beat) -> list[Timed]:
        """Each token's product with one beat: its groups' entries added up, times their factors."""
        config, every = self._config, records.elements(tables.entries)

        def total(token: int, chosen: list[data.View]) -> Timed:
            entries = [Timed(x[token], beat.looked_up) for x in chosen]
            return add_tree(m, entries, f"tree_{token}", simd=config.uram)

        if not self._fraction:
            return [total(token, every) for token in range(config.tokens)]
        factors = factors_of_row(
            m,
            config,
            beat.factors,
            grouped=self.command.payload.grouped,
            has_factors=beat.has_factors,
            valid=beat.valid,
            row=beat.row,
        )
        size, planes = config.tables // config.band_groups, []
        for token in range(config.tokens):
            sums = [total(token, every[x : x + size]) for x in range(0, config.tables, size)]
            s = Stage.after(m, *sums, *factors)
            terms = (s.register("scaled", s[x] * s[y]) for x, y in zip(sums, factors, strict=True))
            planes.append(add_tree(m, list(terms), f"groups_{token}"))
        return planes

    def _sum_planes(self, m: Module, planes: list[Timed], step: Timed, first: Timed) -> list[Timed]:
        """Each token's product with one row of one block: sum = 3 * sum + the next plane."""
        sums = []
        largest = 128 * self._config.block_columns * (3**MAX_PLANES // 2) << self._fraction
        for token, plane in enumerate(planes):
            s = Stage.after(m, plane)
            total = Signal(range(-largest, largest + 1), name=f"planes_{token}", reset_less=True)
            tripled = shared(m, "tripled", total + total.shift_left(1), total.shape())
            m.d.sync += total.eq(Mux(s[step], Mux(s[first], 0, tripled) + s[plane], total))
            sums.append(Timed(total, s.time + 1))
        return sums

    def _sum_blocks(
        self, m: Module, sums: list[Timed], complete: Timed, row: Timed, first: Timed
    ) -> Timed:
        """Add a block's sums to those of the row's earlier blocks, and round off the fraction."""
        size, half = _accumulators(self._config), 1 << self._fraction >> 1
        ram = Ram.of(m, "accumulators", size)
        s = Stage(m, sums[0].time - Ram.READ_LATENCY)
        earlier = ram.read(s.wire("row", s[row]))

        s = Stage.after(m, earlier)
        totals = Signal.like(s[earlier], name="totals", reset_less=True)
        each = [Value.cast(x) for x in records.elements(totals)]
        for total, before, term in zip(each, s[earlier], sums, strict=True):
            m.d.sync += total.eq(Mux(s[first], half, before) + s[term])

        s = s.next()
        ram.write(s[complete], s[row], totals)
        return s.wire("totals", Cat(total[self._fraction :] for total in each))

    def _deliver(self, m: Module, totals: Timed, beat: _Beat, room: Signal) -> None:
        """Send whole rows out, and end the command when the last has gone."""
        s, drained = Stage.after(m, totals), Signal()
        out, has_room, empty = outlet(m, "outlet", self.products, s.time + 1)
        m.d.comb += [out.valid.eq(s[beat.leaving]), out.payload.eq(s[totals]), room.eq(has_room)]
        m.d.sync += self.command.ready.eq(drained & empty & ~self.command.ready)
        m.d.sync += drained.eq(drained | s[beat.final])
        with m.If(self.command.ready):
            m.d.sync += drained.eq(0)
