"""A GGUF file tokenises and stops as in llama.cpp."""

import json
import shutil

import pytest
from damage import copy_of, edit_gguf
from families import FAMILIES, FIXTURES, cases

from tercet.model.checkpoint import open_checkpoint
from tercet.model.checkpoint.fields import Fields
from tercet.model.checkpoint.gguf.container import read_gguf
from tercet.model.checkpoint.gguf.text import read_text_format
from tercet.model.text.tokenizer import Tokenizer
from tercet.support.errors import InputError

CASES = cases("vocabularies")


def text_format(case, **more):
    settings, _ = read_gguf(FIXTURES / "vocabularies" / case["file"])
    changes = case["changes"] | {f"tokenizer.ggml.{key}": value for key, value in more.items()}
    return read_text_format(Fields(settings.origin, {**settings.values, **changes}), 1000)


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_ids_match_llama_cpp(case):
    text = text_format(case)
    assert list(map(Tokenizer(text).encode, case["texts"])) == case["ids"]
    # falcon_e is bitnet.cpp's, so llama.cpp gave no answer for it.
    assert list(text.stop_ids) == case.get("stop_ids", CASES["falcon"]["stop_ids"])


@pytest.mark.parametrize("name", ["plain", "no-space", "llama3", "deepseek-llm"])
def test_plain_text_comes_back_whole(name):
    tokenizer = Tokenizer(text_format(CASES[name]))
    for text in CASES[name]["texts"][:-1]:
        assert tokenizer.decode(tokenizer.encode(text)) == text


def test_useless_and_repeated_merges_change_nothing():
    case = CASES["gpt-2"]
    merges = read_gguf(FIXTURES / "vocabularies" / case["file"])[0].values["tokenizer.ggml.merges"]
    text = text_format(case, merges=["no such", "z z", "x", *merges, *reversed(merges)])
    assert list(map(Tokenizer(text).encode, case["texts"])) == case["ids"]


@pytest.mark.parametrize("changes", [{"pre": "unheard-of"}, {"model": "t5"}, {"tokens": None}])
def test_the_remedy_for_an_unknown_tokenizer_works(tmp_path, changes):
    folder, source = copy_of("gguf-tq1", tmp_path), FAMILIES["llama"].folder
    edit_gguf(folder / "model.gguf", {f"tokenizer.ggml.{key}": x for key, x in changes.items()})
    with pytest.raises(InputError, match=r"put a tokenizer\.json beside"):
        Tokenizer(open_checkpoint(folder).text)
    shutil.copy(source / "tokenizer.json", folder)
    tokenizer = Tokenizer(open_checkpoint(folder / "model.gguf").text)
    for sample in json.loads((source / "reference_text.json").read_text())["samples"]:
        assert tokenizer.encode(sample["text"]) == sample["ids"]


def test_a_files_own_tokenizer_comes_first(tmp_path):
    folder = copy_of("gguf-tq1", tmp_path)
    shutil.copy(FAMILIES["llama"].folder / "tokenizer.json", folder)
    assert open_checkpoint(folder).text == FAMILIES["gguf-tq1"].open().text
