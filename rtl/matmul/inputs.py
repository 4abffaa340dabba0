"""The fillers' RAMs, where several elements of a vector arrive in a cycle."""

from amaranth import Array, Cat, Module, Mux, Signal, Value
from amaranth.utils import exact_log2

from ...spec.config import Config
from ..lib.buffers import Ram, RamSize
from ..lib.pipeline import Stage, Timed, registered


class SkewedInputs:
    """Column c lies in RAM c % fillers, so neighbours never meet in one.

    Nor do the columns that the fillers want at once, which are `table_group` apart: see
    `Config.table_inputs`.
    """

    def __init__(self, m: Module, config: Config, size: RamSize) -> None:
        self._m, self._config, self._depth = m, config, size.depth
        turn = 8 * config.vector_lanes
        self._rams = [Ram.of(m, f"inputs_{n}", size, turn) for n in range(config.fillers)]

    def write(self, restart: Value, group_end: Value, turns: Value, values: Value) -> None:
        """The arguments are those of `_Elements` in tables.py."""
        m, count, step = self._m, len(self._rams), self._config.table_inputs
        here, next_group = ([Signal(range(x)) for x in (count, self._depth)] for _ in range(2))
        with m.If(restart):
            m.d.sync += [x.eq(0) for x in here]
            m.d.sync += self._moved(next_group, [0, 0], self._config.group_pitch)
        with m.Elif(group_end):
            m.d.sync += [x.eq(y) for x, y in zip(here, next_group, strict=True)]
            m.d.sync += self._moved(next_group, next_group, self._config.group_pitch)
        with m.Elif(turns.any()):
            m.d.sync += self._moved(here, here, step)

        (first, row), size = here, len(values) // step
        values = registered(m, "values", values)
        for index, ram in enumerate(self._rams):
            starts = [(index - element) % count for element in range(step)]
            element = Cat(
                first.matches(*(x for n, x in enumerate(starts) if n >> bit & 1))
                for bit in range(exact_log2(step))
            )
            own = values.word_select(registered(m, "element", element), size)
            ram.write(
                registered(m, "write", Mux(first.matches(*starts), turns, 0)),
                registered(m, "address", row + (first > index)),
                own.replicate(len(turns)),
            )

    def read(self, start: Timed, trit: Timed) -> list[Timed]:
        """For each filler, that trit's activations of its table."""
        m, count, group = self._m, len(self._rams), self._config.table_group
        # Where each filler finds each trit: the rows past `start`, and the RAM.
        places = [[divmod(n * group + k, count) for k in range(group)] for n in range(count)]
        rows = {(ram, k): row for own in places for k, (row, ram) in enumerate(own)}
        s, words = Stage.after(m, start, trit), []
        for index, ram in enumerate(self._rams):
            row = Array(rows[index, k] for k in range(group))[s[trit]]
            words.append(ram.read(s.register("address", s[start] + row)))
        s = Stage.after(m, *words)
        chosen = (Array(s[words[ram]] for _, ram in own)[s[trit]] for own in places)
        return [s.register("operand", Value.cast(x)) for x in chosen]

    def _moved(self, place: list[Signal], start: list, columns: int) -> list:
        """A RAM and a row, so many columns on."""
        (ram, row), count = start, len(self._rams)
        rows, rams = divmod(columns, count)
        wraps = Value.cast(ram) >= count - rams
        return [place[0].eq(ram + Mux(wraps, rams - count, rams)), place[1].eq(row + rows + wraps)]
