"""Prompts files: JSON objects, one a line or in an array."""

import difflib
import json
import math
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ...support.errors import InputError
from ...support.limits import MAX_CATEGORIES, MAX_CATEGORY_LENGTH, MAX_PROMPTS, MAX_PROMPTS_BYTES
from ...support.progress import notice
from ...support.textfile import read_text

_FORMAT = 'Write one object a line, such as {"category": "qa", "prompt": "Why?"}, or an array.'
_KEYS = ("category", "prompt", "turns")
# Files that were joined have a byte-order mark between their lines.
_NEXT_VALUE = re.compile(r"[^\s,\ufeff]")


class BenchPrompt(NamedTuple):
    place: str  # such as "line 3"
    category: str
    text: str


class _Pairs(tuple[tuple[str, Any], ...]):
    """A JSON object as it was written, so that a key given twice is seen."""


def read_prompts(path: str | Path) -> list[BenchPrompt]:
    """Spec-Bench's "turns" may stand for "prompt"; the first one counts."""
    text = read_text(path, MAX_PROMPTS_BYTES)
    prompts: list[BenchPrompt] = []
    unread: set[str] = set()
    try:
        for place, entry in _entries(text):
            if len(prompts) == MAX_PROMPTS:
                raise InputError(f"{place} is past the limit of {MAX_PROMPTS:,} prompts. Split it.")
            prompts.append(_prompt(place, entry, unread))
        _check_categories({prompt.category for prompt in prompts}, unread)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if not prompts:
        raise InputError(f"{path} has no prompts. {_FORMAT}")
    return prompts


def _entries(text: str) -> Iterator[tuple[str, Any]]:
    decoder = json.JSONDecoder(object_pairs_hook=_Pairs)
    line, start, end = 1, 0, 0
    while found := _NEXT_VALUE.search(text, end):
        line, start = line + text.count("\n", start, found.start()), found.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise _invalid(error) from None
        except (ValueError, RecursionError):
            raise InputError(
                f"line {line} nests too deeply, or has too long a number. {_FORMAT}"
            ) from None
        if type(value) is list:
            for index, item in enumerate(value, 1):
                yield f"item {index} of the array on line {line}", item
        else:
            yield f"line {line}", value


def _invalid(error: json.JSONDecodeError) -> InputError:
    text, position = error.doc, error.pos
    if position == len(text) or text.startswith("\n{", position - 1):
        position = len(text[:position].rstrip())  # the line before was left unfinished
    at = json.JSONDecodeError(error.msg, text, position)
    reason = re.sub(r"( starting)? at$", "", error.msg)
    if reason == "Invalid control character" and text.startswith("\n", position):
        reason = "The line ends inside a string"
    elif text.startswith(("]", "}"), position) and text[:position].rstrip().endswith(","):
        reason = "A comma stands before the closing bracket"
    elif found := text[position : position + 12].partition("\n")[0]:
        reason += f", found {found!r}"
    return InputError(
        f"line {at.lineno} is not valid JSON at column {at.colno}: {reason}. {_FORMAT}"
    )


def _prompt(place: str, entry: Any, unread: set[str]) -> BenchPrompt:
    """The other keys of an entry with no category are added to `unread`."""
    pairs = entry if isinstance(entry, _Pairs) else ()
    values: dict[str, Any] = {}
    for typed, value in pairs:
        key = typed.strip().lower()
        if values.setdefault(key, value) is not value and key in _KEYS and values[key] != value:
            raise InputError(f'{place} has two values for "{key}". Keep one.')
    if "category" not in values:
        unread.update(values)
    match values:
        case {"prompt": str(text)} | {"turns": [str(text), *_]} if text:
            return BenchPrompt(place, _category(place, values.get("category")), text)
    raise InputError(f'{place} has no "prompt" with text in it. {_FORMAT}')


def _category(place: str, value: Any) -> str:
    if isinstance(value, _Pairs):
        raise InputError(f'{place} has an object as its "category". {_FORMAT}')
    # A table's empty cell is exported as null or NaN.
    absent = value is None or (isinstance(value, float) and math.isnan(value))
    name = "" if absent else unicodedata.normalize("NFC", str(value).strip())
    if len(name) > MAX_CATEGORY_LENGTH:
        raise InputError(
            f"{place} has a category past the limit of {MAX_CATEGORY_LENGTH} characters. "
            "Shorten it."
        )
    return name or "other"


def _check_categories(names: set[str], unread: set[str]) -> None:
    if len(names) > MAX_CATEGORIES:
        raise InputError(
            f"its {len(names):,} categories are past the limit of {MAX_CATEGORIES:,}. Merge some."
        )
    for key in difflib.get_close_matches("category", unread, n=1, cutoff=0.75):
        notice(f'prompts with the key {key!r} are filed under "other"; did you mean "category"?')
    spellings: dict[str, str] = {}
    for name in sorted(names):
        plain = unicodedata.normalize("NFKC", name).casefold().rstrip(".,;:")
        if (first := spellings.setdefault(plain, name)) != name:
            notice(f"the categories {first!r} and {name!r} look like one, but count as two")
