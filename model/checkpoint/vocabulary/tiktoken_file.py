"""Vocabularies of ranked byte strings as a tokenizer.json: tiktoken's lines, and tekken.json."""

import base64
import re
from collections.abc import Iterable, Mapping

from ....support.errors import InputError
from ....support.limits import MAX_VOCAB
from ..fields import DOWNLOAD_AGAIN, Fields
from . import pipelines
from .pipelines import Json
from .splits import LLAMA3

_LINE = re.compile(rb"([A-Za-z0-9+/]+=*) (\d{1,9})\s*")
# Byte-level vocabularies write each byte as a visible character: its own, or one after 255.
_HIDDEN = [*range(33), *range(127, 161), 173]
_VISIBLE = {byte: 256 + index for index, byte in enumerate(_HIDDEN)}


def is_tiktoken(data: bytes) -> bool:
    return _LINE.match(data) is not None


def from_tiktoken(data: bytes, origin: str, added: Mapping[int, str]) -> Json:
    """The file holds no special tokens. They follow its ranks, at the ids in `added`."""
    pipelines.check_count("tokens", data.count(b" "), MAX_VOCAB)
    lines = [_LINE.fullmatch(line) for line in data.splitlines() if line.strip()]
    if not all(lines):
        raise InputError(f"{origin} has a line that is not a token and a rank. {DOWNLOAD_AGAIN}")
    ranks = ((line[1], int(line[2])) for line in lines if line)
    ids = range(len(lines), min(max(added, default=0), MAX_VOCAB) + 1)
    special = {added.get(index, f"<|reserved_token_{index}|>"): index for index in ids}
    return _tokenizer(ranks, special, LLAMA3, origin)


def from_tekken(file: Fields) -> Json:
    """Mistral's file. Its special tokens come before the ranks."""
    settings = file.section("config")
    entries = [Fields(file.origin, entry) for entry in file.items("special_tokens", dict)]
    names = {entry.index("rank"): entry.get("token_str", str) for entry in entries}
    first = settings.count("default_num_special_tokens", len(names), MAX_VOCAB)
    size = settings.count("default_vocab_size", MAX_VOCAB, MAX_VOCAB)
    special = {names.get(index, f"<SPECIAL_{index}>"): index for index in range(first)}
    ranks = (
        (Fields(file.origin, entry).get("token_bytes", str), index)
        for index, entry in zip(range(first, size), file.items("vocab", dict), strict=False)
    )
    return _tokenizer(ranks, special, settings.get("pattern", str), file.origin)


def _tokenizer(
    ranks: Iterable[tuple[bytes | str, int]], special: dict[str, int], pattern: str, origin: str
) -> Json:
    ids = {}
    for encoded, index in sorted(ranks, key=lambda entry: entry[1]):
        try:
            ids[base64.b64decode(encoded).decode("latin-1").translate(_VISIBLE)] = index
        except ValueError:
            raise InputError(f"{origin}: token {index} is not base64. {DOWNLOAD_AGAIN}") from None
    merges = pipelines.merges_making(ids, ids)
    return pipelines.byte_level(pattern) | {
        "model": pipelines.bpe(ids | special, merges, ignore_merges=True),
        "added_tokens": [pipelines.added_token(x, True, id=index) for x, index in special.items()],
    }
