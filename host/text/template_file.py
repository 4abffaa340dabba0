"""A model's chat template: one that the user names in its place, and the token that ends a turn."""

from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

from ...compiler.checkpoint import read_chat_template
from ...compiler.image import Image
from ...spec.model import Model, TextFormat
from ...support.errors import InputError
from .tokenizer import Tokenizer

M = TypeVar("M", bound=Model | Image)
# BitNet 2B-4T was trained with this. Its converter wrote a placeholder into the published GGUF
# file.
_BITNET = (
    "{% for m in messages %}{{ m.role | capitalize }}: {{ m.content | trim }}<|eot_id|>{% endfor %}"
    "{{ 'Assistant: ' if add_generation_prompt }}"
)


def with_chat_template(model: M, file: str | Path | None) -> M:
    """The model with the template of a Jinja file or a tokenizer_config.json, if one is named.

    Whatever ends an answer in the template becomes a stop id, which fine-tunes often leave out.
    """
    text = (
        model.text if file is None else replace(model.text, chat_template=read_chat_template(file))
    )
    if file is None and "BITNETAssistant" in (text.chat_template or ""):
        text = replace(text, chat_template=_BITNET)
    end = _end_of_turn(replace(text, stop_ids=())) if text.chat_template else None
    if end is not None and end < model.architecture.vocab:
        text = replace(text, stop_ids=tuple(sorted({*text.stop_ids, end})))
    return model if text == model.text else replace(model, text=text)


@lru_cache(maxsize=2)
def _end_of_turn(text: TextFormat) -> int | None:
    with suppress(InputError):
        return Tokenizer(text).end_of_turn()
