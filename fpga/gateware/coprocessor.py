"""The matmul engine alone behind the core's ports, for a chip that no whole core fits."""

from dataclasses import replace

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ...rtl.bus.axi import INCREMENTING, Axi, axi4, axi4_lite
from ...rtl.lib.buffers import fired
from ...rtl.lib.records import layout_of
from ...rtl.matmul.unit import MatmulEngine
from ...spec import registers as at
from ...spec.config import Config, ceil_div
from ...support.errors import InputError
from ..protocol import COPROCESSOR_MAGIC, ProductJob

_BURST_BEATS = 16


class Coprocessor(wiring.Component):
    """Runs one `ProductJob` from memory to memory. `irq` is high whenever it is idle."""

    m_axi: Axi
    s_axil: Axi
    irq: Signal

    def __init__(self, config: Config) -> None:
        if config.vector_lanes != 1:
            raise InputError("the coprocessor loads one activation a beat: set vector_lanes to 1")
        self._config = config
        super().__init__(
            {
                "m_axi": Out(axi4(config.port_bytes)),
                "s_axil": In(axi4_lite(at.ADDRESS_BITS)),
                "irq": Out(1, init=1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.matmul = engine = MatmulEngine(replace(self._config, group_scales=False))
        job = Signal(layout_of(ProductJob, 32 * ProductJob.word_count()))
        start = self._registers(m, job)
        for channel in ("ar", "aw"):
            m.d.comb += getattr(self.m_axi, f"{channel}burst").eq(INCREMENTING)
            m.d.comb += getattr(self.m_axi, f"{channel}size").eq(
                exact_log2(self._config.port_bytes)
            )
        self._read(m, job, start, engine)
        self._write(m, job, start, engine)
        return m

    def _registers(self, m: Module, job: data.View) -> Signal:
        bus, start = self.s_axil, Signal()
        writing = bus.awvalid & bus.wvalid & ~bus.bvalid
        m.d.comb += [bus.awready.eq(writing), bus.wready.eq(writing), bus.arready.eq(~bus.rvalid)]
        m.d.sync += [
            bus.bvalid.eq(writing | bus.bvalid & ~bus.bready),
            bus.rvalid.eq(Mux(bus.rvalid, ~bus.rready, bus.arvalid)),
            start.eq(writing & self.irq & (bus.awaddr == at.CONTROL)),
        ]
        for index in range(ProductJob.word_count()):
            with m.If(writing & self.irq & (bus.awaddr == at.REQUEST + 4 * index)):
                m.d.sync += job.as_value().word_select(index, 32).eq(bus.wdata)
        with m.If(~bus.rvalid), m.Switch(bus.araddr):
            for index, word in enumerate([COPROCESSOR_MAGIC, *at.identity_words(self._config)[1:]]):
                with m.Case(at.IDENTITY + 4 * index):
                    m.d.sync += bus.rdata.eq(word)
        return start

    def _read(self, m: Module, job: data.View, start: Signal, engine: MatmulEngine) -> None:
        axi, loading = self.m_axi, Signal()
        unasked, unloaded = Signal(32), Signal(32)
        m.d.comb += axi.arvalid.eq(unasked.any())
        m.d.comb += axi.arlen.eq(Mux(unasked >= _BURST_BEATS, _BURST_BEATS, unasked[:4]) - 1)
        with m.If(axi.arvalid & axi.arready):
            m.d.sync += unasked.eq(Mux(unasked >= _BURST_BEATS, unasked - _BURST_BEATS, 0))
            m.d.sync += axi.araddr.eq(axi.araddr + _BURST_BEATS * self._config.port_bytes)

        item, command = engine.activations.payload, engine.command
        m.d.comb += [
            Cat(item["values"], item.first, item.block_end, item.turn).eq(axi.rdata),
            engine.activations.valid.eq(axi.rvalid & loading),
            engine.weights.payload.eq(axi.rdata),
            engine.weights.valid.eq(axi.rvalid & ~loading),
            axi.rready.eq(Mux(loading, engine.activations.ready, engine.weights.ready)),
            *(
                command.payload[key].eq(job[key])
                for key in ("rows", "tile_rows", "blocks", "planes")
            ),
        ]
        with m.If(start):
            m.d.sync += [axi.araddr.eq(job.activations), loading.eq(1)]
            m.d.sync += [unasked.eq(job.activation_beats), unloaded.eq(job.activation_beats)]
        with m.Elif(loading & (unloaded == 0)):
            m.d.sync += [axi.araddr.eq(job.weights), unasked.eq(job.weight_beats)]
            m.d.sync += [loading.eq(0), command.valid.eq(1)]
        with m.If(fired(engine.activations)):
            m.d.sync += unloaded.eq(unloaded - 1)
        with m.If(fired(command)):
            m.d.sync += command.valid.eq(0)

    def _write(self, m: Module, job: data.View, start: Signal, engine: MatmulEngine) -> None:
        axi, config, products = self.m_axi, self._config, engine.products
        beats = ceil_div(4 * config.tokens, config.port_bytes)
        row = Cat(Cat(value, value[-1].replicate(32 - len(value))) for value in products.payload)
        beat, writing, unwritten = Signal(range(beats)), Signal(), Signal.like(job.rows)
        m.d.comb += [
            axi.awlen.eq(beats - 1),
            axi.wdata.eq(row.word_select(beat, 8 * config.port_bytes)),
            axi.wstrb.eq(-1),
            axi.wlast.eq(beat == beats - 1),
            axi.bready.eq(1),
            products.ready.eq(axi.bvalid),
        ]
        with m.If(products.valid & ~writing):
            m.d.sync += [writing.eq(1), axi.awvalid.eq(1), axi.wvalid.eq(1), beat.eq(0)]
        with m.If(axi.awvalid & axi.awready):
            m.d.sync += [axi.awvalid.eq(0), axi.awaddr.eq(axi.awaddr + beats * config.port_bytes)]
        with m.If(axi.wvalid & axi.wready):
            m.d.sync += [beat.eq(beat + 1), axi.wvalid.eq(~axi.wlast)]
        with m.If(axi.bvalid):
            m.d.sync += [writing.eq(0), unwritten.eq(unwritten - 1), self.irq.eq(unwritten == 1)]
        with m.If(start):
            m.d.sync += [axi.awaddr.eq(job.products), unwritten.eq(job.rows), self.irq.eq(0)]
