"""From beats of memory to the codes of one item. spec/weights.py has the layout."""

from typing import NamedTuple

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import stream

from ...spec.config import FACTOR_BITS, SCALE_GROUP, Config, ceil_div
from ..lib.buffers import fired
from ..lib.pipeline import Stage, Timed, registered, shared


class Item(NamedTuple):
    step: Value  # one is taken in this cycle
    bits: Timed  # from bit 0 on; what lies past its words is junk


def gearbox(
    m: Module, config: Config, beats: stream.Interface, wanted: Value, words: Value, start: Value
) -> Item:
    """Items of so many `words`. At the `start` of a block, the rest of a beat is dropped."""
    count, bits = config.beat_words, 8 * config.word_bytes
    if count == 1:
        m.d.comb += beats.ready.eq(wanted)
        return Item(fired(beats), Stage(m, 0).register("item", beats.payload))
    left, enough = Signal(range(count)), Signal()  # words of `held` that are still unread
    held = Signal.like(beats.payload, name="held", reset_less=True)
    step = shared(m, "step", wanted & (enough | beats.valid))
    m.d.comb += beats.ready.eq(wanted & ~enough)
    with m.If(fired(beats)):
        m.d.sync += held.eq(beats.payload)
    with m.If(start):
        m.d.sync += [left.eq(0), enough.eq(0)]
    with m.Elif(step):
        after = (left - words)[: len(left)]
        m.d.sync += [left.eq(after), enough.eq(after >= words)]

    s = Stage(m, 0)
    pairs = ((x.word_select(n, bits) for x in (held, beats.payload)) for n in range(count))
    merged = s.register("merged", Cat(Mux(left >= count - n, *x) for n, x in enumerate(pairs)))
    places, turned = s.register("places", left).value, merged.value
    for n, bit in enumerate(places):
        turned = shared(m, "turned", Mux(bit, turned.rotate_left(bits << n), turned))
    return Item(step, s.next().wire("item", turned))


def codes_of(m: Module, config: Config, item: Timed, words: Value, has_factors: Value) -> Timed:
    """A code for each table. Those past the item's words, or past a group, are zero trits.

    `words` and `has_factors` are a block's, and hold still from a cycle before its first item.
    """
    bits, word, zero = config.code_bits, 8 * config.word_bytes, 3**config.table_group // 2
    within = [registered(m, "within", words > n) for n in range(config.beat_words)]
    own = ceil_div(SCALE_GROUP, config.table_group) - (config.band_blocks - 1) * config.tables
    pitch, codes = config.tables // config.band_groups, []
    for table in range(config.tables):
        group, place = divmod(table, pitch)
        plain, moved = table * bits, group * config.factor_block_words * word + place * bits
        code = Mux(within[(plain + bits - 1) // word], item.value[plain:][:bits], zero)
        if place >= own:
            code = Mux(has_factors, zero, code)
        elif moved != plain:
            beside = Mux(within[(moved + bits - 1) // word], item.value[moved:][:bits], zero)
            code = Mux(has_factors, beside, code)
        codes.append(code[:bits])
    return Stage.after(m, item).register("codes", Cat(codes))


def factors_in(m: Module, config: Config, item: Timed) -> list[Timed]:
    """One for each group of a block that has them."""
    first = config.factor_code % config.beat_codes * config.code_bits
    starts = (
        first + 8 * n * config.factor_block_words * config.word_bytes
        for n in range(config.band_groups)
    )
    return [Stage.after(m, item).register("factor", item.value[x:][:FACTOR_BITS]) for x in starts]
