"""The files and keys around a vocabulary have the effect that they have in transformers."""

import json
import random
import shutil
from contextlib import suppress

import pytest
from damage import ODD_VALUES, assert_refused, slots
from families import FAMILIES, FIXTURES, cases

from tercet.model.checkpoint import open_checkpoint, read_settings
from tercet.model.text.tokenizer import Tokenizer
from tercet.support.errors import InputError

CASES = cases("tokenizer-files")


def checkpoint(name, folder):
    case = CASES[name]
    for file, source in case["copies"].items():
        shutil.copy(FIXTURES / "tokenizer-files" / source, folder / file)
    config = json.loads((FAMILIES["llama"].folder / "config.json").read_text())
    config |= {"model_type": case["model_type"], "architectures": None, "vocab_size": 400}
    for file, settings in {"config.json": config, **case["files"]}.items():
        (folder / file).write_text(json.dumps(settings))
    return case


@pytest.mark.parametrize("name", CASES)
def test_text_matches_transformers(tmp_path, name):
    case = checkpoint(name, tmp_path)
    _, text = read_settings(tmp_path)
    tokenizer = Tokenizer(text)
    assert list(map(tokenizer.encode, case["texts"])) == case["ids"]
    assert list(map(tokenizer.decode, case["ids"])) == case["decoded"]
    chat = tokenizer.chat(case["messages"])
    if name == "named":  # its message spells the stop token, which transformers lets through
        assert chat.count(case["eos"]) == case["chat"].count(case["eos"]) - 1
    else:
        assert chat == case["chat"]
    assert text.stop_ids == (() if case["eos"] is None else (case["eos"],))


def test_a_token_that_cannot_have_its_listed_id_is_pointed_out(tmp_path):
    shutil.copytree(FAMILIES["llama"].folder, tmp_path, dirs_exist_ok=True)
    (tmp_path / "added_tokens.json").write_text('{"<|late|>": 351}')
    (notice,) = open_checkpoint(tmp_path).notices
    assert "'<|late|>' is listed with id 351" in notice


@pytest.mark.parametrize("name", ["model", "model-unigram"])
def test_a_cut_tokenizer_model_is_refused(tmp_path, name):
    checkpoint(name, tmp_path)
    data = (tmp_path / "tokenizer.model").read_bytes()
    for length in [*range(40), len(data) // 2, len(data) - 1]:
        (tmp_path / "tokenizer.model").write_bytes(data[:length])
        assert_refused(tmp_path, "tokenizer.model is not a whole SentencePiece model")


@pytest.mark.parametrize("name", ["decoder-flags", "map", "llama-class", "pair-qwen", "tekken"])
def test_odd_values_give_a_tokenizer_or_a_refusal(tmp_path, name):
    checkpoint(name, tmp_path)
    chance = random.Random(name)
    for path in sorted(tmp_path.glob("*.json")) * 15:
        text = path.read_text(encoding="utf-8")
        settings = json.loads(text)
        container, key = chance.choice(list(slots(settings)))
        container[key] = chance.choice(ODD_VALUES)
        path.write_text(json.dumps(settings))
        with suppress(InputError):
            assert isinstance(Tokenizer(read_settings(tmp_path)[1]).encode("the <|a|>"), list)
        path.write_text(text, encoding="utf-8")
