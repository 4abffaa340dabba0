"""One engine's sums: from beats of weights, through the tables, to a product for each row."""

from typing import Any, NamedTuple

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data

from ...spec.config import MAX_PLANES, Config
from ...spec.weights import FACTOR_FRACTION
from ..lib import records
from ..lib.adders import add_tree
from ..lib.buffers import Ram, RamSize, count, outlet
from ..lib.pipeline import Stage, Timed, shared
from .factors import factors_of_row
from .gearbox import codes_of, factors_in, gearbox
from .tables import Lookups, Tables

# Idle cycles between blocks, so that a row's sum is back in the RAM before it is read again.
_BLOCK_GAP = Ram.READ_LATENCY + 1


def accumulators(config: Config) -> RamSize:
    fraction = FACTOR_FRACTION * config.group_scales
    totals = data.ArrayLayout(signed(config.accumulator_bits + fraction), config.tokens)
    return RamSize(totals, config.tile_rows, config.uram, config.engines)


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


class Rows:
    """`engine` has the ports `command`, `weights`, `products` and `waits`."""

    def __init__(self, config: Config, engine: Any) -> None:
        self._config, self._fraction = config, FACTOR_FRACTION * config.group_scales
        self.command, self.weights = engine.command, engine.weights
        self.products, self.waits = engine.products, engine.waits

    def add_up(
        self,
        m: Module,
        tables: Tables | Lookups,
        banks: list[data.View],
        block_done: Signal,
        room: Signal,
    ) -> None:
        beat = self._take_weights(m, tables, banks, block_done, room)
        sums = self._sum_planes(m, self._sum_tables(m, tables, beat), beat.valid, beat.first_plane)
        totals = self._sum_blocks(m, sums, beat.complete, beat.row, beat.first_block)
        self._deliver(m, totals, beat, room)

    def _take_weights(
        self,
        m: Module,
        tables: Tables | Lookups,
        banks: list[data.View],
        block_done: Signal,
        room: Value,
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

    def _sum_tables(self, m: Module, tables: Tables | Lookups, beat: _Beat) -> list[Timed]:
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
        size, half = accumulators(self._config), 1 << self._fraction >> 1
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
