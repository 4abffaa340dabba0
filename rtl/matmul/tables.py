"""The lookup tables, and the fillers that compute them from the stored activations.

A table holds every signed sum of one group of activations, for all tokens side by side. A
filler visits the entries in Gray-code order, so each entry is the last one plus or minus one
activation: one RAM read and one add.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from amaranth import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.hdl import Shape
from amaranth.lib import data, stream, wiring
from amaranth.lib.memory import Memory, ReadPort
from amaranth.lib.wiring import In, Out

from ...spec.config import CODE_BITS, Config
from ..lib import records
from ..lib.arithmetic import negate_if
from ..lib.buffers import Ram, RamSize, fired
from ..lib.pipeline import Stage, Timed, registered, shared
from .inputs import SkewedInputs

_WRITE_MARKS = "valid", "last", "target", "code"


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
    """One for each filler. If the inputs are staged, it holds only the block that is being
    filled.
    """
    blocks = 1 if config.staging_cycles else config.input_blocks
    depth = blocks * config.tables_per_filler * config.table_group
    return RamSize(8 * config.tokens, depth, copies=config.fillers)


def _staging_ram(config: Config) -> RamSize:
    depth = config.input_blocks * config.block_columns
    return RamSize(8 * config.tokens, depth, uram=True, copies=int(config.staging_cycles > 0))


def _walk_rom(config: Config) -> RamSize:
    group = config.table_group
    move = data.StructLayout({"trit": range(group), "subtract": 1, "code": CODE_BITS[group]})
    return RamSize(move, len(list(gray_walk(group))))


def _table_rams(config: Config) -> RamSize:
    """Each holds both banks. Groups of one trit need none."""
    copies = config.engines * config.tables if config.table_group > 1 else 0
    return RamSize(entry(config), 2 << CODE_BITS[config.table_group], copies=copies)


def _target(config: Config) -> data.StructLayout:
    return data.StructLayout({"bank": 1, "table": range(config.tables_per_filler)})


def table_write(config: Config) -> data.StructLayout:
    """An entry from each filler. The other fields are a `_Move`'s."""
    marks = 1, 1, _target(config), CODE_BITS[config.table_group]
    sums = data.ArrayLayout(entry(config), config.fillers)
    return data.StructLayout(dict(zip(_WRITE_MARKS, marks, strict=True)) | {"sums": sums})


def _lookup_ports(config: Config) -> dict[str, wiring.Member]:
    return {
        "bank": In(1),
        "codes": In(data.ArrayLayout(CODE_BITS[config.table_group], config.tables)),
        "entries": Out(data.ArrayLayout(entry(config), config.tables)),
    }


class _Move(NamedTuple):
    """One step of the walk, which all the fillers take together."""

    valid: Timed
    first: Timed  # of a table
    last: Timed  # of a bank
    target: Timed  # the bank, and which of its tables each filler is on
    start: Timed  # of the table's activations in a filler's RAM
    trit: Timed
    address: Timed  # their sum
    subtract: Timed
    code: Timed  # of the entry that results


class _Elements(NamedTuple):
    """Of the input vectors, in order."""

    restart: Value  # the next is the first
    group_end: Value  # the next starts a group
    parts: Value  # one is here, for the equal parts of the tokens that these bits mark
    values: Value  # of one part


