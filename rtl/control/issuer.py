"""Gives each instruction to its units, and retires it."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ...spec.config import BUCKETS, SCALE_GROUP, Config, ceil_div
from ...spec.isa import Matmul, Opcode, Quantise
from ..lib import records
from ..lib.buffers import fired
from ..lib.pipeline import registered, shared
from .decoder import DECODED

_UNITS = {
    "matmul": records.MATMULS,
    "vector": (
        Opcode.EMBED,
        Opcode.LOAD,
        Opcode.FREQUENCIES,
        Opcode.QUANTISE,
        Opcode.TRANSFORM,
        *records.MATMULS,
    ),
    "attention": (Opcode.STORE, Opcode.ATTEND, Opcode.COMMIT),
    "shortlist": (Opcode.SCORE, Opcode.REFINE),
    "verify": records.VERIFIED,
    "convolution": (Opcode.CONVOLVE,),
    "recurrent": (Opcode.RECUR,),
    "router": (Opcode.ROUTE, Opcode.EXPERT),
}
_CHAINED_UNITS = ("matmul", "attention")


class Issuer(wiring.Component):
    """Instructions retire in order, each once its writes have landed.

    They run one at a time, except that a QUANTISE is chained to the instruction that takes its
    output. The engine or the attention unit starts as soon as the first block of columns or the
    first head is there, and `supplied` counts how many are. While `quantising` is high, nothing
    of theirs may reach the scratchpad.
    """

    i: stream.Interface
    batch: data.View
    made: data.View  # what the quantiser gives out, in the cycles that `making` marks
    making: Signal
    writing: Signal
    matmul: stream.Interface
    vector: stream.Interface
    attention: stream.Interface
    shortlist: stream.Interface
    verify: stream.Interface
    convolution: stream.Interface
    recurrent: stream.Interface
    router: stream.Interface
    quantising: Signal
    supplied: Signal
    retired: Signal
    illegal: Signal

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "i": In(stream.Signature(DECODED)),
                "batch": In(records.batch(config)),
                "made": In(records.activations(config, config.table_inputs)),
                "making": In(1),
                "writing": In(1),
                **{name: Out(records.command()) for name in _UNITS},
                "quantising": Out(1),
                "supplied": Out(records.SUPPLY, init=records.ALL_SUPPLIED),
                "retired": Out(1),
                "illegal": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        current, newest = (
            Signal(records.INSTRUCTION_BITS, name=name, reset_less=True)
            for name in ("current", "newest")
        )
        to_attention = records.fields_of(current, Quantise).to_attention
        flowing = self._count_supply(m, to_attention)
        taking, starting = fired(self.i), self._chain(m, to_attention, flowing)
        with m.If(taking):
            m.d.sync += current.eq(self.i.payload.bits)
        with m.If(starting):
            m.d.sync += newest.eq(self.i.payload.bits)
            with m.If(records.opcode(self.i.payload.bits) == Opcode.REFINE):
                # To the engine, it is a matrix of every node's shortlist.
                m.d.sync += records.fields_of(newest, Matmul).rows.eq(self.batch.count * BUCKETS)
        config = self._config
        for name, codes in ((name, x) for name, x in _UNITS.items() if config.has(name)):
            command, chained = getattr(self, name), name in _CHAINED_UNITS
            m.d.comb += command.payload.eq(newest if chained else current)
            with m.If((starting if chained else taking) & self._upcoming_is(*codes)):
                m.d.sync += command.valid.eq(1)
            with m.If(fired(command)):
                m.d.sync += command.valid.eq(0)
        self._retire(m)
        return m

    def _upcoming_is(self, *codes: Opcode) -> Value:
        upcoming = self.i.payload
        return upcoming.legal & records.is_one_of(upcoming.bits, *codes)

    def _count_supply(self, m: Module, to_attention: Value) -> Value:
        """A block or a head is there once its last turn is. Returns whether any is."""
        config, flowing = self._config, Signal()
        column, group = Signal(range(config.block_columns)), Signal(range(config.band_groups))
        final = registered(m, "final", self.making & (self.made.turn == self.batch.last_turn))
        head_end = registered(m, "head_end", self.made.block_end)
        group_end = registered(m, "group_end", self.made.group_end)
        step, band_end = config.table_inputs, group_end & group.all()
        if step == 1:
            block_end = (column == config.block_columns - 1) | band_end
            following = Mux(block_end, 0, column + 1)
        else:
            block_end = (column >= config.block_columns - step) | band_end
            following = Mux(band_end, 0, column + Mux(block_end, step - config.block_columns, step))
        # A band may end in a block that has only factors.
        empty = config.band_blocks - ceil_div(SCALE_GROUP, config.block_columns)
        more = 1 + Mux(group_end, empty, 0)
        with m.If(~self.quantising):
            m.d.sync += [self.supplied.eq(records.ALL_SUPPLIED), flowing.eq(0)]
            m.d.sync += [column.eq(0), group.eq(0)]
        with m.Elif(final):
            m.d.sync += [column.eq(following), group.eq(group + group_end)]
            with m.If(Mux(to_attention, head_end, block_end)):
                m.d.sync += [self.supplied.eq(Mux(flowing, self.supplied, 0) + more), flowing.eq(1)]
        return flowing

    def _chain(self, m: Module, to_attention: Value, flowing: Value) -> Value:
        """Whether the engine or the attention unit may start the upcoming instruction now."""
        takes_heads = self._upcoming_is(Opcode.STORE, Opcode.ATTEND)
        takes_output = Mux(to_attention, takes_heads, self._upcoming_is(*_UNITS["matmul"]))
        started = Signal()
        early = self.i.valid & self.quantising & flowing & takes_output
        starting = shared(m, "starting", ~started & (fired(self.i) | early))
        m.d.sync += started.eq((started | starting) & ~fired(self.i))
        return starting

    def _retire(self, m: Module) -> None:
        running = Signal()
        busy = Cat(getattr(self, name).valid for name in _UNITS).any() | self.writing
        m.d.comb += self.i.ready.eq(~running)
        m.d.sync += self.retired.eq(0)
        with m.If(fired(self.i)):
            m.d.sync += [running.eq(1), self.illegal.eq(~self.i.payload.legal)]
            m.d.sync += self.quantising.eq(self._upcoming_is(Opcode.QUANTISE))
        with m.Elif(running & ~self.illegal & ~Mux(self.quantising, self.vector.valid, busy)):
            m.d.sync += [running.eq(0), self.quantising.eq(0), self.retired.eq(1)]
