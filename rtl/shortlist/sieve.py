"""Reads the logits back a beat a cycle, and leaves out the beats that no list would take."""

from amaranth import Array, Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ...spec.config import Config
from ..bus.ports import ReadPort, read_port, span
from ..bus.readers import BeatReader
from ..lib import records
from ..lib.buffers import Queue, RamSize, fired
from ..lib.pipeline import Stage, registered, shared

# A beat is kept if the top bits of a logit are no less than its bar's, which errs on the safe side.
_COMPARED_BITS = 16


def sieve_queue(config: Config) -> RamSize:
    return RamSize(8 * config.port_bytes, 4 * config.burst_beats, copies=int(config.has_sieve))


def beat_groups(config: Config) -> int:
    return config.beat_words // config.write_words


class Sieve(wiring.Component):
    """Streams one span of groups of `write_words` logits, as a `WordReader` would.

    If `bars` allows it, an item may instead say that a whole beat was `skipped`. That takes a span
    that starts on a beat, and beats of whole tokens. The first beat and the last are never skipped.
    """

    spans: stream.Interface
    bars: data.View
    last_node: Signal
    read: ReadPort
    o: stream.Interface

    def __init__(self, config: Config, length_bits: int) -> None:
        self._config = config
        item = data.StructLayout({"words": 32 * config.write_words, "skipped": 1})
        super().__init__(
            {
                "spans": In(stream.Signature(span(length_bits))),
                "bars": In(records.bars(config)),
                "last_node": In(range(config.tokens)),
                "read": Out(read_port(config)),
                "o": Out(stream.Signature(item)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, wanted, depth = self._config, self.spans.payload, sieve_queue(self._config).depth
        groups, bits = beat_groups(config), exact_log2(beat_groups(config))
        first = wanted.address[exact_log2(4 * config.write_words) :][:bits]
        m.submodules.beats = beats = BeatReader(config, depth, len(wanted.length))
        m.submodules.verdicts = verdicts = Queue(1, depth)
        m.submodules.out = out = Queue(self.o.payload.shape(), 2)
        wiring.connect(m, beats.read, wiring.flipped(self.read))
        wiring.connect(m, out.o, wiring.flipped(self.o))
        m.d.comb += [
            beats.spans.payload.address.eq(wanted.address),
            beats.spans.payload.length.eq((first + (groups - 1) + wanted.length)[bits:]),
            beats.spans.valid.eq(self.spans.valid),
            self.spans.ready.eq(beats.spans.ready),
        ]
        self._judge(m, verdicts.i, first)

        place, left = Signal(bits), Signal.like(wanted.length)
        opening, closing, last = Signal(), Signal(), Signal()
        skip = shared(m, "skip", verdicts.o.payload & ~opening & ~closing)
        beat_end = skip | last | place.all()
        m.d.comb += [
            out.i.valid.eq(beats.o.valid & verdicts.o.valid),
            out.i.payload.words.eq(beats.o.payload.word_select(place, 32 * config.write_words)),
            out.i.payload.skipped.eq(skip),
            *(x.ready.eq(fired(out.i) & beat_end) for x in (beats.o, verdicts.o)),
        ]
        with m.If(fired(self.spans)):
            m.d.sync += [place.eq(first), left.eq(wanted.length), last.eq(wanted.length == 1)]
            m.d.sync += opening.eq(1)
        with m.Elif(fired(out.i)):
            m.d.sync += [place.eq(place + ~skip), left.eq(left - Mux(skip, groups, 1))]
            m.d.sync += [last.eq(Mux(skip, left == groups + 1, left == 2)), opening.eq(0)]
            m.d.sync += closing.eq(Mux(skip, left <= 2 * groups, left <= groups + 1))
        return m

    def _judge(self, m: Module, verdicts: stream.Interface, first: Value) -> None:
        """Whether each beat may be skipped, as it arrives. Bars only rise, so it stays so."""
        config, s, words = self._config, Stage(m, 0), self._config.write_words
        last_group = self.last_node[exact_log2(words) :]
        whole_tokens = (last_group & last_group + 1 == 0) & (last_group < beat_groups(config))
        allowed = registered(m, "allowed", self.bars.suffice & whole_tokens & (first == 0))
        keys, below = Array(x[-_COMPARED_BITS:] for x in self.bars["keys"]), []
        for index in range(config.beat_words):
            node = (last_group & index // words) * words + index % words
            node = registered(m, "node", node[: len(self.last_node)])
            bar, present = registered(m, "bar", keys[node].as_unsigned()), node <= self.last_node
            top = self.read.response.payload.beat.word_select(index, 32)[-_COMPARED_BITS:]
            rank = Cat(top[:-1] ^ top[-1].replicate(len(top) - 1), ~top[-1])
            below.append(s.register("below", (rank < bar) | ~registered(m, "present", present)))
        arrived = s.wire("arrived", self.read.response.valid)
        s = s.next()
        verdict = s.register("verdict", Cat(s[x] for x in below).all() & allowed)
        m.d.comb += [verdicts.valid.eq(s.next()[arrived]), verdicts.payload.eq(verdict.value)]
