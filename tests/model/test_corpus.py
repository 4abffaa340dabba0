"""A long text gives the tokens that it would give whole, at the cost of those that are used."""

import random
import re
from functools import partial

import pytest
from families import FAMILIES

from tercet.model.text import corpus
from tercet.model.text.corpus import first_tokens, open_text, sample_text
from tercet.model.text.tokenizer import Tokenizer
from tercet.support.errors import InputError
from tercet.support.textfile import PIECE_BYTES

WORDS = ["the ", "king", " ", "   ", "\n", "\n\n", "'s", "12345", "café", "三", "\U0001f600", "!"]
TEXTS = {
    "words": "".join(random.Random(0).choices(WORDS, k=90_000)),
    "one word": "the" * 70_000,
}


@pytest.mark.parametrize("text", TEXTS)
@pytest.mark.parametrize("family", ["demo", "llama3", "1bitllm", "gguf-qwen2"])
def test_the_first_tokens_are_those_of_the_whole_text(tmp_path, family, text):
    encode = partial(Tokenizer(FAMILIES[family].open().text).encode, add_special_tokens=False)
    path, whole = tmp_path / "text", encode(TEXTS[text])
    path.write_bytes(TEXTS[text].encode())
    at_the_cut = len(encode(next(open_text(path))))
    for count in (512, at_the_cut, len(whole) - 1, len(whole) + 1):
        assert first_tokens(open_text(path), encode, count) == whole[:count]


def test_no_more_is_read_than_the_tokens_need():
    pieces = iter(["a" * PIECE_BYTES] * 100)
    assert first_tokens(pieces, lambda text: [7] * (len(text) // 4), 512) == [7] * 512
    assert len(list(pieces)) == 99


def test_a_text_that_gives_no_tokens_ends_at_the_limit():
    with pytest.raises(InputError, match="limit of 64 MiB"):
        first_tokens(iter(lambda: "a", ""), lambda text: [], 512)


def test_a_calibration_text_is_whole_or_sampled_evenly(tmp_path, monkeypatch):
    text = "".join(f"<{index}>".ljust(PIECE_BYTES) for index in range(64))
    (tmp_path / "text").write_text(text)
    monkeypatch.setattr(corpus, "_WHOLE_BYTES", len(text))
    assert sample_text(tmp_path / "text", 4) == text
    monkeypatch.setattr(corpus, "_WHOLE_BYTES", len(text) // 8)
    assert re.findall(r"\d+", sample_text(tmp_path / "text", 4)) == ["0", "16", "32", "48"]
