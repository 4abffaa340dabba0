"""Typed access to a checkpoint's settings, whether they come from JSON or from a GGUF header."""

import json
import re
import reprlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from ...support.errors import InputError
from ...support.limits import MAX_SETTINGS_BYTES
from ...support.textfile import read_text

T = TypeVar("T")

DOWNLOAD_AGAIN = "The checkpoint is damaged or incomplete: download or export it again."

_KINDS = {str: "a string", bool: "true or false", list: "a list", dict: "an object"}


@dataclass(frozen=True)
class Fields:
    """Settings by key. A null counts as absent, and a key without a default is required."""

    origin: str
    values: Mapping[str, Any]

    def __contains__(self, key: str) -> bool:
        return self.values.get(key) is not None

    def get(self, key: str, kind: type[T], default: T | None = None) -> T:
        value = self._value(key, default)
        if not isinstance(value, kind):
            raise self.invalid(key, _KINDS[kind])
        return value

    def items(self, key: str, kind: type[T], default: list[T] | None = None) -> list[T]:
        values = self.get(key, list, default)
        if not all(isinstance(value, kind) for value in values):
            raise self.invalid(key, f"a list of {kind.__name__}")
        return values

    def count(self, key: str, default: int | None = None, limit: int = 2**31 - 1) -> int:
        return self._whole(key, default, 1, limit)

    def index(self, key: str, default: int | None = None) -> int:
        return self._whole(key, default, 0, 2**31 - 1)

    def within(self, what: str, size: int, limit: int) -> int:
        """A size that no single key gives."""
        if size > limit:
            raise past_limit(f"{self.origin}: {what} is {size:,}, which", f"{limit:,}")
        return size

    def positive(self, key: str, default: float | None = None) -> float:
        value = self._value(key, default)
        if type(value) not in (int, float) or not 1e-30 <= value <= 1e30:
            raise self.invalid(key, "a positive number")
        return float(value)

    def choice(self, key: str, supported: Collection[str], default: str | None = None) -> str:
        value = self.get(key, str, default)
        if value not in supported:
            raise self.unsupported(key, f"Use a model with one of: {', '.join(supported)}.")
        return value

    def section(self, key: str) -> "Fields":
        return Fields(f"{self.origin}, {key}", self.get(key, dict, {}))

    def newest_file(self, key: str, name: str) -> str:
        """The last of the editions of a file, such as config.4.0.json, that `key` lists."""
        pattern = re.escape(name.removesuffix("json")) + r"[\d.]+\.json"
        return max((x for x in self.items(key, str, []) if re.fullmatch(pattern, x)), default=name)

    def refuse_unknown(self, known: Collection[str]) -> None:
        """For a block in which any key could change the arithmetic."""
        for key in self.values:
            if key in self and key not in known:
                remedy = "Tercet does not know this key. If it changes no result, remove it."
                raise self.unsupported(key, remedy)

    def require_neutral(self, key: str, *neutral: object) -> None:
        """Refuse a feature that Tercet lacks, unless it is absent or has no effect."""
        if key in self and self.values[key] not in neutral:
            raise self.unsupported(key, "Use a model without it.")

    def unsupported(self, key: str, remedy: str) -> InputError:
        return InputError(f"{self.origin}: {self._show(key)} is not supported. {remedy}")

    def invalid(self, key: str, expected: str) -> InputError:
        return InputError(f"{self.origin}: {self._show(key)}, but it must be {expected}.")

    def _show(self, key: str) -> str:
        return f"{key:.200} = {reprlib.repr(self.values.get(key))}"

    def _whole(self, key: str, default: int | None, least: int, limit: int) -> int:
        value = self._value(key, default)
        if type(value) in (int, float) and value > limit:
            raise past_limit(f"{self.origin}: {self._show(key)}", f"{limit:,}")
        if type(value) not in (int, float) or not value >= least or value != int(value):
            raise self.invalid(key, f"a whole number from {least} to {limit:,}")
        return int(value)

    def _value(self, key: str, default: object) -> Any:
        if key in self:
            return self.values[key]
        if default is None:
            raise InputError(f"{self.origin}: {key} is missing. Add it, or use the original file.")
        return default


def past_limit(what: str, limit: str) -> InputError:
    return InputError(
        f"{what} is past the limit of {limit}. Check the file, or use a smaller model."
    )


def read_json(path: Path) -> Fields:
    return parse_json(read_text(path, MAX_SETTINGS_BYTES), str(path))


def parse_json(text: str, origin: str) -> Fields:
    try:
        values = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{origin} is not valid JSON ({error}). Correct it, or download it again."
        ) from None
    if not isinstance(values, dict):
        raise InputError(f"{origin} must hold a JSON object. Correct it, or download it again.")
    return Fields(origin, values)
