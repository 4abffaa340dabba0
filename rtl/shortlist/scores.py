"""The logits in memory: SCORE writes them all, REFINE a few, and then they are read back.

A token's logits lie side by side, in whole groups of `config.write_words` nodes.
"""

from amaranth import Array, Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ...spec.config import BUCKETS, Config
from ...spec.layout import SCORE_ALIGNMENT
from ..bus.ports import ReadPort, covering_beats, read_port, side_bus, write_item
from ..bus.readers import WordReader
from ..lib import records
from ..lib.arithmetic import FLOAT, to_word
from ..lib.buffers import Queue, fired, outlet
from ..lib.pipeline import Stage, registered
from .buckets import BUCKET_BITS
from .gatherer import LISTED
from .sieve import Sieve, beat_groups

_LENGTH_BITS = records.INDEX_BITS + 5


def area(config: Config) -> data.StructLayout:
    """Where the logits lie, and how many there are. It holds still during an instruction."""
    return data.StructLayout(
        {"address": 32, "last_token": records.INDEX_BITS, "last_node": range(config.tokens)}
    )


def score_ports(config: Config) -> dict[str, wiring.Member]:
    """What reading the logits back needs."""
    if config.has_sieve:
        return {"read": Out(read_port(config)), "bars": In(records.bars(config))}
    return {"read": Out(read_port(side_bus(config)))}


