"""A model's chat template: one that the user names in its place, and the token that ends a turn."""

from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from ...support.errors import InputError
from ..checkpoint import read_chat_template
from ..weights import TextFormat
from .tokenizer import Tokenizer

# BitNet 2B-4T was trained with this. Its converter wrote a placeholder into the published GGUF
# file.
_BITNET = (
    "{% for m in messages %}{{ m.role | capitalize }}: {{ m.content | trim }}<|eot_id|>{% endfor %}"
    "{{ 'Assistant: ' if add_generation_prompt }}"
)


def with_chat_template(text: TextFormat, file: str | Path | None, vocab: int) -> TextFormat:
    """With the template of a Jinja file or a tokenizer_config.json, if one is named.

    Whatever ends an answer in the template becomes a stop id, which fine-tunes often leave out.
    """
    if file is not None:
        text = replace(text, chat_template=read_chat_template(file))
    if file is None and "BITNETAssistant" in (text.chat_template or ""):
        text = replace(text, chat_template=_BITNET)
    end = _end_of_turn(replace(text, stop_ids=())) if text.chat_template else None
    if end is not None and end < vocab:
        text = replace(text, stop_ids=tuple(sorted({*text.stop_ids, end})))
    return text


@lru_cache(maxsize=2)
def _end_of_turn(text: TextFormat) -> int | None:
    with suppress(InputError):
        return Tokenizer(text).end_of_turn()
