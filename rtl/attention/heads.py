"""The heads that the vector unit last quantised: keys or values to store, or queries."""

from amaranth import Array, Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ...spec.config import Config, ceil_div, round_up
from ..lib import records
from ..lib.arithmetic import to_word
from ..lib.buffers import Ram, RamSize, fired, outlet
from ..lib.pipeline import Stage, Timed, registered
from .geometry import word_counts


def head_request(config: Config) -> data.StructLayout:
    """So many words of one node, padded with zeros to so many groups of `write_words`."""
    key = round_up(config.max_key_size, config.recurrent_lanes or 1)
    most = max(config.attention_lanes, config.max_head_size + 8 * config.write_words, key)
    return data.StructLayout(
        {
            "node": range(config.tokens),
            "address": range(config.head_words),
            "words": word_counts(config),
            "groups": range(ceil_div(most, 4 * config.write_words) + 1),
        }
    )


def word_group(config: Config) -> stream.Signature:
    return stream.Signature(32 * config.write_words)


def head_banks(config: Config) -> RamSize:
    words = data.ArrayLayout(32, config.vector_lanes // config.write_words)
    depth = config.head_words * config.token_groups
    return RamSize(words, depth, config.uram, copies=config.write_words)


class HeadBuffer(wiring.Component):
    """Takes all tokens' elements side by side, and gives back one token's words.

    A head is its scale, then its elements four to a word. Word w of lane n lies in bank
    (n + w) % banks. So a cycle can write one word of every lane, or read several of one.
    """

    activations: stream.Interface
    request: stream.Interface
    o: stream.Interface

    def __init__(self, config: Config) -> None:
        self._config, self._bank_bits = config, exact_log2(config.write_words)
        super().__init__(
            {
                "activations": In(records.quantised(config)),
                "request": In(stream.Signature(head_request(config))),
                "o": Out(word_group(config)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        size = head_banks(self._config)
        banks = [Ram.of(m, f"bank_{index}", size) for index in range(size.copies)]
        gather = self._gather_words if self._config.vector_width == 1 else self._split_items
        self._write(m, banks, *gather(m))
        self._read(m, banks)
        return m

    def _gather_words(self, m: Module) -> tuple[Value, list[Signal]]:
        """A head's first element completes no word, so its cycle is free to write the scale."""
        item, valid = self.activations.payload, self.activations.valid
        byte, head_start, words = Signal(2), Signal(init=1), []
        m.d.comb += self.activations.ready.eq(1)
        with m.If(valid):
            m.d.sync += [byte.eq(Mux(item.block_end, 0, byte + 1)), head_start.eq(item.block_end)]
        for value, scale in zip(item.values, item.scales, strict=True):
            elements = Signal(data.ArrayLayout(8, 4), reset_less=True)
            with m.If(valid & (byte == 0)):
                m.d.sync += elements.eq(value.as_unsigned())
            for index in range(1, 4):
                with m.If(valid & (byte == index)):
                    m.d.sync += elements[index].eq(value)
            words.append((elements.as_value(), registered(m, "scale", scale)))
        is_scale = registered(m, "is_scale", head_start)
        complete = registered(m, "complete", valid & (head_start | byte.all() | item.block_end))
        chosen = [Signal(32, name="word") for _ in words]
        for word, (elements, scale) in zip(chosen, words, strict=True):
            m.d.comb += word.eq(Mux(is_scale, to_word(scale), elements))
        return complete, chosen

    def _split_items(self, m: Module) -> tuple[Value, list[Signal]]:
        """A wide item takes a cycle for each word that it touches, and a head's scale one more."""
        item, valid, lanes = (
            self.activations.payload,
            self.activations.valid,
            self._config.vector_lanes,
        )
        size, values = min(self._config.vector_width, 4), records.elements(item.values)
        part, place = Signal(range(self._config.vector_width // size)), Signal(range(4 // size))
        head_start = Signal(init=1)
        words = [Signal(32, name="word", reset_less=True) for _ in range(lanes)]
        m.d.comb += self.activations.ready.eq(~head_start & part.all())
        for lane, word in enumerate(words):
            piece = Cat(values[lane::lanes]).word_select(part, 8 * size)
            with m.If(valid & head_start):
                m.d.sync += word.eq(to_word(item.scales[lane]))
            with m.Elif(valid):
                m.d.sync += word.word_select(place, 8 * size).eq(piece)
        with m.If(valid):
            m.d.sync += head_start.eq(self.activations.ready & item.block_end)
            with m.If(~head_start):
                m.d.sync += [part.eq(part + 1), place.eq(place + 1)]
        return registered(m, "complete", valid & (head_start | place.all())), words

    def _write(self, m: Module, banks: list[Ram], complete: Value, words: list[Signal]) -> None:
        item, count = self.activations.payload, len(banks)
        address = Signal(range(self._config.head_words))
        restart = self.activations.valid & item.first
        if self._config.vector_width > 1:
            restart &= registered(m, "later", ~self.activations.valid | self.activations.ready)
        m.d.sync += address.eq(Mux(restart, 0, address + complete))
        row = registered(m, "row", self._row(address, registered(m, "turn", item.turn)))
        writing = registered(m, "writing", complete)
        for index, bank in enumerate(banks):
            choices = Array(Cat(words[(index - skew) % count :: count]) for skew in range(count))
            skewed = Value.cast(choices[address[: self._bank_bits]])
            bank.write(writing, row, registered(m, "skewed", skewed))

    def _read(self, m: Module, banks: list[Ram]) -> None:
        count, bits, room = len(banks), self._bank_bits, Signal()
        step, cursor = self._walk(m, room)
        s = Stage(m, 0)
        lane, turn = records.lane_and_turn(self._config, cursor.node)
        valid, place = s.wire("valid", step), s.wire("place", lane[bits:])
        first = s.wire("first", (lane[:bits] + cursor.address[:bits])[:bits])
        wanted = s.wire("wanted", Cat(cursor.words > index for index in range(count)))
        rows: list[Timed] = []
        for index, bank in enumerate(banks):
            address = (cursor.address + (index - s[first])[:bits])[: len(cursor.address)]
            rows.append(bank.read(s.register("row", self._row(address, turn))))

        s = Stage.after(m, *rows)
        words = Cat(s[row].as_value().word_select(s[place], 32) for row in rows)
        in_order = Value.cast(Array(words.rotate_right(32 * k) for k in range(count))[s[first]])
        group = s.register("group", in_order & Cat(bit.replicate(32) for bit in s[wanted]))

        s = s.next()
        out, has_room, _ = outlet(m, "outlet", self.o, s.time + 1)
        m.d.comb += [out.valid.eq(s[valid]), out.payload.eq(s[group]), room.eq(has_room)]

    def _walk(self, m: Module, room: Value) -> tuple[Value, data.View]:
        """What is left of the request, and the cycles in which its next group is read."""
        width, cursor = self._config.write_words, Signal(head_request(self._config))
        active = Signal()
        m.d.comb += self.request.ready.eq(~active)
        with m.If(fired(self.request)):
            m.d.sync += [cursor.eq(self.request.payload), active.eq(1)]
        with m.Elif(active & room):
            m.d.sync += [
                cursor.address.eq(cursor.address + width),
                cursor.words.eq(Mux(cursor.words > width, cursor.words - width, 0)),
                cursor.groups.eq(cursor.groups - 1),
                active.eq(cursor.groups != 1),
            ]
        return active & room, cursor

    def _row(self, address: Value, turn: Value) -> Value:
        return address * self._config.token_groups + turn