class Tables(wiring.Component):
    """Two banks of tables: one is filled while the other answers lookups.

    `fill` names a block of columns and is taken when the fillers finish reading it. `filled`
    pulses once that bank can be used. Banks alternate. `entries` answers `codes` and `bank`
    LATENCY cycles later. In a wide core, each engine has its own `Lookups`, which follow `write`.
    """

    LATENCY = Ram.READ_LATENCY

    activations: stream.Interface
    fill: stream.Interface
    filled: Signal
    bank: Signal
    codes: data.View
    entries: data.View
    write: data.View

    def __init__(self, config: Config) -> None:
        self._config = config
        self._fillers = config.fillers
        self._block_words = (
            _input_rams(config).depth // config.input_blocks * (not config.staging_cycles)
        )
        super().__init__(
            {
                "activations": In(
                    stream.Signature(records.activations(config, config.table_inputs))
                ),
                "fill": In(stream.Signature(range(config.input_blocks))),
                "filled": Out(1),
                **(
                    {"write": Out(table_write(config))} if config.is_wide else _lookup_ports(config)
                ),
            }
        )

    @staticmethod
    def rams(config: Config) -> list[RamSize]:
        return [_staging_ram(config), _input_rams(config), _walk_rom(config), _table_rams(config)]

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, arriving, walking = self._config, self.activations, self.fill.valid
        item, valid = (
            Signal(records.activations(config, config.table_inputs), reset_less=True),
            Signal(),
        )
        m.d.comb += arriving.ready.eq(1)
        m.d.sync += [item.eq(arriving.payload), valid.eq(arriving.valid)]
        restart = fired(arriving) & arriving.payload.first
        group_end = valid & item.group_end & config.group_scales
        turns = Cat(valid & (item.turn == turn) for turn in range(config.token_groups))
        elements = _Elements(restart, group_end, turns, item.values.as_value())
        if config.staging_cycles:
            elements, walking = self._stage(m, elements)
        if config.table_inputs > 1:
            inputs, move = SkewedInputs(m, config, _input_rams(config)), self._walk(m, walking)
            inputs.write(*elements)
            self._fill(m, inputs.read(move.start, move.trit), move)
        else:
            rams, move = self._deal(m, elements), self._walk(m, walking)
            self._fill(m, [ram.read(move.address) for ram in rams], move)
        return m

    def _stage(self, m: Module, elements: _Elements) -> tuple[_Elements, Value]:
        """Keep whole vectors in one RAM, and copy each block from it as its filling begins.

        Returns the copies, and whether the fillers may go.
        """
        config, size = self._config, _staging_ram(self._config)
        ram = Ram.of(m, "inputs", size, granularity=len(elements.values))
        column, group = Signal(range(size.depth)), Signal(range(size.depth))
        ram.write(elements.parts, column, elements.values.replicate(len(elements.parts)))
        with m.If(elements.restart):
            m.d.sync += [column.eq(0), group.eq(config.group_pitch)]
        with m.Elif(elements.group_end):
            m.d.sync += [column.eq(group), group.eq(group + config.group_pitch)]
        with m.Elif(elements.parts.any()):
            m.d.sync += column.eq(column + 1)

        count, walking = Signal(range(config.block_columns + config.staging_cycles)), Signal()
        with m.If(~self.fill.valid | self.fill.ready):
            m.d.sync += [count.eq(0), walking.eq(0)]
        with m.Else():
            m.d.sync += count.eq(count + (count < max(config.block_columns, config.staging_cycles)))
            m.d.sync += walking.eq(count >= config.staging_cycles - 1)
        s = Stage(m, 0)
        copying = s.wire("copying", self.fill.valid & (count < config.block_columns))
        values = ram.read(s.register("column", self.fill.payload * config.block_columns + count))
        restart = Stage.after(m, values).previous()[s.wire("restart", count == 0)]
        return _Elements(restart, Const(0), Stage.after(m, values)[copying], values.value), walking

    def _deal(self, m: Module, elements: _Elements) -> list[Ram]:
        """One RAM per filler. Table t takes its columns from RAM t % fillers."""
        group, size = self._config.table_group, _input_rams(self._config)
        trit, filler = Signal(range(group)), Signal(range(self._fillers))
        row = Signal(range(size.depth))
        restart, group_end, valid = elements.restart, elements.group_end, elements.parts.any()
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
        values = registered(m, "values", elements.values)
        for index in range(self._fillers):
            ram = Ram.of(m, f"inputs_{index}", size, granularity=len(values))
            mine = Mux(filler == index, elements.parts, 0)
            ram.write(registered(m, "write", mine), address, values.replicate(len(mine)))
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

    def _walk(self, m: Module, walking: Value) -> _Move:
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
        with m.If(walking):
            m.d.sync += step.eq(Mux(table_done, 0, step + 1))
            with m.If(self.fill.ready):
                m.d.sync += [table.eq(0), bank.eq(~bank)]
            with m.Elif(table_done):
                m.d.sync += table.eq(table + 1)

        s = Stage(m, 0)
        valid, first = s.wire("valid", walking), s.wire("first", step == 0)
        target, last = s.wire("target", Cat(bank, table)), s.wire("last", fired(self.fill))
        block_start = s.register("block_start", self.fill.payload * self._block_words)
        table_start = s.register("table_start", table * group)

        s = s.next()
        start = s.register("start", s[block_start] + s[table_start])
        trit, subtract, code = (s.register(x, moves.data[x]) for x in ("trit", "subtract", "code"))

        s = s.next()
        address = s.register("address", s[start] + s[trit])
        return _Move(valid, first, last, target, start, trit, address, subtract, code)

    def _fill(self, m: Module, operands: list[Timed], move: _Move) -> None:
        """Each filler adds or subtracts one activation, and writes the sum to its table."""
        config = self._config
        adding = Stage.after(m, *operands)
        subtract, first, s = adding[move.subtract], adding[move.first], adding.next()
        target = _target(config)(s[move.target])
        for filler, activations in enumerate(operands):
            sums = Signal(entry(config), name=f"sums_{filler}", reset_less=True)
            for token in range(config.tokens):
                operand = adding[activations].word_select(token, 8).as_signed()
                term = shared(m, "term", operand ^ subtract.as_signed(), signed(len(sums[token])))
                total = Cat(subtract, Mux(first, 0, sums[token])) + Cat(1, term)
                m.d.sync += sums[token].eq(total[1:])

            if config.is_wide:
                m.d.comb += self.write.sums[filler].eq(sums)
            else:
                _keep(m, config, self, filler, s[move.valid], target, s[move.code], sums)
        if config.is_wide:
            m.d.comb += [self.write[x].eq(s[getattr(move, x)]) for x in _WRITE_MARKS]
        m.d.comb += self.filled.eq(s[move.last])


