"""Writes the logits to memory, for a later pass or a second look."""

from amaranth import Array, Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ...spec.config import Config
from ..bus.ports import write_item
from ..lib.arithmetic import FLOAT, to_word
from ..lib.buffers import fired, outlet
from ..lib.pipeline import Stage, Timed
from ..lib.records import elements, logits
from .records import VOCAB_BITS


class Spiller(wiring.Component):
    """Takes `config.write_words` of a beat's logits a cycle, and writes them with no gaps from
    `address` on. `starting` pulses before the first.
    """

    i: stream.Interface
    starting: Signal
    address: Signal
    last_node: Signal
    last_token: Signal
    write: stream.Interface
    idle: Signal

    def __init__(self, config: Config) -> None:
        self._config, self._words = config, config.write_words
        self._bits = exact_log2(self._words)
        super().__init__(
            {
                "i": In(stream.Signature(logits(config))),
                "starting": In(1),
                "address": In(32),
                "last_node": In(range(config.tokens)),
                "last_token": In(VOCAB_BITS),
                "write": Out(stream.Signature(write_item(self._words))),
                "idle": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        words, beat = self._words, self.i.payload
        layout = {"logits": data.ArrayLayout(FLOAT, words), "mask": words, "last": 1}
        groups = stream.Signature(data.StructLayout(layout)).create()
        queue, room, empty = outlet(m, "queue", groups, 2 if words == 1 else 4)
        m.d.sync += self.idle.eq(empty)

        chunk = Signal(range(self._config.tokens // words))
        part = chunk[: exact_log2(self._config.vector_lanes // words)]
        ends = chunk == self.last_node[self._bits :]
        m.d.comb += self.i.ready.eq(room & (part.all() | ends))
        with m.If(self.i.valid & room):
            m.d.sync += chunk.eq(Mux(ends, 0, chunk + 1))
        s, every = Stage(m, 0), list(beat.values)
        chunks = Array(Cat(every[k : k + words]) for k in range(0, len(every), words))
        valid = s.register("valid", self.i.valid & room)
        values = s.register("values", chunks[part].as_unsigned())
        last = s.register("last", ends & (beat.index == self.last_token))
        if words == 1:
            m.d.comb += [queue.valid.eq(valid.value), queue.payload.logits.eq(values.value)]
            m.d.comb += queue.payload.last.eq(last.value)
        else:
            count = s.register("count", Mux(ends, self.last_node[: self._bits] + 1, words))
            self._align(m, valid, values, count, last, queue)
        self._address(m, groups)
        return m

    def _align(
        self, m: Module, valid: Timed, values: Timed, count: Timed, last: Timed, o: stream.Interface
    ) -> None:
        """Each chunk goes on where the last one ended. What passes a group's end is held."""
        words, s = self._words, Stage.after(m, valid)
        filled = Signal(self._bits)
        end, doubled = filled + s[count], s[values].replicate(2)
        turns = Array(doubled[FLOAT.width * (words - k) :][: len(s[values])] for k in range(words))
        turned = s.register("turned", turns[filled].as_unsigned())
        covered = s.register("covered", Cat((filled <= k) & (end > k) for k in range(2 * words)))
        with m.If(s[valid]):
            m.d.sync += filled.eq(end)
        with m.If(self.starting):
            m.d.sync += filled.eq(self.address[2:])

        s = s.next()
        held, mask, flushing = Signal.like(s[values], reset_less=True), Signal(words), Signal()
        own, beyond, arrived, final = s[covered][:words], s[covered][words:], s[valid], s[last]
        for k, logit in enumerate(elements(o.payload.logits)):
            old, new = (x.word_select(k, FLOAT.width) for x in (held, s[turned]))
            m.d.sync += logit.eq(Mux(mask[k], old, new))
            with m.If(arrived & (own[k] | beyond[k])):
                m.d.sync += old.eq(new)
        m.d.sync += [
            o.valid.eq(arrived & (own[-1] | final) | flushing),
            o.payload.mask.eq(mask | Mux(flushing, 0, own)),
            o.payload.last.eq(flushing | final & ~beyond.any()),
            flushing.eq(arrived & final & beyond.any()),
        ]
        with m.If(arrived):
            m.d.sync += mask.eq(Mux(own[-1], beyond, mask | own))
        with m.If(self.starting):
            m.d.sync += mask.eq(0)

    def _address(self, m: Module, groups: stream.Interface) -> None:
        group, item = Signal(30 - self._bits, reset_less=True), self.write.payload
        with m.If(fired(self.write)):
            m.d.sync += group.eq(group + 1)
        with m.If(self.starting):
            m.d.sync += group.eq(self.address[2 + self._bits :])
        highest: Value = Const(0, self._bits)
        for k in range(1, self._words):
            highest = Mux(groups.payload.mask[k], Const(k, self._bits), highest)
        m.d.comb += [
            self.write.valid.eq(groups.valid),
            groups.ready.eq(self.write.ready),
            item.address.eq(Cat(Const(0, 2), highest, group)),
            item.word.eq(Cat(to_word(x) for x in elements(groups.payload.logits))),
            item.last.eq(groups.payload.last),
        ]
        if self._words > 1:
            m.d.comb += item.mask.eq(groups.payload.mask)
