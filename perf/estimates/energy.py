"""The energy of counted events. docs/studies.md gives the source of each constant."""

import reprlib
from collections.abc import Mapping
from dataclasses import dataclass, fields
from numbers import Real
from typing import Self

from ...spec.settings import suggestion
from ...support.errors import InputError
from ...support.limits import MAX_ENERGY_CONSTANT
from ...support.quantities import parse_number

# Logic in LUTs takes so many times the energy of standard cells. RAMs and multipliers are hard.
_FABRIC = 14


@dataclass(frozen=True, kw_only=True)
class EnergyCosts:
    dram_byte_pj: float = 160
    ram_byte_pj: float = 1.25
    add_pj: float = round(0.1 * _FABRIC, 1)
    multiply_pj: float = 0.3
    float_operation_pj: float = round(2.3 * _FABRIC, 1)
    idle_watts: float = 0

    @classmethod
    def of(cls, changes: Mapping[str, float | str]) -> Self:
        known, values = [x.name for x in fields(cls)], {}
        for typed, given in changes.items():
            if (key := typed.strip().lower().replace("-", "_")) not in known:
                remedy = suggestion(key[:100], known) or f" They are {', '.join(known)}."
                raise InputError(f"There is no energy constant {reprlib.repr(typed)}.{remedy}")
            value = parse_number(given) if isinstance(given, str) else given
            if not isinstance(value, Real) or not 0 <= value <= MAX_ENERGY_CONSTANT:
                raise InputError(
                    f"{key} is {reprlib.repr(given)}. Set it to a number from 0 to the limit of "
                    f"{MAX_ENERGY_CONSTANT:,}."
                )
            values[key] = float(value)
        return cls(**values)

    def joules(self, counts: Mapping[str, int], seconds: float) -> dict[str, float]:
        """By part. `counts` are those of `count_activity`."""
        picojoules = {
            "dram": counts["dram_bytes"] * self.dram_byte_pj,
            "ram": counts["ram_bytes"] * self.ram_byte_pj,
            "arithmetic": counts["adds"] * self.add_pj
            + counts["multiplies"] * self.multiply_pj
            + counts["float_operations"] * self.float_operation_pj,
        }
        switching = {part: amount / 1e12 for part, amount in picojoules.items()}
        return switching | {"idle": self.idle_watts * seconds}
