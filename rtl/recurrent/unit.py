"""The recurrent unit: Gated DeltaNet and Mamba-2, over a tree of tokens."""

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In

from ...spec.activations import TAILS
from ...spec.config import Config
from ...spec.isa import Recur
from ...spec.state import EXPONENT_ROWS, SCALARS, STATE_BIAS, STATE_BITS, TILE_WORDS, state_group
from ..attention.heads import head_banks
from ..bus.arbiter import share_read_port
from ..bus.ports import ReadPort, widened
from ..bus.readers import WordReader
from ..lib import records as common
from ..lib.arithmetic import curve_rom, from_integer, multiply
from ..lib.buffers import Queue, Ram, RamSize, count, fired
from ..lib.pipeline import Stage, Timed, registered, shared
from ..vector.flow import ScratchRead, lane_mask_and_turn, lanes_at
from . import columns, records
from .loader import Loader, two_heads
from .operands import Operands, operand_rams
from .ports import each_sequence, state_unit, write_groups
from .records import Part
from .sequences import sequence
from .walker import Walker


def _tiles(config: Config) -> RamSize:
    """A slot for each node."""
    return RamSize(records.word(config), config.tokens * TILE_WORDS)


def _waiting(config: Config) -> RamSize:
    """Words between the two looks at their column."""
    item = data.StructLayout({"word": records.word(config), "place": records.place(config)})
    return RamSize(item, TILE_WORDS)


def _leaving(config: Config) -> RamSize:
    return RamSize(records.word(config), TILE_WORDS)


def _arriving(config: Config) -> RamSize:
    """A block RAM's depth holds most states whole, so their writes wait behind no reads."""
    return RamSize(8 * config.port_bytes, 512)