class _Groups:
    """Counts through a token's groups of nodes. A beat of logits has one or more of them."""

    def __init__(self, m: Module, config: Config, place: data.View, step: Value) -> None:
        self.bits = exact_log2(config.write_words)
        self.index = Signal(range(config.tokens // config.write_words), name="group")
        self.last = self.index == place.last_node[self.bits :]
        self.count = registered(m, "groups", place.last_node[self.bits :] + 1)
        self.part = self.index[: exact_log2(config.vector_lanes // config.write_words)]
        self.turn = self.index[len(self.part) :]
        self.ends_beat = self.last | self.part.all()
        low = exact_log2(SCORE_ALIGNMENT)
        self.first_address = Cat(Const(0, low), place.address[low:])
        with m.If(step):
            m.d.sync += self.index.eq(Mux(self.last, 0, self.index + 1))


class ScoreWriter(wiring.Component):
    """Writes each logit of `i`. While `refining`, a row counts for one node and the `listed` token.

    `finished` pulses once the last has left.
    """

    i: stream.Interface
    listed: stream.Interface
    area: data.View
    refining: Signal
    write: stream.Interface
    finished: Signal

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "i": In(stream.Signature(records.logits(config))),
                "listed": In(stream.Signature(LISTED)),
                "area": In(area(config)),
                "refining": In(1),
                "write": Out(stream.Signature(write_item(config.write_words))),
                "finished": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        words, beat, refining = self._config.write_words, self.i.payload, self.refining
        room, s = Signal(), Stage(m, 0)
        step = s.wire("step", self.i.valid & room)
        groups = _Groups(m, self._config, self.area, step.value)
        m.d.comb += self.i.ready.eq(room & groups.ends_beat)
        m.d.comb += self.listed.ready.eq(step.value & groups.last & refining)

        owner, logits = beat.index[BUCKET_BITS:], list(beat.values)
        wanted = (
            Mux(refining, (node == owner) & self.listed.payload.real, node <= self.area.last_node)
            for node in (Cat(Const(k, groups.bits), groups.index) for k in range(words))
        )
        mask = s.register("mask", Cat(wanted))
        values = Array(Cat(logits[k : k + words]) for k in range(0, len(logits), words))
        values = s.register("values", values[groups.part].as_unsigned())
        last_row = Mux(
            refining,
            Cat(Const(BUCKETS - 1, BUCKET_BITS), self.area.last_node),
            self.area.last_token,
        )
        final = s.register("final", groups.last & (beat.index == registered(m, "last", last_row)))
        token = s.register("token", Mux(refining, self.listed.payload.token, beat.index))
        group = s.wire("group", groups.index)

        s = s.next()
        row = s.register("row", (s[token] * groups.count)[:_LENGTH_BITS])
        s = s.next()
        place = s.register("place", (s[row] + s[group])[:_LENGTH_BITS])
        s = s.next()
        # An item's address is that of its last word.
        offset = Cat(Const(0, 2), Const(words - 1, groups.bits), s[place])
        address = s.register("address", (groups.first_address + offset)[:32])

        s = s.next()
        out, has_room, empty = outlet(m, "outlet", self.write, s.time + 1)
        m.d.comb += [
            room.eq(has_room),
            out.valid.eq(s[step] & s[mask].any()),
            out.payload.address.eq(s[address]),
            out.payload.word.eq(
                Cat(to_word(s[values].word_select(k, FLOAT.width)) for k in range(words))
            ),
            out.payload.last.eq(refining | s[final]),
        ]
        if words > 1:
            m.d.comb += out.payload.mask.eq(s[mask])
        ending = Signal()
        m.d.sync += ending.eq(s[step] & s[final] | ending & ~empty)
        m.d.sync += self.finished.eq(ending & empty)
        return m


class ScoreReader(wiring.Component):
    """After `start`, gives every token's logits as a HEAD would. `finished` follows the last.

    With a sieve, it leaves out some tokens whose logits are all below their `bars`.
    """

    bars: data.View
    start: Signal
    area: data.View
    read: ReadPort
    o: stream.Interface
    finished: Signal

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "start": In(1),
                "area": In(area(config)),
                **score_ports(config),
                "o": Out(stream.Signature(records.logits(config))),
                "finished": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, words = self._config, self._config.write_words
        if config.has_sieve:
            reader = Sieve(config, _LENGTH_BITS)
            m.d.comb += [reader.bars.eq(self.bars), reader.last_node.eq(self.area.last_node)]
            arrived, item = reader.o.valid & ~reader.o.payload.skipped, reader.o.payload.words
        else:
            reader = WordReader(bus := side_bus(config), covering_beats(bus), _LENGTH_BITS, words)
            arrived, item = reader.o.valid, reader.o.payload
        m.submodules.reader = reader
        m.submodules.out = out = Queue(records.logits(config), 2)
        wiring.connect(m, reader.read, wiring.flipped(self.read))
        wiring.connect(m, out.o, wiring.flipped(self.o))
        groups, span = _Groups(m, config, self.area, arrived & reader.o.ready), reader.spans.payload
        vocab = registered(m, "vocab", self.area.last_token + 1)
        m.d.comb += span.address.eq(groups.first_address)
        m.d.sync += span.length.eq(vocab * groups.count)
        m.d.sync += reader.spans.valid.eq(self.start | reader.spans.valid & ~reader.spans.ready)

        beat, token = out.i.payload, Signal(records.INDEX_BITS)
        m.d.comb += reader.o.ready.eq(out.i.ready)
        with m.If(out.i.ready):
            m.d.sync += out.i.valid.eq(arrived & groups.ends_beat)
        with m.If(arrived & reader.o.ready):
            m.d.sync += [beat.turn.eq(groups.turn), beat.index.eq(token)]
            m.d.sync += token.eq(token + groups.last)
            for lane, value in enumerate(beat.values):
                part, word = divmod(lane, words)
                with m.If(groups.part == part):
                    m.d.sync += value.eq(item.word_select(word, 32)[-FLOAT.width :])
        if config.has_sieve:
            spans = Array(beat_groups(config) // (n + 1) for n in range(1 << len(groups.index)))
            tokens = registered(m, "tokens", Value.cast(spans[self.area.last_node[groups.bits :]]))
            with m.If(fired(reader.o) & ~arrived):
                m.d.sync += token.eq(token + tokens)
        with m.If(self.start):
            m.d.sync += token.eq(0)

        _, last_turn = records.lane_and_turn(config, self.area.last_node)
        given = self.o.payload
        last = (given.index == self.area.last_token) & (given.turn == last_turn)
        m.d.sync += self.finished.eq(fired(self.o) & last)
        return m
