"""Configurations as people write them: a preset's name, a TOML file and KEY=VALUE overrides."""

import difflib
import json
import math
import re
import reprlib
import tomllib
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import MISSING, asdict, fields
from pathlib import Path
from typing import Any

from ..support.errors import InputError
from ..support.limits import MAX_CONFIG_BYTES, MAX_CONFIG_LINE
from ..support.quantities import parse_number, parse_size
from ..support.textfile import read_text
from .config import MAX_CHANNELS, NEAR_BYTES, Config, kv_alignment
from .presets import DEFAULT_PRESET, PRESETS

_TYPES = {key.name: key.type for key in fields(Config)}
_DEFAULTS = {key.name: key.default for key in fields(Config) if key.default is not MISSING}
_REQUIRED_KEYS = [key for key in _TYPES if key not in _DEFAULTS]
_TRUTHS: dict[str, bool] = dict.fromkeys(("true", "yes", "on", "1"), True)
_TRUTHS |= dict.fromkeys(("false", "no", "off", "0"), False)
_QUOTES = "\"'\u2018\u2019\u201c\u201d"
# A line whose value has no quotes or brackets.
_BARE_VALUE = re.compile(r"""\s*([\w-]+|"[\w-]+")\s*=\s*([^\s"'\[{#][^#]*)(#.*)?""")


def load_config(
    source: Config | str | Path | None = None, overrides: Mapping[str, Any] | None = None
) -> Config:
    """A preset or a TOML file, with some keys changed. None is the default preset.

    A key that is not set follows a changed one, if it could not keep its value.
    """
    overrides = parse_settings(overrides or {})
    if source is None:
        source = DEFAULT_PRESET
    if isinstance(source, str) and (source in PRESETS or not _existing_file(source)):
        source = PRESETS.get(_word(source), source)
    if isinstance(source, Config):
        return Config(**_changed(asdict(source), overrides))
    if not (path := _existing_file(source)):
        raise InputError(
            f"'{source}' is neither a preset nor a file.{suggestion(str(source), PRESETS)} "
            f"Name a TOML file or one of {', '.join(PRESETS)}."
        )
    text = read_text(path, MAX_CONFIG_BYTES)
    try:
        return _from_toml(text, overrides)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


def parse_overrides(assignments: Iterable[str]) -> dict[str, Any]:
    """KEY=VALUE strings, as keys and values of `Config`. The last of a key counts."""
    overrides: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, value = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise InputError(f"--set {assignment} has no value; write it as --set KEY=VALUE")
        overrides |= parse_settings({key: value})
    return overrides


def parse_settings(typed: Mapping[str, Any]) -> dict[str, Any]:
    """Keys of `Config`, and values that it has yet to check."""
    return _understood(typed.items(), _TYPES)


def parse_truth(typed: str) -> bool | str:
    """What is neither stays as it is."""
    return _TRUTHS.get(_word(typed), typed)


def to_toml(config: Config) -> str:
    """Every key, so that the file means the same when a preset changes."""
    return "".join(f"{key} = {str(value).lower()}\n" for key, value in asdict(config).items())


