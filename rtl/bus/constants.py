"""The reader of scales, gains and embeddings for a wide vector unit."""

from amaranth import Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..lib.buffers import Queue, fired
from ..lib.pipeline import shared
from .ports import Bus, ReadPort, read_port, span
from .readers import WordReader


class ConstantReader(wiring.Component):
    """Streams spans of words. A `wide` span is of whole aligned groups of `width`, and gives one a
    cycle. Any other gives a word a cycle, as the first of a group."""

    spans: stream.Interface
    read: ReadPort
    o: stream.Interface

    def __init__(self, bus: Bus, depth: int, length_bits: int, width: int) -> None:
        self._groups, self._width = WordReader(bus, depth, length_bits, width), width
        super().__init__(
            {
                "spans": In(stream.Signature(span(length_bits, wide=1))),
                "read": Out(read_port(bus)),
                "o": Out(stream.Signature(32 * width)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.groups = groups = self._groups
        wanted, bits = self.spans.payload, exact_log2(self._width)
        first = wanted.address[2:][:bits]
        run = data.StructLayout({"word": bits, "left": len(wanted.length), "wide": 1})
        m.submodules.pending = pending = Queue(run, 16)
        m.submodules.covers = covers = Queue(groups.spans.payload.shape(), 2)
        m.submodules.out = out = Queue(self.o.payload.shape(), 2)
        wiring.connect(m, groups.read, wiring.flipped(self.read))
        wiring.connect(m, covers.o, groups.spans)
        wiring.connect(m, out.o, wiring.flipped(self.o))
        m.d.comb += [
            covers.i.payload.address[2 + bits :].eq(wanted.address[2 + bits :]),
            covers.i.payload.length.eq((first + (self._width - 1) + wanted.length)[bits:]),
            self.spans.ready.eq(covers.i.ready & pending.i.ready),
            *(x.i.valid.eq(fired(self.spans)) for x in (covers, pending)),
            pending.i.payload.word.eq(first),
            pending.i.payload.left.eq(Mux(wanted.wide, wanted.length[bits:], wanted.length)),
            pending.i.payload.wide.eq(wanted.wide),
        ]

        now, active, last = Signal(run, reset_less=True), Signal(), Signal()
        take = shared(m, "take", active & groups.o.valid & out.i.ready)
        m.d.comb += [
            pending.o.ready.eq(~active),
            groups.o.ready.eq(active & out.i.ready & (now.wide | last | now.word.all())),
            out.i.valid.eq(take),
            out.i.payload.eq(groups.o.payload),
            out.i.payload[:32].eq(groups.o.payload.word_select(now.word, 32)),
        ]
        with m.If(~active):
            m.d.sync += [active.eq(pending.o.valid), now.eq(pending.o.payload)]
            m.d.sync += last.eq(pending.o.payload.left == 1)
        with m.Elif(take):
            m.d.sync += [active.eq(~last), now.left.eq(now.left - 1), last.eq(now.left == 2)]
            m.d.sync += now.word.eq(now.word + ~now.wide)
        return m
