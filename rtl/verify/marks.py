"""Says of each logit, before it comes, whether its node has seen its token and may sample it."""

from amaranth import Array, Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ...spec.config import Config
from ...spec.sampling import CHUNK_TOKENS, HISTORIES, mask_pitch
from ..lib.buffers import Ram, RamSize, outlet
from ..lib.pipeline import Stage, Timed, registered
from ..lib.records import INDEX_BITS, batch, elements, lane_and_turn
from .records import LOAN, Loan

_CHUNK_BITS, _CHUNK_WORDS = exact_log2(CHUNK_TOKENS), CHUNK_TOKENS // 32


def marks(config: Config) -> data.StructLayout:
    """For one beat of logits. `some` of the lanes have `seen` its token."""
    lanes = config.vector_lanes
    return data.StructLayout({"allowed": lanes, "seen": lanes, "some": 1})


def mask_ram(config: Config) -> RamSize:
    """A chunk of the mask of each node that a lane serves."""
    copies = config.vector_lanes * config.logit_processing
    return RamSize(32, _CHUNK_WORDS * config.token_groups, copies=copies)


class Marker(wiring.Component):
    """Goes through the vocabulary once when `running` rises, a beat a cycle.

    One reader serves it. For each chunk of tokens that brings every node's share of its mask, if
    `masked`, and then their histories, if `penalise`. Bit k of `lineages[n]` says that node k is
    node n or an ancestor.
    """

    running: Signal
    masked: Signal
    penalise: Signal
    masks: Signal
    histories: Signal
    last_token: Signal
    last_node: Signal
    batch: data.View
    lineages: data.View
    loan: Loan
    o: stream.Interface

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                **dict.fromkeys(("running", "masked", "penalise"), In(1)),
                **dict.fromkeys(("masks", "histories"), In(32)),
                "last_token": In(INDEX_BITS),
                "last_node": In(range(config.tokens)),
                "batch": In(batch(config)),
                "lineages": In(data.ArrayLayout(config.tokens, config.tokens)),
                "loan": Out(LOAN),
                "o": Out(stream.Signature(marks(config))),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, room = self._config, Signal()
        self._token, self._turn = Signal(INDEX_BITS), Signal(range(config.token_groups))
        loading, place = Signal(), Signal(range(_CHUNK_WORDS * config.tokens))
        self._ask(m)
        step = self._walk(m, room, loading, place)
        seen, allowed = self._find_seen(m), self._find_allowed(m, loading, place)

        s = Stage.after(m, seen, allowed)
        queue, has_room, _ = outlet(m, "queue", self.o, s.time + 1)
        m.d.comb += [
            room.eq(has_room),
            queue.valid.eq(s[step]),
            queue.payload.allowed.eq(s[allowed]),
            queue.payload.seen.eq(s[seen]),
            queue.payload.some.eq(s[seen].any()),
        ]
        return m

    def _ask(self, m: Module) -> None:
        config, spans = self._config, self.loan.spans
        chunk, node = Signal(INDEX_BITS - _CHUNK_BITS), Signal.like(self.last_node)
        last = registered(m, "last_chunk", chunk == self.last_token[_CHUNK_BITS:])
        base, words = self.histories[2:], chunk.shift_left(_CHUNK_BITS - 1)
        length = Mux(last, self.last_token[1:_CHUNK_BITS] + 1, CHUNK_TOKENS // 2)
        of_masks = Signal()
        if config.logit_processing:
            number = Array(x.mask for x in self.batch.nodes)[node].as_unsigned()
            chunks = mask_pitch(config) // (4 * _CHUNK_WORDS)
            place = Cat(chunk[: exact_log2(chunks)], registered(m, "number", number))
            base = Mux(of_masks, self.masks[2:], base)
            words = Mux(of_masks, place * _CHUNK_WORDS, words)
            length = Mux(of_masks, _CHUNK_WORDS, length)
        m.d.comb += [spans.payload.address[2:].eq(base + words), spans.payload.length.eq(length)]
        with m.FSM():
            with m.State("idle"):
                m.d.sync += [chunk.eq(0), node.eq(0), of_masks.eq(self.masked)]
                with m.If(self.running):
                    m.next = "settle"
            with m.State("settle"):
                m.next = "ask"
            with m.State("ask"):
                m.d.comb += spans.valid.eq(of_masks | self.penalise)
                with m.If(spans.ready):
                    m.next = "settle"
                    with m.If(of_masks & (node != self.last_node)):
                        m.d.sync += node.eq(node + 1)
                    with m.Elif(of_masks):
                        m.d.sync += [node.eq(0), of_masks.eq(0)]
                    with m.Elif(last):
                        m.next = "done"
                    with m.Else():
                        m.d.sync += [chunk.eq(chunk + 1), of_masks.eq(self.masked)]
            with m.State("done"), m.If(~self.running):
                m.next = "idle"

    def _walk(self, m: Module, room: Value, loading: Signal, place: Signal) -> Timed:
        """Returns the cycles in which a beat's marks start."""
        token, turn, words, step = self._token, self._turn, self.loan.words, Signal()
        last_turn, final = turn == self.batch.last_turn, Signal()
        before_last = registered(m, "before_last", (self.last_token - 1)[:INDEX_BITS])

        def begin_chunk() -> None:
            m.next = "mark"
            if self._config.logit_processing:
                with m.If(self.masked):
                    m.next = "load"

        with m.FSM():
            with m.State("idle"):
                m.d.sync += [token.eq(0), turn.eq(0), final.eq(self.last_token == 0)]
                with m.If(self.running):
                    begin_chunk()
            if self._config.logit_processing:
                with m.State("load"), m.If(words.valid):
                    m.d.comb += [words.ready.eq(1), loading.eq(1)]
                    m.d.sync += place.eq(place + 1)
                    with m.If(place == Cat(Const(-1, exact_log2(_CHUNK_WORDS)), self.last_node)):
                        m.d.sync += place.eq(0)
                        m.next = "mark"
            with m.State("mark"), m.If(room & (words.valid | ~self.penalise)):
                m.d.comb += step.eq(1)
                m.d.sync += turn.eq(Mux(last_turn, 0, turn + 1))
                with m.If(last_turn):
                    m.d.comb += words.ready.eq(self.penalise & (token[0] | final))
                    m.d.sync += [token.eq(token + 1), final.eq(token == before_last)]
                    with m.If(final):
                        m.next = "done"
                    with m.Elif(token[:_CHUNK_BITS].all()):
                        begin_chunk()
            with m.State("done"), m.If(~self.running):
                m.next = "idle"
        return Timed(step, name="step")

    def _find_seen(self, m: Module) -> Timed:
        token, nodes, s = self._token, elements(self.batch.nodes), Stage(m, 0)
        entry = s.register("entry", self.loan.words.payload.word_select(token[0], HISTORIES))
        holders = s.register("holders", Cat(node.token == token for node in nodes))
        turn, lanes = s.wire("turn", self._turn), self._config.vector_lanes

        s, hits = s.next(), []
        for n, node in enumerate(nodes):
            hit = s[entry].bit_select(node.history, 1) | (s[holders] & self.lineages[n]).any()
            hits.append(hit & registered(m, "counts", self.penalise & (self.batch.count > n)))
        seen = s.register("seen", Cat(hits))
        s = s.next()
        return s.register("seen", s[seen].word_select(s[turn], lanes))

    def _find_allowed(self, m: Module, loading: Value, place: Value) -> Timed:
        config, s, word_bits = self._config, Stage(m, 0), exact_log2(_CHUNK_WORDS)
        if not config.logit_processing:
            return s.wire("allowed", Const(-1, config.vector_lanes))
        address = s.wire("address", Cat(self._token[5:_CHUNK_BITS], self._turn))
        bit, (lane, turn) = s.wire("bit", self._token[:5]), lane_and_turn(config, place[word_bits:])
        found = []
        for index in range(config.vector_lanes):
            ram = Ram.of(m, f"masks_{index}", mask_ram(config))
            own = loading & (lane == index)
            ram.write(own, Cat(place[:word_bits], turn), self.loan.words.payload)
            found.append(ram.read(address))
        s = Stage.after(m, *found)
        return s.register("allowed", Cat(s[x].bit_select(s[bit], 1) | ~self.masked for x in found))