class RecurrentUnit(wiring.Component):
    """Twin of golden/recurrent.py; docs/units/recurrent.md describes it.

    `heads` brings each node's query and key before the command. For each sequence and head, the
    loader gathers the tokens' operands. Then the state streams by once, a tile at a time, and
    every token takes its step on the tile while it is on chip.
    """

    command: stream.Interface
    batch: data.View
    states: data.View
    heads: stream.Interface
    source: ScratchRead
    result: data.View
    read: ReadPort
    write: stream.Interface

    def __init__(self, config: Config) -> None:
        self._config = config
        heads = In(common.quantised(config))
        super().__init__({**state_unit(config, Recur, state_group(config)), "heads": heads})

    @staticmethod
    def rams(config: Config) -> list[RamSize]:
        if not config.recurrent_lanes:
            return []
        own = (x(config) for x in (_tiles, _waiting, _leaving, _arriving))
        sigmoid = [curve_rom(TAILS)] * config.uram
        return [*own, *sigmoid, *operand_rams(config).values(), head_banks(two_heads(config))]

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, self._op = self._config, self.command.payload
        self._words = records.measure(m, config, self._op).words
        self._job = Signal(sequence(config), reset_less=True)  # with the head's own addresses
        self._head, self._opening = Signal.like(self._op.heads), Signal()
        m.submodules.loader = loader = Loader(config)
        m.submodules.walker = walker = Walker(config)
        m.submodules.leaving = leaving = Queue.of(_leaving(config))
        tiles, operands = Ram.of(m, "tiles", _tiles(config)), Operands(m, config, loader.o)
        wiring.connect(m, wiring.flipped(self.heads), loader.heads)
        wiring.connect(m, loader.source, wiring.flipped(self.source))
        m.d.comb += [loader.command.payload.eq(self._head), walker.batch.eq(self.batch)]
        for part in (loader, walker):
            m.d.comb += [part.op.eq(self._op), part.job.eq(self._job)]

        visits = self._take_words(m, walker.o, self._read_state(m, loader.read), leaving.o, tiles)
        waiting, ready = self._look(m, operands, *visits)
        busy = self._update(m, operands, waiting, ready, tiles, walker.written, leaving.i)
        busy |= self._write(m, leaving.o, loader)
        self._sequence(m, loader.command, walker.command, busy)
        return m

    def _sequence(
        self, m: Module, load: stream.Interface, walk: stream.Interface, busy: Value
    ) -> None:
        sequences, job, stride = each_sequence(m, self._config, self), self._job, self._op.stride
        last_head = registered(m, "last_head", self._head + 1 == self._op.heads)
        with m.FSM():
            with m.State("idle"):
                m.d.sync += [job.eq(sequences.payload), self._head.eq(0)]
                with m.If(sequences.valid):
                    m.next = "open"
            with m.State("open"):
                m.d.comb += self._opening.eq(1)
                m.next = "load"
            for state, command, following in (("load", load, "walk"), ("walk", walk, "drain")):
                with m.State(state):
                    m.d.comb += command.valid.eq(1)
                    with m.If(command.ready):
                        m.next = following
            with m.State("drain"), m.If(~busy):
                m.d.sync += [job.held.eq(job.held + stride), job.next.eq(job.next + stride)]
                m.d.sync += self._head.eq(self._head + 1)
                m.next = "open"
                with m.If(last_head):
                    m.next = "close"
            with m.State("close"):
                m.d.comb += sequences.ready.eq(1)
                m.next = "idle"

    def _read_state(self, m: Module, log: ReadPort) -> stream.Interface:
        config, words = self._config, self._words
        reader = WordReader(
            config, _arriving(config).depth, len(words), config.recurrent_lanes // 2
        )
        m.submodules.reader = reader
        share_read_port(m, config, self.read, log, reader.read)
        span = reader.spans
        m.d.comb += [span.payload.address.eq(self._job.held), span.payload.length.eq(words)]
        m.d.sync += span.valid.eq(self._opening | span.valid & ~span.ready)
        return reader.o

    def _take_words(
        self,
        m: Module,
        visits: stream.Interface,
        stored: stream.Interface,
        leaving: stream.Interface,
        tiles: Ram,
    ) -> tuple[Timed, Timed, Timed]:
        """The cycles in which a word starts, its place, and the word."""
        visit, promised = visits.payload, Signal(range(TILE_WORDS + 1))
        room = ~visit.place.saved | ~promised[-1]
        m.d.comb += [
            visits.ready.eq(room & (stored.valid | ~visit.from_memory)),
            stored.ready.eq(room & visits.valid & visit.from_memory),
        ]
        step = shared(m, "step", fired(visits))
        count(m, promised, step & visit.place.saved, fired(leaving))

        s = Stage(m, 0)
        valid, at = s.wire("valid", step), s.wire("place", visit.place)
        fetched = s.register("fetched", Mux(self._job.fresh, 0, stored.payload))
        from_memory = s.wire("from_memory", visit.from_memory)
        kept = tiles.read(s.wire("address", Cat(visit.place.address, visit.parent)))
        s = Stage.after(m, kept)
        return valid, at, s.register("word", Mux(s[from_memory], s[fetched], s[kept]))

    def _look(
        self, m: Module, operands: Operands, valid: Timed, at: Timed, word: Timed
    ) -> tuple[stream.Interface, stream.Interface]:
        """The first look. Returns the words again, and their columns' coefficients."""
        m.submodules.waiting = waiting = Queue.of(_waiting(self._config))
        m.submodules.ready = ready = Queue(columns.COEFFICIENTS, TILE_WORDS)
        s = Stage.after(m, word)
        first, last = Timed(at.value.chunk == 0, name="first"), Timed(at.value.last, name="last")
        stored = common.elements(records.word(self._config)(s[word]))
        integers = [s.wire("integer", x) for x in columns.without_exponent(stored, s[first])]
        m.d.comb += [waiting.i.valid.eq(s[valid]), waiting.i.payload.place.eq(s[at])]
        m.d.comb += waiting.i.payload.word.eq(Cat(x.value for x in integers))
        power, begins = Signal(EXPONENT_ROWS, reset_less=True), s[valid] & s[first]
        with m.If(begins):
            m.d.sync += power.eq(Cat(x[0] for x in stored[:EXPONENT_ROWS]))

        early = _delayed(s.previous(Ram.READ_LATENCY), at)
        recalled = columns.sum_column(
            m, valid, first, integers, operands.codes("keys", Part.KEY, early)
        )
        peak, late = (
            columns.peak_of(m, valid, first, integers),
            _delayed(Stage.after(m, recalled), at),
        )
        scalars = [operands.scalar(Part.SCALARS, index, late) for index in range(SCALARS)]
        power = s.next().wire("power", power)
        found = columns.coefficients(m, recalled, peak, power, operands.value(late), scalars)
        s = Stage.after(m, found)
        m.d.comb += [ready.i.valid.eq(s[valid] & s[last]), ready.i.payload.eq(s[found])]
        return waiting.o, ready.o

    def _update(
        self,
        m: Module,
        operands: Operands,
        waiting: stream.Interface,
        ready: stream.Interface,
        tiles: Ram,
        written: Signal,
        leaving: stream.Interface,
    ) -> Value:
        """The second look. Returns whether a result is still on its way."""
        place, start = waiting.payload.place, Stage(m, 0)
        valid, at = start.wire("valid", waiting.valid & ready.valid), start.wire("place", place)
        m.d.comb += [waiting.ready.eq(ready.valid), ready.ready.eq(waiting.valid & place.last)]
        first, factors = start.wire("first", place.chunk == 0), Timed(ready.payload.as_value())
        integers = [start.wire("integer", x) for x in waiting.payload.word]
        news = columns.updated(
            m, integers, operands.codes("keys_again", Part.KEY, at), first, factors
        )

        s = Stage.after(m, *news)
        power = s.wire("power", columns.COEFFICIENTS(s[factors]).exponent)
        marks = Cat(Cat(bit & s[first], Const(0, STATE_BITS - 1)) for bit in power.value)
        word = shared(m, "word", Cat(s[x] for x in news) | marks)
        tiles.write(s[valid], Cat(s[at].address, s[at].slot), word)
        m.d.comb += [
            written.eq(s[valid]),
            leaving.valid.eq(s[valid] & s[at].saved),
            leaving.payload.eq(word),
        ]

        query = operands.codes("queries", Part.QUERY, _delayed(s.previous(Ram.READ_LATENCY), at))
        total = columns.sum_column(m, valid, first, news, query)
        scale = operands.scalar(Part.QUERY_SCALE, 0, _delayed(Stage.after(m, total), at))
        result = multiply(m, from_integer(m, total, power, -STATE_BIAS), scale)
        self._give(m, result, valid, at)
        return Cat(Stage(m, age)[valid] for age in range(s.time, result.time + 1)).any()

    def _give(self, m: Module, result: Timed, valid: Timed, at: Timed) -> None:
        op, s = self._op, Stage.after(m, result)
        place, first = s[at], registered(m, "first", op.destination + self._head * op.value_size)
        lane, turn = lane_mask_and_turn(self._config, place.entry.node)
        lane = lanes_at(self._config, lane, first + place.column)
        m.d.sync += [
            self.result.values.eq(s[result].replicate(len(self.result.values))),
            self.result.lanes.eq(Mux(s[valid] & place.last & place.entry.own, lane, 0)),
            self.result.turn.eq(turn),
            self.result.address.eq(first + place.column),
        ]

    def _write(self, m: Module, leaving: stream.Interface, loader: Loader) -> Value:
        """The log while the loader runs, and then the state. Returns whether any of that is
        left.
        """
        words, log = state_group(self._config), loader.log
        state = stream.Signature(self.write.payload.shape()).create()
        part, left = (
            Signal(range(leaving.payload.shape().size // (32 * words))),
            Signal.like(self._words),
        )
        with m.If(self._opening):
            m.d.sync += left.eq(self._words)
        with m.Elif(fired(state)):
            m.d.sync += [part.eq(part + 1), left.eq(left - part.all())]
        write_groups(m, state, self._opening, self._job.next)
        m.submodules.out = out = Queue(self.write.payload.shape(), 2)
        wiring.connect(m, out.o, wiring.flipped(self.write))
        m.d.comb += [
            state.valid.eq(leaving.valid),
            state.payload.word.eq(leaving.payload.as_value().word_select(part, 32 * words)),
            state.payload.last.eq(part.all() & (left == 1)),
            leaving.ready.eq(state.ready & part.all()),
            out.i.valid.eq(state.valid | log.valid),
            out.i.payload.eq(state.payload),
            *(x.ready.eq(out.i.ready) for x in (state, log)),
        ]
        logged = widened(m, log.payload, words)
        with m.If(log.valid):
            names = ["address", "last", "word", "mask"][: 3 + (words > 1)]
            m.d.comb += [out.i.payload[name].eq(logged[name]) for name in names]
        return left.any() | out.stored.any() | out.o.valid


def _delayed(s: Stage, at: Timed) -> Timed:
    return s.wire("place", s[at])
