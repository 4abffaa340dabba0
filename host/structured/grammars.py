"""JSON schemas and regular expressions as rules of llguidance's Lark."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from llguidance import regex_to_lark

from ...support.errors import InputError
from ...support.limits import MAX_GRAMMAR_BYTES, MAX_PROPERTIES

Schema = Mapping[str, Any] | str | bool
ANY_OBJECT = {"type": "object"}
# One spelling, so that the grammar forces more and no answer is lost in white space.
_STYLE = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
# Any other format is only an annotation.
_FORMATS = "date-time time date duration email hostname ipv4 ipv6 uuid uri".split()
_ONE = "items", "additionalProperties", "additionalItems"
_LISTS = "anyOf", "oneOf", "allOf", "prefixItems", "items"
_NAMED = "properties", "patternProperties", "$defs", "definitions"


def json_rule(given: Schema) -> str:
    """An object that lists its properties gets no others, unless the schema asks for them."""
    try:
        schema = json.loads(given if isinstance(given, str) else json.dumps(given, default=dict))
        parts = [*_parts(schema := {} if schema is True else schema)]
        json.dumps(schema, allow_nan=False)
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"The schema is not JSON ({error}).") from None
    if not isinstance(schema, dict):
        raise InputError('A schema must be a JSON object, such as {"type": "object"}.')
    listing = [part for part in parts if isinstance(part.get("properties"), dict)]
    if any(len(part["properties"]) > MAX_PROPERTIES for part in listing):
        raise InputError(f"An object of a schema may list at most {MAX_PROPERTIES:,} properties.")
    composed = any("allOf" in part for part in parts)
    composed |= any(part.keys() & {"anyOf", "oneOf", "$ref"} for part in listing)
    for part in () if composed else listing:
        required, is_open = part.get("required", []), part.keys() & {"minProperties"}
        if isinstance(required, list) and all(str(x) in part["properties"] for x in required):
            part.setdefault("additionalProperties", bool(is_open or not part["properties"]))
    for part in parts:
        if "format" in part and part["format"] not in _FORMATS:
            del part["format"]
    return f"%json {json.dumps(schema | {'x-guidance': _STYLE})}"


def regex_rule(pattern: str) -> str:
    return f"/{regex_to_lark(pattern)}/" if checked_text("regex", pattern) else '""'


def checked_text(name: str, text: object) -> str:
    if not isinstance(text, str) or len(text) > MAX_GRAMMAR_BYTES:
        raise InputError(f"{name} must be text of at most {MAX_GRAMMAR_BYTES:,} characters.")
    if re.search(r"[\ud800-\udfff]", text):
        raise InputError(f"{name} is not valid Unicode. Give it as UTF-8.")
    return text


def text_rule(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _parts(schema: object) -> Iterator[dict]:
    """It and its subschemas."""
    if isinstance(schema, dict):
        yield schema
        inner = [schema.get(key) for key in _ONE]
        for key in (*_LISTS, *_NAMED):
            if isinstance(value := schema.get(key), list if key in _LISTS else dict):
                inner += value.values() if isinstance(value, dict) else value
        for part in inner:
            yield from _parts(part)
