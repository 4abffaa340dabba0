"""The last stage of ATTEND: merging a query's segments by the online-softmax rule."""

from collections.abc import Iterable, Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ...spec.config import Config
from ...spec.numbers import EXPONENT_BIAS
from ..lib import records
from ..lib.arithmetic import FLOAT, add, from_integer, multiply, reciprocal, scale_down
from ..lib.buffers import RamSize, SplitRam, outlet
from ..lib.pipeline import Stage, Timed, registered, shared
from .records import PEAKS, WHOLE, summed_chunk
from .softmax import WEIGHT_BITS
from .values import Readout, readout, readout_latency


def running_sums(config: Config) -> RamSize:
    depth = config.tokens // config.merge_lanes * config.merge_words
    return RamSize(data.ArrayLayout(FLOAT, config.merge_lanes), depth, config.uram)


class _Step(NamedTuple):
    """One sum of each query of a run: first their denominators, then the chunk's elements."""

    valid: Timed
    denominator: Timed
    keep: Timed  # every chunk brings the denominator, and the last one's is kept
    run_end: Timed  # of the last chunk
    job_end: Timed
    query: Timed  # the run's place among the running peaks
    state: Timed  # the sum's among the running sums
    nodes: Timed  # the run's first
    destination: Timed


class Merger(wiring.Component):
    """Reads a chunk's sums run by run. Lane n of `merge_lanes` serves the nodes n modulo that.

    Peaks are whole powers of two, so rescaling a running sum only lowers its exponent. After a
    query's last segment, its sums leave divided by its denominator.
    """

    chunks: stream.Interface
    readout: Readout
    attended: stream.Interface
    job_done: Signal
    empty: Signal

    def __init__(self, config: Config) -> None:
        self._config, self._lane_bits = config, exact_log2(config.merge_lanes)
        super().__init__(
            {
                "chunks": In(stream.Signature(summed_chunk(config))),
                "readout": Out(readout(config)),
                "attended": Out(stream.Signature(records.attended(config))),
                "job_done": Out(1),
                "empty": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        run, room, stored = Signal(range(self._config.attention_queries)), Signal(), Signal()
        queries = records.elements(self.chunks.payload.job.queries)
        in_run = registered(m, "in_run", Cat(x.present & (x.run == run) for x in queries))
        step = self._walk(m, run, in_run, room, stored)

        state = SplitRam(m, "state", running_sums(self._config), FLOAT.width)
        earlier = state.read(step.state)
        active, leaving, merged = [], [], []
        for lane in range(self._config.merge_lanes):
            mine = Cat(x.node[: self._lane_bits] == lane for x in queries)
            chosen = Stage(m, 0).wire("chosen", registered(m, "chosen", in_run & mine))
            first, last = (self._of_query(m, chosen, (x[k] for x in queries)) for k in _ENDS)
            active.append(Stage(m, 0).wire("active", chosen.value.any()))
            leaving.append(last)
            own = Timed(earlier.value[lane], earlier.time, "earlier")
            merged.append(self._merge(m, step, chosen, first, own))

        s = Stage.after(m, *merged)
        lanes = Mux(s[step.keep], Cat(s[x] for x in active), 0)
        state.write(lanes, s[step.state], Cat(s[x] for x in merged))
        m.d.comb += stored.eq(s[step.job_end])
        self._send(m, step, leaving, [self._divide(m, step, x) for x in merged], room)
        return m

    def _walk(self, m: Module, run: Signal, in_run: Value, room: Value, stored: Value) -> _Step:
        """A job's sums must be `stored` before the next job can read them."""
        config, chunk, port = self._config, self.chunks.payload, self.readout
        queries, stepping, left = (
            records.elements(chunk.job.queries),
            Signal(),
            Signal.like(chunk.lanes),
        )
        group, member, offset = (
            registered(m, name, _pick(in_run, values))
            for name, values in (
                ("group", [x.node[self._lane_bits :] for x in queries]),
                ("member", [x.member for x in queries]),
                ("offset", [x.offset for x in queries]),
            )
        )
        run_end, last_run = stepping & (left == 0), run == chunk.job.last_run
        with m.FSM():
            with m.State("idle"), m.If(self.chunks.valid):
                m.next = "choose"
            with m.State("choose"):
                m.d.sync += [port.denominator.eq(1), port.lane.eq(-1), left.eq(chunk.lanes)]
                m.next = "read"
            with m.State("read"), m.If(room):
                m.d.comb += stepping.eq(1)
                m.d.sync += [port.denominator.eq(0), port.lane.eq(port.lane + 1), left.eq(left - 1)]
                with m.If(run_end):
                    m.d.sync += run.eq(Mux(last_run, 0, run + 1))
                    m.d.comb += self.chunks.ready.eq(last_run)
                    m.next = "idle"
                    with m.If(last_run & chunk.last):
                        m.next = "settle"
            with m.State("settle"), m.If(stored):
                m.next = "idle"

        s, denominators = Stage(m, 0), config.merge_words - config.max_query_group
        element = s.register("element", offset + Cat(port.lane, chunk["index"]))
        denominator, members = s.wire("denominator", port.denominator), s.wire("member", member)
        groups, origin = s.wire("group", group), s.wire("origin", chunk.job.destination)
        later = s.next()
        word = Mux(later[denominator], denominators + later[members], later[element])
        return _Step(
            valid=s.wire("valid", stepping),
            denominator=denominator,
            keep=s.wire("keep", stepping & (chunk.last | ~port.denominator)),
            run_end=s.wire("run_end", run_end & chunk.last),
            job_end=s.wire("job_end", run_end & chunk.last & last_run),
            query=s.wire("query", Cat(member, group)),
            state=later.register(
                "state",
                (word * (config.tokens // config.merge_lanes) + later[groups])[
                    : (running_sums(config).depth - 1).bit_length()
                ],
            ),
            nodes=s.wire("nodes", group.shift_left(self._lane_bits)),
            destination=later.register(
                "destination", (later[origin] + later[element])[: len(origin.value)]
            ),
        )

    def _of_query(self, m: Module, chosen: Timed, values: Iterable[Value]) -> Timed:
        return Stage(m, 0).register("field", _pick(chosen.value, list(values)))

    def _merge(self, m: Module, step: _Step, chosen: Timed, first: Timed, earlier: Timed) -> Timed:
        """One lane's running sum, with the segment's added. Twin of `attend`."""
        s = Stage(m, readout_latency(self._config))
        total = s.register("total", _pick(s[chosen], records.elements(self.readout.sums)))
        peaks = records.elements(self.chunks.payload.peaks)
        plain, scaled = (self._of_query(m, chosen, (x[k] for x in peaks)) for k in PEAKS.members)
        old, peak = self._raise_peak(m, step, chosen, first, plain)

        # The power of two that the integer sum is in units of.
        s = Stage.after(m, plain)
        offsets = WEIGHT_BITS - 1, EXPONENT_BIAS + WEIGHT_BITS - 2
        unit = s.register(
            "unit", Mux(s[step.denominator], s[plain] - offsets[0], s[scaled] - offsets[1])
        )

        s = Stage.after(m, peak)
        fall, power = s.register("fall", s[peak] - s[old]), s.register("power", s[unit] - s[peak])

        s = s.next()
        places = s.register("places", Mux(s[first] | s[fall][8:].any(), 255, s[fall][:8]))
        limited = shared(m, "limited", Mux(s[power] < -256, -256, s[power]), signed(9))
        added = from_integer(m, total, s.register("power", limited))
        return add(m, scale_down(m, earlier, places), added)

    def _raise_peak(
        self, m: Module, step: _Step, chosen: Timed, first: Timed, plain: Timed
    ) -> tuple[Timed, Timed]:
        """The query's largest whole score before this segment, and with it."""
        peaks = Memory(shape=WHOLE, depth=1 << len(step.query.value), init=[])
        m.submodules += peaks
        write, read = peaks.write_port(), peaks.read_port(domain="comb")
        m.d.comb += read.addr.eq(step.query.value)
        start = Stage(m, 0)
        old, active = start.register("old", read.data), start.wire("active", chosen.value.any())

        s = Stage.after(m, old, plain)
        peak = s.register("peak", Mux(s[first] | (s[plain] > s[old]), s[plain], s[old]))
        s = s.next()
        m.d.comb += [write.addr.eq(s[step.query]), write.data.eq(s[peak])]
        m.d.comb += write.en.eq(s[step.run_end] & s[active])
        return old, peak

    def _divide(self, m: Module, step: _Step, merged: Timed) -> Timed:
        inverse, divisor = reciprocal(m, merged), Signal(FLOAT, reset_less=True)
        s = Stage.after(m, inverse)
        with m.If(s[step.valid] & s[step.denominator]):
            m.d.sync += divisor.eq(s[inverse])
        return multiply(m, merged, s.wire("divisor", divisor))

    def _send(
        self, m: Module, step: _Step, leaving: list[Timed], results: list[Timed], room: Signal
    ) -> None:
        s = Stage.after(m, *results)
        out, has_room, empty = outlet(m, "outlet", self.attended, s.time + 1)
        lanes = Cat(s[x] for x in leaving)
        m.d.comb += [
            out.valid.eq(s[step.valid] & ~s[step.denominator] & lanes.any()),
            out.payload.value.eq(Cat(s[x] for x in results)),
            out.payload.node.eq(s[step.nodes]),
            out.payload.address.eq(s[step.destination]),
            room.eq(has_room),
            self.job_done.eq(s[step.job_end]),
            self.empty.eq(empty),
        ]
        if len(leaving) > 1:
            m.d.comb += out.payload.mask.eq(lanes)


_ENDS = ("first", "last")


def _pick(chosen: Value, values: Sequence[Value]) -> Value:
    """The value of the chosen query, or zero. Several may be chosen if they agree."""
    picked = reduce(or_, (Mux(chosen[k], x.as_unsigned(), 0) for k, x in enumerate(values)))
    picked = picked[: len(values[0])]
    return picked.as_signed() if values[0].shape().signed else picked
