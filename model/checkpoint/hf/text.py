"""The tokenizer, chat template and stop ids of a Hugging Face checkpoint."""

import re
from pathlib import Path

from ....support.errors import InputError
from ....support.limits import MAX_SETTINGS_BYTES
from ....support.textfile import read_text
from ...weights import TextFormat
from ..fields import Fields, parse_json
from ..files import Files
from ..sampling import sampling_from_json
from ..vocabulary.tokenizer_files import read_tokenizer


def read_text_format(files: Files, config: Fields, vocab: int, notices: list[str]) -> TextFormat:
    settings = files.settings("tokenizer_config.json")
    tokenizer = read_tokenizer(files, config, settings, notices)
    generation = files.settings("generation_config.json")

    # Chat models often end a turn with one id and a text with another, named in different files.
    stop_ids = _eos_ids(config) | _eos_ids(generation)
    stop_ids.add(tokenizer.ids.get(tokenizer.roles.get("eos_token", ""), -1))

    if "chat_template.jinja" in files.names:
        template = read_text(files.fetch("chat_template.jinja"), MAX_SETTINGS_BYTES)
    else:
        template = _template_of(settings)
    return TextFormat(
        tokenizer_json=tokenizer.json,
        chat_template=template,
        special_tokens=tuple(tokenizer.roles.items()),
        stop_ids=tuple(sorted(token for token in stop_ids if 0 <= token < vocab)),
        split_special_tokens=settings.get("split_special_tokens", bool, False),
        sampling=sampling_from_json(generation if generation.values else config, notices),
    )


def read_chat_template(file: str | Path) -> str:
    """The template in a Jinja file, or in a JSON file such as tokenizer_config.json."""
    template = read_text(file, MAX_SETTINGS_BYTES)
    # JSON would render as a template too, and editors add .txt to a name.
    if str(file).lower().endswith(".json") or re.match(r'\s*\{\s*"', template):
        template = _template_of(parse_json(template, str(file)))
    if not template or "messages" not in template:
        raise InputError(
            f"{file} holds no chat template that uses `messages`. Name a Jinja file, or a "
            "tokenizer_config.json that has a chat_template."
        )
    return template


def _eos_ids(fields: Fields) -> set[int]:
    single = fields.values.get("eos_token_id")
    return {single} if isinstance(single, int) else set(fields.items("eos_token_id", int, []))


def _template_of(settings: Fields) -> str | None:
    """The only template, or the default one of several."""
    value = settings.values.get("chat_template")
    if isinstance(value, dict):
        return settings.section("chat_template").get("default", str, "") or None
    if not isinstance(value, list):
        return settings.get("chat_template", str, "") or None
    for named in settings.items("chat_template", dict):
        if named.get("name") == "default":
            return Fields(settings.origin, named).get("template", str)
    return None
