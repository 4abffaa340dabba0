"""Asks memory for the shortlisted rows, in the order in which the engine takes a matrix."""

from typing import NamedTuple

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ...spec.config import BUCKETS, Config
from ...spec.isa import Refine
from ..bus.ports import span, weight_span
from ..lib import records
from ..lib.buffers import fired, outlet
from ..lib.pipeline import Stage, Timed, registered
from .buckets import Buckets, entry

# A token whose full logit is on its way. A bucket without a token has a row all the same.
LISTED = data.StructLayout({"token": records.INDEX_BITS, "real": 1})
_ROW = data.StructLayout({"address": 32, "listed": LISTED, "last_block": 1, "final": 1})


class _Cursor(NamedTuple):
    step: Timed
    first_row: Timed  # of its block, counting the rows of all earlier blocks
    last_block: Timed
    final: Timed


class Gatherer(wiring.Component):
    """For each tile of the shortlists and each block of columns: a span of `weights` a row.

    In a tile's last block, each row also gives its scale's address and its token. A token beyond
    the matrix is replaced by row 0, so whatever the buckets hold, no read leaves the matrix.

    Buckets go to the engines in turn, as tokens do, so each engine has its own rows at hand.
    """

    command: stream.Interface
    base: Signal
    nodes: Signal
    entry: data.View
    token: Signal
    weights: stream.Interface
    scales: stream.Interface
    listed: stream.Interface

    def __init__(self, config: Config) -> None:
        self._config, self._engine_bits = config, exact_log2(config.engines)
        super().__init__(
            {
                "command": In(records.command(Refine)),
                "base": In(32),
                "nodes": In(range(config.tokens + 1)),
                "entry": Out(entry(config)),
                "token": In(records.INDEX_BITS),
                "weights": Out(stream.Signature(weight_span(config, 3))),
                "scales": Out(stream.Signature(span(1))),
                "listed": Out(stream.Signature(LISTED)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        rows, room = stream.Signature(_ROW).create(), Signal()
        self._locate(m, self._walk(m, room), rows, room)
        self._hand_out(m, rows)
        return m

    def _walk(self, m: Module, room: Value) -> _Cursor:
        op, config, place = self.command.payload, self._config, self.entry.as_value()
        tile, block = Signal(len(place) + 1), Signal(range(config.input_blocks + 1))
        first_row = Signal(range(config.input_blocks * config.max_vocab))
        within_tile = registered(
            m,
            "within_tile",
            (op.tile_rows.shift_left(self._engine_bits) - 1)[: BUCKETS.bit_length()],
        )
        last_block, last_tile, step = Signal(), Signal(), Signal()
        last_row = place & within_tile == within_tile
        own_rows = op.rows
        if self._engine_bits:
            own_rows = registered(
                m, "own_rows", (op.rows + (config.engines - 1))[self._engine_bits :]
            )
        with m.FSM():
            with m.State("idle"):
                m.d.sync += [tile.eq(0), block.eq(1), first_row.eq(0)]
                with m.If(self.command.valid):
                    m.next = "block"
            with m.State("block"):
                m.d.sync += [place.eq(tile), last_block.eq(block == op.blocks)]
                m.d.sync += last_tile.eq(tile | within_tile == self.nodes * BUCKETS - 1)
                m.next = "rows"
            with m.State("rows"), m.If(room):
                m.d.comb += step.eq(1)
                m.d.sync += place.eq(place + 1)
                with m.If(last_row):
                    m.next = "next"
            with m.State("next"):
                m.d.sync += [block.eq(block + 1), first_row.eq(first_row + own_rows)]
                m.next = "block"
                with m.If(last_block):
                    m.d.sync += [tile.eq(place), block.eq(1), first_row.eq(0)]
                    with m.If(last_tile):
                        m.next = "wait"
            with m.State("wait"), m.If(self.command.ready):
                m.next = "idle"
        s = Stage(m, 0)
        return _Cursor(
            s.wire("step", step),
            s.wire("first_row", first_row),
            s.wire("last_block", last_block),
            s.wire("final", last_row & last_block & last_tile),
        )

    def _locate(self, m: Module, cursor: _Cursor, rows: stream.Interface, room: Signal) -> None:
        op, s = self.command.payload, Stage(m, Buckets.LATENCY)
        real, token = s.register("real", self.token < op.rows), s.wire("token", self.token)
        s = s.next()
        token = s.register("token", Mux(s[real], s[token], 0))
        s = s.next()
        row = s.register("row", s[cursor.first_row] + s[token][self._engine_bits :])
        s = s.next()
        # Shifts and adds, since a multiplier would take two blocks for so wide a row.
        odd, two, four = (Mux(bit, s[row] << n, 0) for n, bit in enumerate(op.planes))
        beat = s.register("beat", odd + (two | four))
        s = s.next()
        start = registered(m, "start", (self.base[self._engine_bits :] + op.weights)[:32])
        address = s.register("address", (start + s[beat] * self._config.port_bytes)[:32])

        s = s.next()
        out, has_room, _ = outlet(m, "outlet", rows, s.time + 1)
        m.d.comb += [room.eq(has_room), out.valid.eq(s[cursor.step])]
        m.d.comb += out.payload.eq(
            Cat(s[address], s[token], s[real], s[cursor.last_block], s[cursor.final])
        )

    def _hand_out(self, m: Module, rows: stream.Interface) -> None:
        """A row's weights are asked for before its scale, so the engine never waits in a circle."""
        op, row = self.command.payload, rows.payload
        scales = registered(m, "scales", (self.base + op.scales)[:32])
        m.d.comb += [
            self.weights.payload.address.eq(row.address),
            self.weights.payload.length.eq(op.planes),
            self.scales.payload.length.eq(1),
            self.listed.payload.eq(row.listed),
        ]
        if self._config.channels > 1:
            engines = self.weights.payload.engines
            m.d.comb += engines.eq(turn := Signal(len(engines), init=1))
            with m.If(fired(self.weights)):
                m.d.sync += turn.eq(turn.rotate_left(1))
        m.d.sync += self.scales.payload.address.eq(scales + 4 * row.listed.token)
        with m.FSM():
            with m.State("weights"):
                m.d.comb += self.weights.valid.eq(rows.valid)
                with m.If(fired(self.weights)):
                    m.next = "next"
                    with m.If(row.last_block):
                        m.next = "token"
            with m.State("token"):
                m.d.comb += self.listed.valid.eq(1)
                with m.If(self.listed.ready):
                    m.next = "scale"
            with m.State("scale"):
                m.d.comb += self.scales.valid.eq(1)
                with m.If(self.scales.ready):
                    m.next = "next"
            with m.State("next"):
                m.d.comb += [rows.ready.eq(1), self.command.ready.eq(row.final)]
                m.next = "weights"
