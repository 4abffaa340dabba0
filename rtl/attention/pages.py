"""Between the two visits: which pages of values a job's queries need, and fetching those."""

from typing import Protocol

from amaranth import Array, Cat, Module, Mux, Signal, Value, signed
from amaranth.hdl import ShapeLike
from amaranth.lib import data, stream, wiring
from amaranth.lib.memory import Memory, ReadPort, WritePort
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ...spec.config import PAGE_ROWS, Config
from ...spec.isa import Attend
from ...spec.layout import ring_bytes
from ...spec.numbers import PAGE_FRACTION, SCORE_BITS, SCORE_FRACTION
from ..bus.ports import span
from ..lib.buffers import Queue, count, fired
from ..lib.pipeline import Stage, registered
from ..lib.records import elements, layout_of
from .geometry import ROW_BITS, geometry, max_pitch
from .records import SCORE_BANKS, beat_counts, page_job, score_flow

PAGE_BITS = exact_log2(PAGE_ROWS)
_PAGES = 1 << ROW_BITS - PAGE_BITS
_LEVEL = signed(SCORE_BITS - SCORE_FRACTION + PAGE_FRACTION)
_LOWEST = -(1 << _LEVEL.width - 1)
# Blocks whose keys may be on their way.
_BLOCKS_AHEAD = 8


class PageMap(Protocol):
    """The type of a port with the signature `page_map`."""

    signature: wiring.Signature
    paging: Signal
    beats: stream.Interface
    page: Signal
    leaving: Signal
    skipped: Signal
    shift: Signal


