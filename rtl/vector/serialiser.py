"""From the items of a wide quantiser to those that the engine's tables take."""

from amaranth import Module, Mux, Signal, Value
from amaranth.lib import data, stream

from ...spec.config import Config
from ..lib import records


def serialised(
    m: Module, config: Config, wide: stream.Interface, whole: Value, taken: Value
) -> data.View:
    """`table_inputs` elements for each cycle of `wide.valid`.
    While `whole`, an item goes at once when it is `taken`,
    and only the marks of the result mean anything."""
    item, element = wide.payload, Signal(records.activations(config, config.table_inputs))
    number = Signal(range(config.vector_width // config.table_inputs))
    with m.If(wide.valid & ~whole):
        m.d.sync += number.eq(number + 1)
    m.d.comb += [
        wide.ready.eq(Mux(whole, taken, number.all())),
        element.values.eq(item.values.as_value().word_select(number, 8 * len(element.values))),
        element.scales.eq(item.scales),
        element.turn.eq(item.turn),
        element.first.eq(item.first & (number == 0)),
        element.block_end.eq(item.block_end & wide.ready),
        element.group_end.eq(item.group_end & wide.ready),
    ]
    return element
