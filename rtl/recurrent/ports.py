"""What the two units have in common."""

from typing import Protocol

from amaranth import Cat, Const, Module, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ...spec.config import Config
from ...spec.isa import Instruction
from ..bus.ports import ReadPort, read_port, write_item
from ..lib import records
from ..vector.flow import ScratchRead, scratch_read, scratch_write
from .sequences import Sequences


class StateUnit(Protocol):
    command: stream.Interface
    batch: data.View
    states: data.View
    source: ScratchRead
    result: data.View
    read: ReadPort
    write: stream.Interface


def state_unit(config: Config, kind: type[Instruction], words: int) -> dict[str, wiring.Member]:
    """It works on the vector unit's scratchpad, by `source` and `result`, while that rests."""
    return {
        "command": In(records.command(kind)),
        "batch": In(records.batch(config)),
        "states": In(records.states(config)),
        "source": Out(scratch_read(config)),
        "result": Out(scratch_write(config)),
        "read": Out(read_port(config)),
        "write": Out(stream.Signature(write_item(words))),
    }


def each_sequence(m: Module, config: Config, unit: StateUnit) -> stream.Interface:
    """The unit's command ends once it has taken them all."""
    m.submodules.sequences = sequences = Sequences(config)
    m.d.comb += [
        sequences.command.valid.eq(unit.command.valid),
        sequences.command.payload.eq(unit.command.payload.offset),
        unit.command.ready.eq(sequences.command.ready),
        sequences.batch.eq(unit.batch),
        sequences.states.eq(unit.states),
    ]
    return sequences.o


def write_groups(m: Module, out: stream.Interface, start: Value, first: Value) -> None:
    """Address the items of `out` as whole groups of words, one after another.

    They begin again from the address `first` while `start` is high.
    """
    words = len(out.payload.word) // 32
    low = exact_log2(4 * words)
    group = Signal(32 - low, reset_less=True)
    with m.If(start):
        m.d.sync += group.eq(first[low:])
    with m.Elif(out.valid & out.ready):
        m.d.sync += group.eq(group + 1)
    m.d.comb += out.payload.address.eq(Cat(Const(4 * (words - 1), low), group))
    if words > 1:
        m.d.comb += out.payload.mask.eq(-1)