def page_map(config: Config) -> wiring.Signature:
    """What the value lanes ask about their job. Answers come a cycle after `page`."""
    return wiring.Signature(
        {
            "paging": Out(1),
            # Of its block, those that have been asked for. The lanes take this as the job ends.
            "beats": Out(stream.Signature(beat_counts(config, max_pitch(config)))),
            "page": In(range(_PAGES)),
            "leaving": In(1),  # the job ends, and releases its block
            "skipped": Out(config.attention_queries),
            # In beats, from where the page would lie in the ring if none were skipped.
            "shift": Out(range(ring_bytes(config) // config.port_bytes)),
        }
    )


class PageChooser(wiring.Component):
    """Twin of `needed` in golden/attention.py.

    Each page of a block is fetched once, by the first job that needs it, and takes the next place
    in the ring. `addresses` has where each block's values start.
    """

    within: Signal
    geometry: data.View
    job: stream.Interface
    addresses: stream.Interface
    scores: data.View
    spans: stream.Interface
    map: PageMap

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "within": In(layout_of(Attend)["within"].width),
                "geometry": In(geometry(config)),
                "job": In(stream.Signature(page_job(config))),
                "addresses": In(stream.Signature(32)),
                "scores": In(score_flow(config)),
                "spans": Out(stream.Signature(span(17))),
                "map": Out(page_map(config)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.d.sync += self.map.paging.eq(self.within.any())
        m.submodules.addresses = self._starts = Queue(32, _BLOCKS_AHEAD)
        m.submodules.beats = self._chosen = Queue(self.map.beats.payload.shape(), SCORE_BANKS)
        wiring.connect(m, wiring.flipped(self.addresses), self._starts.i)
        wiring.connect(m, self._chosen.o, wiring.flipped(self.map.beats))
        self._page, self._bank = Signal(range(_PAGES), name="page"), Signal(name="bank")
        self._rotating, self._storing = Signal(name="rotating"), Signal(name="storing")
        self._rising, self._place = Signal(name="rising"), Signal(range(len(self.map.skipped)))

        highest, scored = self._find_highest(m)
        above = self._keep_best(m, highest)
        queries = elements(self.job.payload.queries)
        needs = Cat(x.present & (x.own | y) for x, y in zip(queries, above, strict=True))
        self._sequence(m, scored, registered(m, "needs", needs))
        return m

    def _table(
        self, m: Module, name: str, shape: ShapeLike, depth: int
    ) -> tuple[WritePort, ReadPort]:
        m.submodules[name] = memory = Memory(shape=shape, depth=depth, init=[])
        return memory.write_port(), memory.read_port(domain="comb")

    def _find_highest(self, m: Module) -> tuple[list[Value], Value]:
        """Each query's best score on the page, a cycle on; and whether a job's are all known."""
        item, s = self.scores, Stage(m, 0)
        row, bank, valid = Signal(ROW_BITS), Signal(), item.valid & self.map.paging
        with m.If(valid):
            m.d.sync += [row.eq(Mux(item.last, 0, row + 1)), bank.eq(bank ^ item.last)]
        place, ended = s.wire("place", Cat(row[PAGE_BITS:], bank)), s.wire("end", valid & item.last)
        arrived, opens = s.wire("valid", valid), s.wire("opens", row[:PAGE_BITS] == 0)
        levels = [
            s.register("level", Mux(x.visible, x.score[-_LEVEL.width :].as_signed(), _LOWEST))
            for x in item.row.queries
        ]

        s, maxima = s.next(), [Signal(_LEVEL, name="maximum", reset_less=True) for _ in levels]
        for maximum, level in zip(maxima, levels, strict=True):
            with m.If(s[arrived] & (s[opens] | (s[level] > maximum))):
                m.d.sync += maximum.eq(s[level])

        s = s.next()
        write, read = self._table(m, "maxima", len(Cat(maxima)), SCORE_BANKS * _PAGES)
        m.d.comb += [write.en.eq(s[arrived]), write.addr.eq(s[place]), write.data.eq(Cat(maxima))]
        m.d.comb += read.addr.eq(Cat(self._page, self._bank))
        waiting, word = Signal(range(SCORE_BANKS + 1)), registered(m, "highest", read.data)
        count(m, waiting, s[ended], fired(self.job))
        return [
            word.word_select(n, _LEVEL.width).as_signed() for n in range(len(maxima))
        ], waiting.any()

    def _keep_best(self, m: Module, highest: list[Value]) -> list[Value]:
        """The queries' best scores pass through the places, to and from a RAM. Each comes back
        from there as a floor. Returns whether the page rises above each place's."""
        queries, storing = elements(self.job.payload.queries), self._storing
        query = data.View(
            queries[0].shape(), Value.cast(Array(map(Value.cast, queries))[self._place])
        )
        write, read = self._table(m, "best", _LEVEL, 1 << len(query.name))
        places = [Signal(signed(_LEVEL.width + 1), name="best", reset_less=True) for _ in queries]
        m.d.comb += [read.addr.eq(query.name), write.addr.eq(query.name), write.data.eq(places[0])]
        m.d.comb += write.en.eq(storing & query.present)
        entering = Mux(storing, places[0] - self.within - 1, Mux(query.first, _LOWEST, read.data))
        above, rising = [], registered(m, "rises", self._rising)
        for place, level, following in zip(places, highest, [*places[1:], entering], strict=True):
            above.append(level > place)
            with m.If(self._rotating):
                m.d.sync += place.eq(following)
            with m.Elif(rising & above[-1]):
                m.d.sync += place.eq(level)
        return above

    def _sequence(self, m: Module, scored: Value, needs: Signal) -> None:
        job, page, place, wanted = self.job.payload, self._page, self._place, self.spans.payload
        page_bytes = self.geometry["values"].pitch.shift_left(PAGE_BITS)
        page_beats = page_bytes[exact_log2(self._config.port_bytes) :]
        placed, offset = self._chosen.i.payload, Signal.like(self.map.shift)
        fetched, parity, deciding = Signal(_PAGES), Signal(), Signal()
        m.d.comb += wanted.length.eq(page_beats)
        self._answer(m, deciding, needs, parity, placed - offset)

        def rotate(then: str) -> None:
            m.d.comb += self._rotating.eq(1)
            m.d.sync += place.eq(place + 1)
            with m.If(place == len(needs) - 1):
                m.d.sync += [place.eq(0), page.eq(0)]
                m.next = then

        with m.FSM():
            with m.State("idle"), m.If(self.job.valid & scored & self._starts.o.valid):
                m.d.sync += [wanted.address.eq(self._starts.o.payload), offset.eq(0)]
                m.next = "load"
            with m.State("load"):
                rotate("rise")
            with m.State("rise"):
                m.d.comb += self._rising.eq(1)
                m.d.sync += page.eq(page + 1)
                with m.If(page == job.last_page):
                    m.next = "risen"
            with m.State("risen"):
                m.next = "store"
            with m.State("store"):
                m.d.comb += self._storing.eq(1)
                rotate("read")
            with m.State("read"):
                m.next = "compare"
            with m.State("compare"):
                m.next = "decide"
            with m.State("decide"):
                m.d.comb += deciding.eq(1)
                m.next = "next"
                with m.If(needs.any() & ~fetched.bit_select(page, 1)):
                    m.next = "fetch"
            with m.State("fetch"):
                m.d.comb += self.spans.valid.eq(1)
                with m.If(self.spans.ready):
                    m.d.sync += [fetched.bit_select(page, 1).eq(1), placed.eq(placed + page_beats)]
                    m.next = "next"
            with m.State("next"):
                m.d.sync += [page.eq(page + 1), offset.eq(offset + page_beats)]
                m.d.sync += wanted.address.eq(wanted.address + page_bytes)
                m.next = "read"
                with m.If(page == job.last_page):
                    m.next = "done"
            with m.State("done"):
                m.d.comb += [self._chosen.i.valid.eq(1), self.job.ready.eq(1)]
                m.d.comb += self._starts.o.ready.eq(job.release)
                m.d.sync += self._bank.eq(~self._bank)
                with m.If(job.release):
                    m.d.sync += [fetched.eq(0), placed.eq(0), parity.eq(~parity)]
                m.next = "idle"

    def _answer(
        self, m: Module, deciding: Value, needs: Value, parity: Value, shift: Value
    ) -> None:
        """The lanes are at most two jobs behind, and so at most two blocks."""
        out, bank, block = self.map, Signal(name="visited_bank"), Signal(name="visited_block")
        m.d.sync += [bank.eq(bank ^ fired(out.beats)), block.eq(block ^ (out.leaving & out.paging))]
        for name, answer, enable, value, filled, visited in (
            ("skips", out.skipped, deciding, ~needs, self._bank, bank),
            ("shifts", out.shift, self.spans.valid, shift, parity, block),
        ):
            write, read = self._table(m, name, len(answer), 2 * _PAGES)
            m.d.comb += [write.en.eq(enable), write.addr.eq(Cat(self._page, filled))]
            m.d.comb += [write.data.eq(value), read.addr.eq(Cat(out.page, visited))]
            m.d.sync += answer.eq(Mux(out.paging, read.data, 0))
