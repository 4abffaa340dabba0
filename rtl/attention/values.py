"""A job's visit to the values: each row, times each query's weight for it, summed in integers."""

from typing import Protocol

from amaranth import Array, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ...spec.config import Config, ceil_div
from ..lib.buffers import Ram, fired
from ..lib.pipeline import Stage, Timed
from ..lib.records import elements
from .geometry import geometry
from .pages import PAGE_BITS, PageMap, page_map
from .records import SUM, score_flow, summed_chunk, value_job
from .rings import Ring, Visit
from .softmax import ScoreBuffer, weights

# Bits of the lane's number that one stage of the read-out uses: a LUT6 chooses among four.
_SELECT_BITS = 2


def readout_latency(config: Config) -> int:
    return ceil_div(exact_log2(config.attention_lanes), _SELECT_BITS) + 1


class Readout(Protocol):
    """The type of a port with the signature `readout`."""

    signature: wiring.Signature
    lane: Signal
    denominator: Signal
    sums: data.View


def readout(config: Config) -> wiring.Signature:
    """Every query's sum of one lane, or of its weights alone, `readout_latency` cycles later."""
    return wiring.Signature(
        {
            "lane": Out(range(config.attention_lanes)),
            "denominator": Out(1),
            "sums": In(data.ArrayLayout(SUM, config.attention_queries)),
        }
    )


class ValueLanes(wiring.Component):
    """`attention_queries` x `attention_lanes` multiply-accumulators, and one row a cycle.

    At the end of a chunk the sums move to a second set of registers, where the merger reads them
    while the next chunk runs. `chunks` describes them, and taking it gives the registers back.
    """

    geometry: data.View
    job: stream.Interface
    scores: data.View
    bank_freed: Signal
    chunks: stream.Interface
    readout: Readout
    starved: Signal
    pages: PageMap

    def __init__(self, config: Config) -> None:
        self._config, self.values = config, Ring.for_rows(config)
        super().__init__(
            {
                "geometry": In(geometry(config)),
                "job": In(stream.Signature(value_job(config))),
                "scores": In(score_flow(config)),
                "bank_freed": Out(1),
                "chunks": Out(stream.Signature(summed_chunk(config))),
                "readout": In(readout(config)),
                "starved": Out(1),
                **({"pages": In(page_map(config))} if config.value_pages else {}),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.values = self.values
        m.submodules.buffer = buffer = ScoreBuffer(self._config)
        visit = Visit(m, self._config, self.job, self.geometry)
        weighted = self._weigh(m, visit, buffer)
        due = Stage.after(m, *(x["scaled"] for x in weighted)).time
        extent, shift = self._find_pages(m, visit)
        values = visit.rows(self.values, extent, self.geometry["values"], due, shift)

        end = Stage(m, 0).wire("end", visit.step & visit.last_row)
        active = Stage(m, 0).wire("active", visit.active)
        for weight, result in zip(weighted, elements(self.readout.sums), strict=True):
            s = Stage.after(m, values, weight["scaled"])
            terms = [
                s.register("term", s[values].word_select(lane, 8).as_signed() * s[weight["scaled"]])
                for lane in range(self._config.attention_lanes)
            ]
            s = s.next()
            terms = weight["plain"], *terms
            denominator, *sums = (self._accumulate(s, x, active, end) for x in terms)
            m.d.comb += result.eq(self._read_out(m, denominator, sums))
        self._hand_over(m, visit, buffer, end.value, Stage(m, values.time + 2)[end])
        return m

    def _find_pages(self, m: Module, visit: Visit) -> tuple[data.View, Timed | None]:
        """The block's extent in the ring, and how far the step's page has moved there."""
        job = self.job.payload
        if not self._config.value_pages:
            return job["values"], None
        pages, extent = self.pages, Signal.like(job["values"], name="extent")
        visit.hold(pages.paging & ~pages.beats.valid)
        m.d.comb += [
            extent.skip.eq(job["values"].skip),
            extent.beats.eq(Mux(pages.paging, pages.beats.payload, job["values"].beats)),
            pages.page.eq(visit.row[PAGE_BITS:]),
            pages.beats.ready.eq(fired(self.job)),
            pages.leaving.eq(fired(self.job) & job.release),
        ]
        return extent, Timed(pages.shift, 1, "shift")

    def _weigh(self, m: Module, visit: Visit, buffer: ScoreBuffer) -> list[dict[str, Timed]]:
        m.d.comb += [
            buffer.scores.eq(self.scores),
            buffer.row.eq(visit.row),
            buffer.peaks.ready.eq(fired(self.job)),
            visit.may_start.eq(buffer.peaks.valid),
            self.starved.eq(visit.starved & buffer.peaks.valid),
        ]
        m.d.sync += self.bank_freed.eq(fired(self.job))
        start, s, row = Stage(m, 0), Stage(m, Ram.READ_LATENCY), buffer.stored
        step, value_scale = start.wire("step", visit.step), s.wire("value_scale", row.value_scale)
        seen = [s[step] & query.visible for query in row.queries]
        if self._config.value_pages:
            skipped = s[Timed(self.pages.skipped, 1, "skipped")]
            seen = [x & ~y for x, y in zip(seen, skipped, strict=True)]
        return [
            weights(
                m,
                s.wire("counts", counts),
                s.wire("score", query.score),
                value_scale,
                start.wire("peaks", peaks),
            )
            for query, counts, peaks in zip(row.queries, seen, buffer.peaks.payload, strict=True)
        ]

    def _accumulate(self, s: Stage, term: Timed, active: Timed, end: Timed) -> Signal:
        """A chunk's waits have weights of zero. Between chunks, and so after a reset, it clears."""
        total, held = Signal(SUM, reset_less=True), Signal(SUM, reset_less=True)
        finished = s.next()[end]
        s.m.d.sync += total.eq(Mux(s[active], total + s[term], 0))
        with s.m.If(finished):
            s.m.d.sync += held.eq(total)
        return held

    def _read_out(self, m: Module, denominator: Value, sums: list[Signal]) -> Value:
        s, ways = Stage(m, 0), 1 << _SELECT_BITS
        lane = s.wire("lane", self.readout.lane)
        wanted, other = s.wire("wanted", self.readout.denominator), s.wire("other", denominator)
        while len(sums) > 1:
            select = s[lane][_SELECT_BITS * s.time :][: exact_log2(min(ways, len(sums)))]
            groups = (Array(sums[start : start + ways]) for start in range(0, len(sums), ways))
            sums = [s.register("sum", Value.cast(group[select])).value for group in groups]
            s = s.next()
        return s.register("sum", Mux(s[wanted], s[other], sums[0])).value

    def _hand_over(
        self, m: Module, visit: Visit, buffer: ScoreBuffer, ending: Value, finished: Value
    ) -> None:
        """A chunk may end only once the merger has done with the last one's sums."""
        chunk, lanes, occupied = self.chunks.payload, self._config.attention_lanes, Signal()
        m.d.comb += visit.may_end.eq(~occupied)
        with m.If(ending):
            m.d.sync += [
                occupied.eq(1),
                chunk["index"].eq(visit.chunk),
                chunk.last.eq(visit.last_chunk),
                chunk.lanes.eq(Mux(visit.last_chunk, self.geometry.last_lanes, lanes)),
                chunk.job.eq(self.job.payload.merge),
                chunk.peaks.eq(buffer.peaks.payload),
            ]
        with m.If(finished):
            m.d.sync += self.chunks.valid.eq(1)
        with m.If(fired(self.chunks)):
            m.d.sync += [self.chunks.valid.eq(0), occupied.eq(0)]
