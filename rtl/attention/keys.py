"""A job's visit to the keys: each row meets all of the job's queries, and gives each a score."""

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ...spec.config import SEGMENT, Config
from ...spec.layout import SCALE_PAIR_BYTES
from ...spec.numbers import FLOAT_BITS, SCORE_BITS, SCORE_FRACTION
from ..lib import records
from ..lib.adders import add_tree
from ..lib.arithmetic import from_integer, multiply, to_fixed
from ..lib.buffers import Ram, RamSize, count
from ..lib.pipeline import Stage, Timed
from .geometry import geometry
from .queries import query_chunks
from .records import SCORE_BANKS, key_job, score_flow
from .rings import Ring, Visit

_SCALE_PAIR = data.StructLayout({"key": 32, "value": 32})


def partial_dots(config: Config) -> RamSize:
    dot = signed((128 * 128 * config.max_head_size).bit_length() + 1)
    return RamSize(data.ArrayLayout(dot, config.attention_queries), SEGMENT)


def _stored_float(word: Value) -> Value:
    return word[-FLOAT_BITS:]


class KeyLanes(wiring.Component):
    """`attention_queries` x `attention_lanes` multipliers, and one row a cycle.

    A chunk of each query stays in its multipliers while the rows stream past, and a row's dot
    products add up in a RAM. In the last chunk they leave as `scores`, at most SCORE_BANKS jobs
    ahead of the pulses on `bank_freed`.
    """

    geometry: data.View
    job: stream.Interface
    queries: stream.Interface
    scores: data.View
    bank_freed: Signal
    starved: Signal

    def __init__(self, config: Config) -> None:
        self._config = config
        self.keys, self.scales = Ring.for_rows(config), Ring.for_scales(config)
        super().__init__(
            {
                "geometry": In(geometry(config)),
                "job": In(stream.Signature(key_job(config))),
                "queries": In(stream.Signature(query_chunks(config))),
                "scores": Out(score_flow(config)),
                "bank_freed": In(1),
                "starved": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.keys, m.submodules.scales = self.keys, self.scales
        job, visit = self.job.payload, Visit(m, self._config, self.job, self.geometry)
        keys = visit.rows(self.keys, job["keys"], self.geometry["keys"])
        scales = visit.read(self.scales, job.scales, SCALE_PAIR_BYTES, 0, keys.time)
        queries = self._take_queries(m, visit, Stage.after(m, keys))
        dots = self._add_chunks(m, visit, [self._multiply(m, keys, x.elements) for x in queries])

        s = Stage.after(m, scales)
        pair = _SCALE_PAIR(s[scales])
        key_scale = s.wire("key_scale", _stored_float(pair.key))
        scores = [
            self._score(m, dot, s.wire("query_scale", _stored_float(query.scale[0])), key_scale)
            for dot, query in zip(dots, queries, strict=True)
        ]
        self._send(m, visit, scores, s.wire("value_scale", _stored_float(pair.value)))
        m.d.comb += self.starved.eq(visit.starved)
        return m

    def _take_queries(self, m: Module, visit: Visit, arrival: Stage) -> list[data.View]:
        """The queries' next chunk takes its place just as the chunk's first row arrives."""
        taken, claimed = arrival[Stage(m, 0).wire("starting", visit.starting)], Signal()
        m.d.sync += claimed.eq(visit.starting | claimed & ~taken)
        m.d.comb += self.queries.ready.eq(taken)
        current = [
            data.View(
                query.shape(), Signal(len(query.as_value()), name=f"query_{index}", reset_less=True)
            )
            for index, query in enumerate(self.queries.payload)
        ]
        with m.If(taken):
            m.d.sync += [x.eq(y) for x, y in zip(current, self.queries.payload, strict=True)]

        free_banks = Signal(range(SCORE_BANKS + 1), init=SCORE_BANKS)
        scoring = visit.chunk == self.geometry.last_chunk
        count(m, free_banks, self.bank_freed, visit.starting & scoring)
        m.d.comb += visit.may_start.eq(
            self.queries.valid & ~claimed & (free_banks.any() | ~scoring)
        )
        return current

    def _multiply(self, m: Module, keys: Timed, query: data.View) -> Timed:
        s = Stage.after(m, keys)
        products = [
            s.register("product", s[keys].word_select(lane, 8).as_signed() * element)
            for lane, element in enumerate(records.elements(query))
        ]
        # A multiplier's own adder takes the first level.
        pairs = [add_tree(m, products[k : k + 2], "dot") for k in range(0, len(products), 2)]
        return add_tree(m, pairs, "dot", simd=self._config.uram)

    def _add_chunks(self, m: Module, visit: Visit, parts: list[Timed]) -> list[Timed]:
        s, size = Stage(m, 0), partial_dots(self._config)
        step, row = s.wire("step", visit.step), s.wire("row", visit.row)
        first, ram = s.wire("first_chunk", visit.first_chunk), Ram.of(m, "partial", size)
        s = Stage.after(m, *parts).previous(Ram.READ_LATENCY)
        earlier = ram.read(s.wire("row", s[row]))

        s = Stage.after(m, earlier)
        totals = [
            s.register("total", (Mux(s[first], 0, x) + s[part])[: len(x)].as_signed())
            for x, part in zip(s[earlier], parts, strict=True)
        ]
        s = s.next()
        ram.write(s[step], s[row], Cat(s[total] for total in totals))
        return totals

    def _score(self, m: Module, dot: Timed, query_scale: Timed, key_scale: Timed) -> Timed:
        scaled = multiply(m, from_integer(m, dot), multiply(m, query_scale, key_scale))
        return to_fixed(m, scaled, SCORE_BITS, SCORE_FRACTION)

    def _mask(self, m: Module, visit: Visit) -> list[Timed]:
        """Whether each query sees the step's row."""
        s, job = Stage(m, 0), self.job.payload
        node = s.register("node", visit.row - job.shared)
        paths = [s.register("path", mask.path) for mask in job.masks]
        in_window = [s.register("in_window", visit.row >= mask.hidden) for mask in job.masks]
        s = s.next()
        index = s[node][: (self._config.tokens - 1).bit_length()]
        return [
            s.register("visible", s[near] & ((s[node] < 0) | s[path].bit_select(index, 1)))
            for path, near in zip(paths, in_window, strict=True)
        ]

    def _send(self, m: Module, visit: Visit, scores: list[Timed], value_scale: Timed) -> None:
        s = Stage(m, 0)
        valid, last = (
            s.wire("scored", visit.step & visit.last_chunk),
            s.wire("last", visit.last_row),
        )
        s, out = Stage.after(m, *scores), self.scores
        m.d.comb += [out.valid.eq(s[valid]), out.last.eq(s[last])]
        m.d.comb += out.row.value_scale.eq(s[value_scale])
        for query, score, visible in zip(
            out.row.queries, scores, self._mask(m, visit), strict=True
        ):
            m.d.comb += [query.score.eq(s[score]), query.visible.eq(s[visible])]
