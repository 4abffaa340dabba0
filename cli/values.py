"""The argparse types of numbers and of variables."""

import argparse
import json
import re
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal

_MOST_DIGITS = 30


def whole_number(low: int, high: int | None = None) -> Callable[[str], int]:
    """It may be written as 1000, 1000.0 or 1e3."""
    wanted = f"{low} or more" if high is None else f"from {low} to {high}"

    def parse(text: str) -> int:
        with suppress(ArithmeticError):
            value = Decimal(text)
            if value.is_finite() and value.adjusted() >= _MOST_DIGITS:
                raise argparse.ArgumentTypeError(f"'{text:.40}' is too large")
            if value.is_finite() and value == int(value):
                if low <= value and (high is None or value <= high):
                    return int(value)
        raise argparse.ArgumentTypeError(f"'{text:.40}' is not a whole number {wanted}")

    return parse


def number(low: float, high: float) -> Callable[[str], float]:
    def parse(text: str) -> float:
        with suppress(ValueError):
            if low <= (value := float(text)) <= high:
                return value
        raise argparse.ArgumentTypeError(f"'{text:.40}' is not a number from {low} to {high}")

    return parse


def token_ids(text: str) -> list[int]:
    """Parted by commas or spaces, and perhaps in brackets as Python prints them."""
    inside = text.strip()
    depth = min(len(inside) - len(inside.lstrip("[")), len(inside) - len(inside.rstrip("]")))
    inside = inside[depth : len(inside) - depth].strip()
    words = re.split(r" ?, ?| ", " ".join(inside.split())) if inside else []
    for place, word in enumerate(words, 1):
        if not re.fullmatch(rf"[-+]?[0-9]{{1,{_MOST_DIGITS}}}", word):
            fault = f"'{word:.40}'" if word else "empty"
            raise argparse.ArgumentTypeError(
                f"'{text:.40}' is not a list of ids such as 1,2,3: entry {place} is {fault}"
            )
    return [int(word) for word in words]


def variable(text: str) -> tuple[str, object]:
    """KEY=VALUE. The value is JSON, true or false in any case, or else text."""
    key, found, value = (part.strip() for part in text.partition("="))
    if not (found and key.isidentifier()):
        raise argparse.ArgumentTypeError(f"'{text:.40}' is not like enable_thinking=false")
    with suppress(ValueError, RecursionError):
        return key, json.loads(value)
    return key, {"true": True, "false": False}.get(value.lower(), value)
