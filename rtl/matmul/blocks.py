"""Walks a command's matrix in the order of its weights."""

from amaranth import Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ...spec.config import Config
from ...spec.isa import Matmul, Opcode
from ..lib import records
from ..lib.pipeline import registered


def block_layout(config: Config) -> data.StructLayout:
    flags = dict.fromkeys(("first", "last", "final", "has_factors"), 1)
    sizes = {"rows": range(config.tile_rows + 1), "words": range(config.beat_words + 1)}
    return data.StructLayout({"index": range(config.input_blocks), **sizes, **flags})


class Blocks(wiring.Component):
    """Every block of a tile, tile by tile, with one engine's share of the rows.

    A plain matrix counts as bands of one block.
    """

    command: stream.Interface
    o: stream.Interface

    def __init__(self, config: Config) -> None:
        self._config = config
        block = block_layout(config)
        super().__init__(
            {"command": In(records.command(Matmul)), "o": Out(stream.Signature(block))}
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, op, block = self._config, self.command.payload, self.o.payload
        grouped, band = op.grouped & config.group_scales, config.band_blocks
        rows_left, bands_left, last_tile = Signal.like(op.rows), Signal.like(op.blocks), Signal()
        part = Signal(range(band))
        # The engine takes a block in many cycles, so there is time to settle these.
        band_end = registered(m, "band_end", ~grouped | (part == band - 1))
        m.d.comb += block.final.eq(block.last & last_tile)
        with m.FSM():
            with m.State("idle"):
                spare = config.engines - 1
                m.d.sync += rows_left.eq(
                    (op.rows + spare)[spare.bit_length() :] if spare else op.rows
                )
                with m.If(self.command.valid):
                    m.next = "tile"
            with m.State("tile"):
                m.d.sync += [
                    last_tile.eq(rows_left <= op.tile_rows),
                    block.rows.eq(Mux(rows_left <= op.tile_rows, rows_left, op.tile_rows)),
                    rows_left.eq(rows_left - op.tile_rows),
                    bands_left.eq(op.blocks),
                    block.index.eq(Mux(grouped, band - 1, op.first_block)),
                    block.first.eq(1),
                ]
                m.next = "mark"
            with m.State("step"):
                m.next = "mark"
            with m.State("mark"):
                m.d.sync += block.last.eq(band_end & (bands_left == 1))
                m.d.sync += block.has_factors.eq(grouped & (part == 0))
                lacking = Mux(bands_left == 1, op.short, 0)
                with m.If(grouped & (part == 0)):
                    groups = (config.band_groups - lacking)[: config.band_groups.bit_length()]
                    m.d.sync += block.words.eq(groups * config.factor_block_words)
                with m.Else():
                    m.d.sync += block.words.eq(config.beat_words - lacking)
                    if config.block_words < config.beat_words:
                        refine = records.opcode(op.as_value()) == Opcode.REFINE
                        with m.If((bands_left != 1) & ~refine):
                            m.d.sync += block.words.eq(config.block_words)
                m.next = "offer"
            with m.State("offer"):
                m.d.comb += self.o.valid.eq(1)
                with m.If(self.o.ready):
                    onward = Mux(grouped, Mux(band_end, 2 * band - 1, -1), 1)
                    m.d.sync += [block.index.eq(block.index + onward), block.first.eq(0)]
                    m.d.sync += part.eq(Mux(band_end, 0, part + 1))
                    m.d.sync += bands_left.eq(bands_left - band_end)
                    m.next = "step"
                    with m.If(block.final):
                        m.next = "done"
                    with m.Elif(block.last):
                        m.next = "tile"
            with m.State("done"):
                m.d.comb += self.command.ready.eq(1)
                m.next = "idle"
        return m
