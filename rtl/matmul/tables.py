"""The lookup tables, and the fillers that compute them from the stored activations.

A table holds every signed sum of one group of activations, for all tokens side by side. A
filler visits the entries in Gray-code order, so each entry is the last one plus or minus one
activation: one RAM read and one add.
"""

from collections.abc import Iterator
from typing import NamedTuple

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.hdl import Shape
from amaranth.lib import data, stream, wiring
from amaranth.lib.memory import Memory, ReadPort
from amaranth.lib.wiring import In, Out

from ...spec.config import CODE_BITS, Config
from ..lib import records
from ..lib.arithmetic import negate_if
from ..lib.buffers import Ram, RamSize, fired
from ..lib.pipeline import Stage, Timed, registered, shared


def gray_walk(group: int) -> Iterator[dict[str, int]]:
    """Steps from the all-zero entry that reach every entry: the trit, its change, the new code."""

    def reflected(trits: int, directions: list[int]) -> Iterator[tuple[int, int]]:
        if trits:
            yield from reflected(trits - 1, directions)
            for _ in range(2):
                yield trits - 1, directions[trits - 1]
                yield from reflected(trits - 1, directions)
            directions[trits - 1] *= -1

    code = 3**group // 2
    for trit, change in [*((k, -1) for k in range(group)), *reflected(group, [1] * group)]:
        code += change * 3**trit
        yield {"trit": trit, "subtract": change < 0, "code": code}


def entry(config: Config) -> data.ArrayLayout:
    largest = 128 * config.table_group
    return data.ArrayLayout(Shape.cast(range(-largest, largest + 1)), config.tokens)


