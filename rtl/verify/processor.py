"""The logit processor: the repetition penalty, then the offsets, then the masks."""

from amaranth import Array, Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ...spec.config import Config
from ...spec.numbers import FLOAT_MAX
from ...spec.sampling import Verification
from ..lib.arithmetic import add, constant, magnitude, multiply, sign
from ..lib.buffers import fired, outlet
from ..lib.pipeline import Stage, Timed, registered, shared
from ..lib.records import INDEX_BITS, batch, elements, layout_of, logits, samplers
from .marks import Marker, marks
from .offsets import Offsets
from .records import LOAN, Loan


class Processor(wiring.Component):
    """Twin of golden/verify_processor.py. It takes logits while `streaming`, and is `done` with
    its readers some time into `draining`. With `bypass`, it changes none.

    Few logits change, so the lanes share one multiplier and one adder. A beat takes a cycle, or a
    cycle for each lane if its token has an offset or has been seen.

    While `scoring`, it takes no logits, and says for each beat which lanes are `allowed`.
    """

    i: stream.Interface
    streaming: Signal
    draining: Signal
    scoring: Signal
    bypass: Signal
    verification: data.View
    samplers: data.View
    batch: data.View
    last_token: Signal
    last_node: Signal
    loans: list[Loan]
    allowed: stream.Interface
    o: stream.Interface
    done: Signal

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "i": In(stream.Signature(logits(config))),
                **dict.fromkeys(("streaming", "draining", "scoring", "bypass"), In(1)),
                "verification": In(layout_of(Verification)),
                "samplers": In(samplers(config)),
                "batch": In(batch(config)),
                "last_token": In(INDEX_BITS),
                "last_node": In(range(config.tokens)),
                "loans": Out(LOAN).array(1 + config.logit_processing),
                "allowed": Out(stream.Signature(config.vector_lanes)),
                "o": Out(stream.Signature(logits(config))),
                "done": Out(1, init=1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        lineages, room = self._find_lineages(m), Signal()
        marked, offsets = self._mark(m, lineages), self._read_offsets(m, lineages)
        admitting = registered(m, "admitting", self.streaming & room) & marked.valid
        changes, lane = marked.payload.some, Signal(range(self._config.vector_lanes))
        if offsets:
            admitting, changes = admitting & offsets.settled, changes | offsets.some
        step = shared(m, "step", self.i.valid & admitting)
        m.d.comb += [self.i.ready.eq(admitting & (lane.all() | ~changes))]
        m.d.comb += marked.ready.eq(fired(self.i))
        with m.If(step):
            m.d.sync += lane.eq(Mux(self.i.ready, 0, lane + 1))

        s, beat = Stage(m, 0), self.i.payload
        index, turn = s.wire("index", beat.index), s.wire("turn", beat.turn)
        result = self._change(m, lane, marked.payload.seen, offsets)
        values = self._merge(m, result, s.wire("lane", lane), marked.payload.allowed, step)
        taken, s = s.wire("taken", fired(self.i)), Stage.after(m, values)
        queue, has_room, _ = outlet(m, "queue", self.o, s.time + 2)
        m.d.comb += [
            room.eq(has_room),
            queue.valid.eq(s[taken]),
            queue.payload.values.eq(s[values]),
            queue.payload.index.eq(s[index]),
            queue.payload.turn.eq(s[turn]),
        ]
        return m

    def _find_lineages(self, m: Module) -> Value:
        """They settle in a cycle for each node."""
        nodes, root, lineages = elements(self.batch.nodes), Const(0), []
        for n, node in enumerate(nodes):
            root = registered(m, "root", Mux(node.root, n, root)) if n else root
            own = registered(m, "lineage", (node.path[: n + 1] << root)[: n + 1])
            lineages.append(Cat(own, Const(0, len(nodes) - 1 - n)))
        return Cat(lineages)

    def _mark(self, m: Module, lineages: Value) -> stream.Interface:
        """When it has nothing to mark, the marker rests, since a sieve may leave out logits."""
        config, wanted = self._config, self.verification
        m.submodules.marker = marker = Marker(config)
        wiring.connect(m, marker.loan, wiring.flipped(self.loans[0]))
        masked = wanted.masked & config.logit_processing & ~self.bypass
        penalise = wanted.penalise & ~self.bypass & ~self.scoring
        marking = registered(m, "marking", masked | penalise)
        scoring = Stage(m, 3)[Timed(self.scoring, name="scoring")]  # once the vocabulary is known
        m.d.sync += [
            marker.masked.eq(masked),
            marker.penalise.eq(penalise),
            marker.running.eq(marking & (self.streaming | self.scoring & scoring)),
        ]
        marked = stream.Signature(marks(config)).create()
        m.d.comb += [
            marker.masks.eq(wanted.masks),
            marker.histories.eq(wanted.histories),
            marker.last_token.eq(self.last_token),
            marker.last_node.eq(self.last_node),
            marker.batch.eq(self.batch),
            marker.lineages.eq(lineages),
            marker.o.ready.eq(marked.ready | self.allowed.ready),
            marked.valid.eq(marker.o.valid | ~marking),
            marked.payload.allowed.eq(-1),
            self.allowed.valid.eq(marked.valid & scoring),
            self.allowed.payload.eq(marked.payload.allowed),
        ]
        with m.If(marking):
            m.d.comb += marked.payload.eq(marker.o.payload)
        return marked

    def _read_offsets(self, m: Module, lineages: Value) -> Offsets | None:
        if not self._config.logit_processing:
            return None
        m.submodules.offsets = offsets = Offsets(self._config)
        wiring.connect(m, offsets.loan, wiring.flipped(self.loans[1]))
        m.d.sync += [
            offsets.running.eq(self.streaming | self.draining),
            offsets.rushing.eq(self.draining),
            offsets.count.eq(Mux(self.bypass, 0, self.verification.offset_count)),
        ]
        m.d.comb += [
            offsets.address.eq(self.verification.offsets),
            offsets.lineages.eq(lineages),
            offsets.passed.eq(fired(self.i) & (self.i.payload.turn == self.batch.last_turn)),
            self.done.eq(offsets.done),
        ]
        return offsets

    def _change(self, m: Module, lane: Value, seen: Value, offsets: Offsets | None) -> Timed:
        """The logit of one lane."""
        s, beat = Stage(m, 0), self.i.payload
        node, every = Cat(lane, beat.turn), elements(self.samplers)
        logit = s.register("logit", Array(elements(beat.values))[lane].as_unsigned())
        hit = s.register("seen", seen.bit_select(lane, 1))
        term = offsets and s.register("term", Array(elements(offsets.terms))[node].as_unsigned())
        node = s.register("node", node)

        s = s.next()
        factors = Array(Cat(magnitude(x.positive), magnitude(x.negative)) for x in every)
        both = shared(m, "factors", factors[s[node]].as_unsigned())
        factor = Cat(both.word_select(sign(s[logit]), len(both) // 2), 0)
        scaled = multiply(m, logit, s.register("factor", Mux(s[hit], factor, constant(1))))
        return add(m, scaled, term) if term else scaled

    def _merge(self, m: Module, result: Timed, lane: Timed, allowed: Value, step: Value) -> Timed:
        """Each lane holds its logit until its result comes, and then that."""
        s, middle = Stage.after(m, result), Stage(m, result.time // 2)
        stepped, values = Timed(step, name="step"), []
        for index, logit in enumerate(elements(self.i.payload.values)):
            may = Timed(allowed[index], name="allowed") if self._config.logit_processing else 1
            other = constant(-FLOAT_MAX)
            if index:  # on the way, where a register's set or reset does it for nothing
                own = Timed(logit, name="logit")
                other = s[middle.register("kept", Mux(middle[may], middle[own], other))]
            value = Signal.like(logit, name="value", reset_less=True)
            loads, changed = s[stepped] & (s[lane] <= index), s[may] & (s[lane] == index)
            with m.If(loads):
                m.d.sync += value.eq(Mux(changed, s[result], other))
            values.append(value)
        return s.next().wire("values", Cat(values))