def preset_name(config: Config) -> str | None:
    return next((name for name, preset in PRESETS.items() if preset == config), None)


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or nothing when none is near."""
    nearest = difflib.get_close_matches(word.lower(), list(known), n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""


def _existing_file(source: str | Path) -> Path | None:
    try:
        path = Path(source).expanduser()
        return path if str(source) and path.exists() and not path.is_dir() else None
    except (OSError, RuntimeError):
        return None


def _from_toml(text: str, overrides: dict[str, Any]) -> Config:
    lines = (_quoted(number, line) for number, line in enumerate(text.split("\n"), 1))
    try:
        values = tomllib.loads("\n".join(lines) + "\n")
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        cause = "brackets nest too deeply" if isinstance(error, RecursionError) else error
        raise InputError(f"not valid TOML ({cause}). Write one `key = value` a line.") from None
    for key, value in values.items():
        if isinstance(value, dict):
            raise InputError(f"[{key}] is a table. Put the keys at the top of the file.")
    values = _understood(values.items(), ["preset", *_TYPES])
    if "preset" in values:
        preset = _word(str(values.pop("preset")))
        if preset not in PRESETS:
            raise InputError(
                f"there is no preset '{preset}'.{suggestion(preset, PRESETS)} "
                f"The presets are {', '.join(PRESETS)}."
            )
        values, overrides = asdict(PRESETS[preset]), values | overrides
    if missing := [key for key in _REQUIRED_KEYS if key not in values | overrides]:
        raise InputError(
            f"no value for {', '.join(missing)}. Set every key, or start from a preset with the "
            f'line preset = "{DEFAULT_PRESET}".'
        )
    return Config(**_changed(values, overrides))


def _changed(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """A follower moves only as far as it must. What makes no sense is left for `Config` to name."""
    followers: dict[str, Any] = {}
    with suppress(ArithmeticError, KeyError, TypeError, ValueError):
        if (tokens := int(changes.get("tokens", 0))) > 0:
            followers["vector_lanes"] = math.gcd(tokens, int(base["vector_lanes"]))
        if (port := changes.get("port_bytes", 0)) > 0:
            followers["attention_lanes"] = max(base["attention_lanes"], kv_alignment(port))
        if (hidden := changes.get("max_hidden", 0)) > 0:
            followers["max_head_size"] = min(base["max_head_size"], hidden)
        followers |= _memory_followers(_DEFAULTS | base, changes)
    return base | followers | changes


def _memory_followers(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Each engine keeps its channels, and they are kept as busy as they were."""
    new = base | changes
    if "engines" not in changes and new["port_bytes"] == 2:
        new["engines"] = 1
    if "channels" not in changes:
        each = min(base["channels"] // base["engines"], max(new["port_bytes"] // 4, 1))
        new["channels"] = min(each * new["engines"], MAX_CHANNELS)
    shares = [x["port_bytes"] * x["engines"] // x["channels"] for x in (base, new)]
    if "channel_bytes" not in changes:
        width = base["channel_bytes"] * shares[1] // shares[0]
        new["channel_bytes"] = width if new["channels"] > 1 and width >= 4 else 0
    if new["engines"] == 1:
        new["memory_bytes"] = min(base["memory_bytes"], NEAR_BYTES)
    before, after = (
        x["channels"] * (x["channel_bytes"] or share)
        for x, share in zip((base, new), shares, strict=True)
    )
    if 0 < after < base["memory_rate"]:
        new["memory_rate"] = base["memory_rate"] * after / before
    keys = "engines", "channels", "channel_bytes", "memory_bytes", "memory_rate"
    return {key: new[key] for key in keys}


def _quoted(number: int, line: str) -> str:
    """TOML refuses .5, 8MiB and True. As strings, they are read as the values of --set are."""
    if len(line) > MAX_CONFIG_LINE:
        raise InputError(
            f"line {number} is past the limit of {MAX_CONFIG_LINE:,} characters. Write one "
            "`key = value` a line."
        )
    line = line.replace("\N{NO-BREAK SPACE}", " ")  # as pasted from a web page
    bare = _BARE_VALUE.fullmatch(line)
    return f"{bare[1]} = {json.dumps(bare[2].strip(), ensure_ascii=False)}" if bare else line


def _understood(settings: Iterable[tuple[str, Any]], known: Collection[str]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for typed, value in settings:
        if (key := _key(typed, known)) in values:
            raise InputError(f"{key} is set twice. Keep one of them.")
        values[key] = _value(key, value) if isinstance(value, str) else value
    return values


def _key(typed: str, known: Collection[str]) -> str:
    key = _word(str(typed)).replace("-", "_")
    if key not in known:
        remedy = suggestion(key[:100], known) or f" The keys are {', '.join(known)}."
        raise InputError(f"there is no configuration key {reprlib.repr(typed)}.{remedy}")
    return key


def _value(key: str, typed: str) -> Any:
    """What cannot be read stays as it is: `Config` refuses it, and says what the key takes."""
    kind, word = _TYPES.get(key), _word(typed)
    if kind is bool:
        return parse_truth(typed)
    if kind not in (int, float):
        return word
    if key.endswith("_bytes"):
        number = parse_size(key, typed.strip().strip(_QUOTES))
    else:
        number = parse_number(word.removesuffix("mhz") if "mhz" in key else word, kind is int)
    if number is None and re.fullmatch(r"\d+,\d+", word):
        raise InputError(f"{key} is {reprlib.repr(typed)}; write it without a comma, as in 1.5")
    return typed if number is None or math.isnan(number) else number


def _word(text: str) -> str:
    return text.strip().strip(_QUOTES).strip().lower()