def _input_rams(config: Config) -> RamSize:
    """One for each filler."""
    depth = config.input_blocks * config.tables_per_filler * config.table_group
    return RamSize(8 * config.tokens, depth, copies=config.tables // config.tables_per_filler)


def _walk_rom(config: Config) -> RamSize:
    group = config.table_group
    move = data.StructLayout({"trit": range(group), "subtract": 1, "code": CODE_BITS[group]})
    return RamSize(move, len(list(gray_walk(group))))


def _table_rams(config: Config) -> RamSize:
    """Each holds both banks. Groups of one trit need none."""
    copies = config.tables if config.table_group > 1 else 0
    return RamSize(entry(config), 2 << CODE_BITS[config.table_group], copies=copies)


class _Move(NamedTuple):
    """One step of the walk, which all the fillers take together."""

    valid: Timed
    first: Timed  # of a table
    last: Timed  # of a bank
    target: Timed  # the bank, and which of its tables each filler is on
    address: Timed  # of the activation
    subtract: Timed
    code: Timed  # of the entry that results


class Tables(wiring.Component):
    """Two banks of tables: one is filled while the other answers lookups.

    `fill` names a block of columns and is taken when the fillers finish reading it. `filled`
    pulses once that bank can be used. Banks alternate. `entries` answers `codes` and `bank`
    LATENCY cycles later.
    """

    LATENCY = Ram.READ_LATENCY

    activations: stream.Interface
    fill: stream.Interface
    filled: Signal
    bank: Signal
    codes: data.View
    entries: data.View

    def __init__(self, config: Config) -> None:
        self._config = config
        self._fillers = _input_rams(config).copies
        self._block_words = config.tables_per_filler * config.table_group
        super().__init__(
            {
                "activations": In(stream.Signature(records.activations(config))),
                "fill": In(stream.Signature(range(config.input_blocks))),
                "filled": Out(1),
                "bank": In(1),
                "codes": In(data.ArrayLayout(CODE_BITS[config.table_group], config.tables)),
                "entries": Out(data.ArrayLayout(entry(config), config.tables)),
            }
        )

    @staticmethod
    def rams(config: Config) -> list[RamSize]:
        return [_input_rams(config), _walk_rom(config), _table_rams(config)]

    def elaborate(self, platform: object) -> Module:
        m = Module()
        inputs = self._store_activations(m)
        self._fill(m, inputs, self._walk(m))
        return m

    def _store_activations(self, m: Module) -> list[Ram]:
        """One RAM per filler. Table t takes its columns from RAM t % fillers."""
        config, group = self._config, self._config.table_group
        size = _input_rams(config)
        trit, filler = Signal(range(group)), Signal(range(self._fillers))
        row = Signal(range(size.depth))
        item, valid = Signal(records.activations(config), reset_less=True), Signal()
        m.d.comb += self.activations.ready.eq(1)
        m.d.sync += [item.eq(self.activations.payload), valid.eq(self.activations.valid)]
        restart = fired(self.activations) & self.activations.payload.first
        group_end = valid & item.group_end & config.group_scales
        next_filler, next_row = self._find_next_group(m, restart, group_end)
        with m.If(restart):
            m.d.sync += [trit.eq(0), filler.eq(0), row.eq(0)]
        with m.Elif(group_end):
            m.d.sync += [trit.eq(0), filler.eq(next_filler), row.eq(next_row)]
        with m.Elif(valid & (trit != group - 1)):
            m.d.sync += trit.eq(trit + 1)
        with m.Elif(valid & (filler != self._fillers - 1)):
            m.d.sync += [trit.eq(0), filler.eq(filler + 1)]
        with m.Elif(valid):
            m.d.sync += [trit.eq(0), filler.eq(0), row.eq(row + group)]

        rams = []
        address = registered(m, "address", row + trit)
        values = registered(m, "values", item.values.as_value())
        for index in range(self._fillers):
            ram = Ram.of(m, f"inputs_{index}", size, granularity=len(values))
            turns = range(config.token_groups)
            mine = Cat(valid & (filler == index) & (item.turn == turn) for turn in turns)
            ram.write(registered(m, "write", mine), address, values.replicate(len(turns)))
            rams.append(ram)
        return rams

    def _find_next_group(self, m: Module, restart: Value, group_end: Value) -> tuple[Value, Value]:
        """The filler and the row at which a grouped vector's next group starts."""
        config, fillers = self._config, self._fillers
        rows, skipped = divmod(config.group_pitch // config.table_group, fillers)
        filler = Signal(range(fillers), name="next_filler")
        row = Signal(range(_input_rams(config).depth), name="next_row")
        wraps = filler >= fillers - skipped
        with m.If(restart):
            m.d.sync += [filler.eq(skipped), row.eq(rows * config.table_group)]
        with m.Elif(group_end):
            m.d.sync += filler.eq(Mux(wraps, filler + skipped - fillers, filler + skipped))
            step = Mux(wraps, (rows + 1) * config.table_group, rows * config.table_group)
            m.d.sync += row.eq(row + step)
        return filler, row

    def _walk(self, m: Module) -> _Move:
        """Step through every entry of each of a filler's tables."""
        config, group = self._config, self._config.table_group
        walk: list = list(gray_walk(group))
        size = _walk_rom(config)
        m.submodules.walk = rom = Memory(shape=size.shape, depth=size.depth, init=walk)
        moves: ReadPort = rom.read_port()

        step, table, bank = (
            Signal(range(len(walk))),
            Signal(range(config.tables_per_filler)),
            Signal(),
        )
        table_done = step == len(walk) - 1
        m.d.comb += [
            moves.addr.eq(step),
            self.fill.ready.eq(table_done & (table == config.tables_per_filler - 1)),
        ]
        with m.If(self.fill.valid):
            m.d.sync += step.eq(Mux(table_done, 0, step + 1))
            with m.If(self.fill.ready):
                m.d.sync += [table.eq(0), bank.eq(~bank)]
            with m.Elif(table_done):
                m.d.sync += table.eq(table + 1)

        s = Stage(m, 0)
        valid, first = s.wire("valid", self.fill.valid), s.wire("first", step == 0)
        target, last = s.wire("target", Cat(bank, table)), s.wire("last", fired(self.fill))
        block_start = s.register("block_start", self.fill.payload * self._block_words)
        table_start = s.register("table_start", table * group)

        s = s.next()
        start = s.register("start", s[block_start] + s[table_start])
        trit, subtract, code = (s.register(x, moves.data[x]) for x in ("trit", "subtract", "code"))

        s = s.next()
        address = s.register("address", s[start] + s[trit])
        return _Move(valid, first, last, target, address, subtract, code)

    def _fill(self, m: Module, inputs: list[Ram], move: _Move) -> None:
        """Each filler adds or subtracts one activation, and writes the sum to its table."""
        config = self._config
        build = self._look_up if _table_rams(config).copies else self._add_or_subtract
        operands = [ram.read(move.address) for ram in inputs]
        adding = Stage.after(m, *operands)
        subtract, first, s = adding[move.subtract], adding[move.first], adding.next()
        layout = data.StructLayout({"bank": 1, "table": range(config.tables_per_filler)})
        target = layout(s[move.target])
        for filler, activations in enumerate(operands):
            sums = Signal(entry(config), name=f"sums_{filler}", reset_less=True)
            for token in range(config.tokens):
                operand = adding[activations].word_select(token, 8).as_signed()
                term = shared(m, "term", operand ^ subtract.as_signed(), signed(len(sums[token])))
                total = Cat(subtract, Mux(first, 0, sums[token])) + Cat(1, term)
                m.d.sync += sums[token].eq(total[1:])

            for index in range(config.tables_per_filler):
                write = s[move.valid] & (target.table == index)
                number = index * self._fillers + filler
                build(m, number, write, s[move.code], target.bank, sums)
        m.d.comb += self.filled.eq(s[move.last])

    def _look_up(
        self, m: Module, number: int, write: Value, code: Value, bank: Value, sums: data.View
    ) -> None:
        ram = Ram.of(m, f"table_{number}", _table_rams(self._config))
        ram.write(write, Cat(code, bank), sums)
        found = ram.read(Timed(Cat(self.codes[number], self.bank)))
        m.d.comb += self.entries[number].eq(found.value)

    def _add_or_subtract(
        self, m: Module, number: int, write: Value, code: Value, bank: Value, sums: data.View
    ) -> None:
        """With one trit a group, a register of the activations replaces the table."""
        held = [Signal.like(sums, name=f"held_{number}_{index}") for index in range(2)]
        for index, register in enumerate(held):
            with m.If(write & (code == 2) & (bank == index)):
                m.d.sync += register.eq(sums)
        s, lookup = Stage(m, 0), self.codes[number]
        negative = s.register("negative", lookup == 0).value
        for token in range(self._config.tokens):
            chosen = Mux(lookup[0], 0, Mux(self.bank, held[1][token], held[0][token]))
            value = s.register("chosen", chosen).value
            result = s.next().register("entry", negate_if(m, negative, value, len(value)))
            m.d.comb += self.entries[number][token].eq(Stage(m, self.LATENCY)[result])