class Lookups(wiring.Component):
    """The tables of one engine among several, with the ports of `Tables`."""

    write: data.View
    filled: Signal
    bank: Signal
    codes: data.View
    entries: data.View

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {"write": In(table_write(config)), "filled": Out(1), **_lookup_ports(config)}
        )

    def elaborate(self, platform: object) -> Module:
        m, write = Module(), self.write
        valid, code = registered(m, "valid", write.valid), registered(m, "code", write.code)
        target = registered(m, "target", write.target)
        for filler, sums in enumerate(write.sums):
            _keep(m, self._config, self, filler, valid, target, code, registered(m, "sums", sums))
        m.d.sync += self.filled.eq(write.last)
        return m


def _keep(
    m: Module,
    config: Config,
    port: Tables | Lookups,
    filler: int,
    valid: Value,
    target: Any,
    code: Value,
    sums: Any,
) -> None:
    """The tables that one filler writes."""
    build = _look_up if _table_rams(config).copies else _add_or_subtract
    for index in range(config.tables_per_filler):
        number = index * config.fillers + filler
        build(m, config, port, number, valid & (target.table == index), code, target.bank, sums)


def _look_up(
    m: Module,
    config: Config,
    port: Tables | Lookups,
    number: int,
    write: Value,
    code: Value,
    bank: Value,
    sums: data.View,
) -> None:
    ram = Ram.of(m, f"table_{number}", _table_rams(config))
    ram.write(write, Cat(code, bank), sums)
    found = ram.read(Timed(Cat(port.codes[number], port.bank)))
    m.d.comb += port.entries[number].eq(found.value)


def _add_or_subtract(
    m: Module,
    config: Config,
    port: Tables | Lookups,
    number: int,
    write: Value,
    code: Value,
    bank: Value,
    sums: data.View,
) -> None:
    """With one trit a group, a register of the activations replaces the table."""
    held = [Signal.like(sums, name=f"held_{number}_{index}") for index in range(2)]
    for index, register in enumerate(held):
        with m.If(write & (code == 2) & (bank == index)):
            m.d.sync += register.eq(sums)
    s, lookup = Stage(m, 0), port.codes[number]
    negative = s.register("negative", lookup == 0).value
    for token in range(config.tokens):
        chosen = Mux(lookup[0], 0, Mux(port.bank, held[1][token], held[0][token]))
        value = s.register("chosen", chosen).value
        result = s.next().register("entry", negate_if(m, negative, value, len(value)))
        m.d.comb += port.entries[number][token].eq(Stage(m, Tables.LATENCY)[result])
