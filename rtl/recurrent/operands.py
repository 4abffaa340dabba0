"""The RAMs that hold one head's entries."""

from amaranth import Cat, Module, Mux, Value
from amaranth.lib import data
from amaranth.utils import exact_log2

from ...spec.config import Config, next_power_of_two
from ...spec.state import SCALARS, operand_group
from ..lib.arithmetic import FLOAT, from_word
from ..lib.buffers import Ram, RamSize
from ..lib.pipeline import Stage, Timed
from . import records
from .records import Part


def operand_rams(config: Config) -> dict[str, RamSize]:
    """The key is read in both looks at a column, and so is kept twice."""
    entries, codes = 1 << records.entry(config).size, 8 * config.recurrent_lanes
    group = operand_group(config)
    return {
        "codes": RamSize(codes, entries * records.max_chunks(config), copies=3),
        "values": RamSize(
            FLOAT.width * group, entries * next_power_of_two(config.max_head_size) // group
        ),
        "scalars": RamSize(FLOAT, entries, copies=SCALARS + 1),
    }


class Operands:
    """Takes the loader's words. Each method makes one read port, at a word's place."""

    def __init__(self, m: Module, config: Config, given: data.View) -> None:
        self._m, self._config, self._given, self._sizes = m, config, given, operand_rams(config)

    def codes(self, name: str, part: Part, at: Timed) -> Timed:
        """The key's or the query's."""
        given, words = self._given, 8 * self._config.recurrent_lanes // len(self._given.word)
        ram = Ram.of(self._m, name, self._sizes["codes"], granularity=len(given.word))
        word, chunk = given.index[: exact_log2(words)], given.index[exact_log2(words) :]
        enable = Mux(self._arrives(part), 1 << word, 0)
        ram.write(enable, Cat(given.entry, chunk), given.word.replicate(words))
        return ram.read(Timed(Cat(at.value.entry, at.value.chunk), at.time))

    def value(self, at: Timed) -> Timed:
        given, ram = self._given, Ram.of(self._m, "values", self._sizes["values"])
        group, column = operand_group(self._config), at.value.column
        floats = Cat(from_word(given.word.word_select(n, 32)) for n in range(group))
        ram.write(self._arrives(Part.VALUES), Cat(given.entry, given.index), floats)
        bits = exact_log2(group)
        found = ram.read(Timed(Cat(at.value.entry, column[bits:]), at.time))
        if not bits:
            return found
        s = Stage.after(self._m, found)
        place = s[Timed(column[:bits], at.time, "place")]
        return s.register("value", s[found].word_select(place, FLOAT.width))

    def scalar(self, part: Part, index: int, at: Timed) -> Timed:
        given, name = self._given, f"{part.name.lower()}_{index}"
        ram = Ram.of(self._m, name, self._sizes["scalars"])
        ram.write(
            self._arrives(part) & (given.index == index), given.entry, from_word(given.word[:32])
        )
        return ram.read(Timed(at.value.entry.as_value(), at.time))

    def _arrives(self, part: Part) -> Value:
        return self._given.valid & (self._given.part == part)
