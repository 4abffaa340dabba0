"""Numbers and sizes as people type them."""

import math
import re
from numbers import Integral, Real
from typing import Any

from .errors import InputError

_UNITS = ("B", "KiB", "MiB", "GiB", "TiB")
_SIZE = re.compile(r"(?P<number>.*?)((?P<prefix>[kmgt])(?P<binary>i)?)?(b|bytes?)?", re.IGNORECASE)
_LONGEST = 100


def parse_number(text: str, whole: bool = False) -> int | float | None:
    """4, .5, 60., 1e8, 0x400 or 1_024; None for anything else.

    A comma may be a decimal point, so 1,024 is taken only where the number must be `whole`.
    """
    text = text.strip()
    if len(text) > _LONGEST:
        return None
    if whole and re.fullmatch(r"[1-9]\d{0,2}([,\s]\d{3})+", text):
        text = re.sub(r"\D", "", text)
    for parse in (lambda text: int(text, 0), float):
        try:
            return parse(text)
        except ValueError:
            pass
    return None


def parse_size(name: str, text: str) -> int | float | None:
    """Bytes, from a number with or without a unit such as MiB."""
    if (plain := parse_number(text, whole=True)) is not None:
        return plain
    match = _SIZE.fullmatch(text.strip())
    if not match or (number := parse_number(match["number"], whole=True)) is None:
        return None
    power = " kmgt".index((match["prefix"] or " ").lower())
    if power and not match["binary"]:
        raise InputError(
            f"{name} is {text!r}, which may count in thousands or in 1,024s; write "
            f"{number}{_UNITS[power]}, or the number of bytes"
        )
    return number * 1024**power


def in_range(
    name: str, value: Any, low: float, high: float = math.inf, *, whole: bool = True
) -> Any:
    """An argument from a user's program, as a plain number."""
    kind: Any = Integral if whole else Real
    if isinstance(value, bool) or not (isinstance(value, kind) and low <= value <= high):
        wanted = f"from {low:,} to {high:,}" if high < math.inf else f"{low:,} or more"
        raise InputError(f"{name} is {value!r:.80}. Use a {'whole ' * whole}number, {wanted}.")
    return int(value) if whole else float(value)


def format_size(size: int) -> str:
    """Such as 512 B, 64 KiB or 1.2 GiB."""
    power = min(max(size.bit_length() - 1, 0) // 10, len(_UNITS) - 1)
    return f"{size / 1024**power:.1f}".removesuffix(".0") + f" {_UNITS[power]}"
