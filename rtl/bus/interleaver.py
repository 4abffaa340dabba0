"""One wide AXI port over four narrow ones, as the memory of a Zynq UltraScale+ has them."""

from amaranth import Array, Cat, Module, Mux, ResetInserter, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ...spec.config import MAX_OUTSTANDING
from ..lib.buffers import Queue, count
from ..lib.pipeline import shared
from .axi import Axi, axi4, drive_constants
from .write_port import WritePort

PORTS = 4
# A piece is 16 narrow beats, the longest burst that a Zynq's ports pass on whole.
_PIECE_BEATS = 4
# A port may owe enough pieces to cover the latency. It has room for a few more, since what a fast
# port delivers must wait for the earlier pieces of a slow one.
CREDIT, _ROOM = 6, 8
_PIECE = data.StructLayout({"port": range(PORTS), "ends_burst": 1})


class Interleaver(wiring.Component):
    """Spreads one AXI4 port over four of a quarter of its width, which all see the same memory.

    Reads are cut into pieces, and each goes to the next port that has credit, so a slow port gets
    fewer. A piece is asked for only when there is room for it, so no port ever holds up an
    interconnect that it shares with another. A write goes whole to the port that its address
    picks, so writes to one address stay in order if none crosses a multiple of 16 beats. Those to
    different ports are answered in any order.

    `abandon` says that the wide master was reset, and the narrow slaves were not. Until they have
    answered everything, the interleaver is `draining`: it takes no burst, drops the answers, and
    finishes the writes that it has begun with beats that write nothing.
    """

    wide: Axi
    narrow: list[Axi]
    abandon: Signal

    def __init__(self, port_bytes: int, address_bits: int = 32) -> None:
        self._wide_bytes, self._narrow_bytes = port_bytes, port_bytes // PORTS
        # What is left to deal of a burst, while `dealing`.
        self.dealing, self.address, self.extra_beats = Signal(), Signal(address_bits), Signal(8)
        self.last_piece = Signal()
        self.order = Queue(_PIECE, PORTS * _ROOM)  # of the pieces under way
        beat = data.StructLayout({"data": 8 * port_bytes, "resp": 2, "last": 1})
        self.answers = [Queue(beat, _ROOM * _PIECE_BEATS) for _ in range(PORTS)]
        self.owed = [Signal(range(CREDIT + 1), name=f"owed_{n}") for n in range(PORTS)]
        self.routes = Queue(range(PORTS), MAX_OUTSTANDING)  # of the writes whose beats are to come
        self.answers_owed = Signal(range(MAX_OUTSTANDING + 1))
        self.draining = Signal()
        super().__init__(
            {
                "wide": In(axi4(port_bytes, address_bits)),
                "narrow": Out(axi4(self._narrow_bytes, address_bits)).array(PORTS),
                "abandon": In(1),
            }
        )
        self.writers = [WritePort(port, port_bytes) for port in self.narrow]

    def elaborate(self, platform: object) -> Module:
        m = Module()
        for port in self.narrow:
            drive_constants(m, port)
        m.submodules.order = ResetInserter(self.draining)(self.order)
        self._deal(m, self.order)
        self._collect(m, self.order, [self._gather(m, index) for index in range(PORTS)])
        self._deal_writes(m)
        self._answer_writes(m)
        waiting = Cat(*self.owed, *(x.unanswered for x in self.writers)).any()
        m.d.sync += self.draining.eq(self.abandon | self.draining & waiting)
        return m

    def _deal(self, m: Module, order: Queue) -> None:
        wide, current, busy = self.wide, Signal(range(PORTS)), self.dealing
        address, extra_beats, last = self.address, self.extra_beats, self.last_piece
        willing = Array(self._has_credit(m, order, index) for index in range(PORTS))
        m.d.comb += [
            wide.arready.eq(~busy & ~self.draining),
            order.i.valid.eq(busy & willing[current] & ~self.draining),
            order.i.payload.port.eq(current),
            order.i.payload.ends_burst.eq(last),
        ]
        with m.If(~busy | self.draining):
            m.d.sync += [
                busy.eq(wide.arvalid & wide.arready),
                address.eq(wide.araddr),
                extra_beats.eq(wide.arlen),
                last.eq(wide.arlen < _PIECE_BEATS),
            ]
        with m.Else():
            m.d.sync += current.eq(current + 1)
            with m.If(order.i.valid):
                m.d.sync += [
                    busy.eq(~last),
                    address[:12].eq(address + _PIECE_BEATS * self._wide_bytes),  # within a page
                    extra_beats.eq(extra_beats - _PIECE_BEATS),
                    last.eq(extra_beats < 2 * _PIECE_BEATS),
                ]
        length = _narrow_length(Mux(last, extra_beats, _PIECE_BEATS - 1))
        for index, port in enumerate(self.narrow):
            with m.If(order.i.valid & (current == index)):
                m.d.sync += [port.arvalid.eq(1), port.araddr.eq(address), port.arlen.eq(length)]
            with m.Elif(port.arready):
                m.d.sync += port.arvalid.eq(0)

    def _has_credit(self, m: Module, order: Queue, index: int) -> Value:
        """A piece is `owed` until its port has delivered it, and `held` until it is passed on."""
        port, owed = self.narrow[index], self.owed[index]
        held = Signal(range(_ROOM + 1), name=f"held_{index}")
        dealt = order.i.valid & (order.i.payload.port == index)
        count(m, owed, dealt, port.rvalid & port.rlast)
        count(m, held, dealt, order.o.ready & (order.o.payload.port == index))
        with m.If(self.draining):
            m.d.sync += held.eq(0)
        return ~port.arvalid & (owed != CREDIT) & (held != _ROOM)

    def _gather(self, m: Module, index: int) -> stream.Interface:
        """One port's answers, as a stream of wide beats."""
        port, beats, part = self.narrow[index], self.answers[index], Signal(range(PORTS))
        m.submodules[f"answers_{index}"] = ResetInserter(self.draining)(beats)
        beat = beats.i.payload
        m.d.comb += port.rready.eq(1)
        m.d.sync += beats.i.valid.eq(port.rvalid & part.all() & ~self.draining)
        with m.If(port.rvalid):
            m.d.sync += [
                part.eq(part + 1),
                beat.data.eq(Cat(beat.data[len(port.rdata) :], port.rdata)),
                beat.resp.eq(port.rresp | Mux(part.any(), beat.resp, 0)),
                beat.last.eq(port.rlast),
            ]
        return beats.o

    def _collect(self, m: Module, order: Queue, answers: list[stream.Interface]) -> None:
        wide, piece = self.wide, order.o.payload
        advance = wide.rready | ~wide.rvalid
        beat = Signal.like(answers[0].payload, name="beat")
        m.d.comb += beat.eq(Array(x.payload.as_value() for x in answers)[piece.port])
        take = advance & order.o.valid & Array(x.valid for x in answers)[piece.port]
        m.d.comb += [x.ready.eq(take & (piece.port == index)) for index, x in enumerate(answers)]
        m.d.comb += order.o.ready.eq(take & beat.last)
        with m.If(advance):
            m.d.sync += [wide.rvalid.eq(take), wide.rlast.eq(beat.last & piece.ends_burst)]
            m.d.sync += [wide.rdata.eq(beat.data), wide.rresp.eq(beat.resp)]
        with m.If(self.abandon | self.draining):
            m.d.sync += wide.rvalid.eq(0)

    def _deal_writes(self, m: Module) -> None:
        wide, routes, half = self.wide, self.routes, Signal()
        m.submodules.routes = ResetInserter(self.draining)(routes)
        chosen = wide.awaddr[exact_log2(16 * self._wide_bytes) :][: exact_log2(PORTS)]
        free = routes.i.ready & ~self.draining
        dealing = routes.o.valid & ~self.draining
        moving = (
            dealing & wide.wvalid & Array(x.halves.ready for x in self.writers)[routes.o.payload]
        )
        m.d.sync += half.eq((half ^ moving) & ~self.draining)
        m.d.comb += [
            wide.awready.eq(free & Array(x.bursts.ready for x in self.writers)[chosen]),
            routes.i.valid.eq(wide.awvalid & wide.awready),
            routes.i.payload.eq(chosen),
            wide.wready.eq(moving & half),
            routes.o.ready.eq(wide.wready & wide.wlast),
        ]
        parts = (x.word_select(half, len(x) // 2) for x in (wide.wdata, wide.wstrb))
        offered = shared(m, "offered", Cat(parts))
        for index, writer in enumerate(self.writers):
            m.submodules[f"writer_{index}"] = writer
            m.d.comb += [
                writer.draining.eq(self.draining),
                writer.bursts.valid.eq(wide.awvalid & free & (chosen == index)),
                writer.bursts.payload.eq(Cat(wide.awaddr, wide.awlen)),
                writer.halves.valid.eq(dealing & wide.wvalid & (routes.o.payload == index)),
                writer.halves.payload.eq(offered),
            ]

    def _answer_writes(self, m: Module) -> None:
        """The ports are never kept waiting. An error goes with the next answer."""
        wide, owed, failed = self.wide, self.answers_owed, Signal()
        arriving = Cat(port.bvalid for port in self.narrow)
        failing = Cat(port.bvalid & port.bresp[1] for port in self.narrow).any()
        m.d.comb += [port.bready.eq(1) for port in self.narrow]
        m.d.comb += [wide.bvalid.eq(owed.any() & ~self.draining), wide.bresp.eq(failed << 1)]
        taken = wide.bvalid & wide.bready
        m.d.sync += [owed.eq(owed + sum(arriving) - taken), failed.eq(failed & ~taken | failing)]
        with m.If(self.draining):
            m.d.sync += [owed.eq(0), failed.eq(0)]


def _narrow_length(extra_beats: Value) -> Value:
    return extra_beats * PORTS + (PORTS - 1)
