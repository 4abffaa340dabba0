"""Absurd sizes are refused by name, before anything of that size is made."""

import os
import resource
import shutil
import struct

import psutil
import pytest
from damage import after, assert_refused, copy_of, edit_gguf, edit_json, overwrite
from families import FIXTURES

from tercet.cli.main import main
from tercet.model.checkpoint.hf import container as safetensors_file
from tercet.support import limits


@pytest.mark.parametrize(
    ("changes", "limit"),
    [
        ({"intermediate_size": 2**30}, limits.MAX_FFN),
        ({"intermediate_size": 1e308}, limits.MAX_FFN),
        ({"hidden_size": 10**400}, limits.MAX_WIDTH),
        ({"num_hidden_layers": limits.MAX_LAYERS + 1}, limits.MAX_LAYERS),
        ({"vocab_size": 2**30}, limits.MAX_VOCAB),
        ({"num_attention_heads": 2**20}, limits.MAX_HEADS),
        ({"head_dim": 2**20}, limits.MAX_HEAD_SIZE),
        ({"head_dim": 4096, "num_attention_heads": 1024}, limits.MAX_WIDTH),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
@pytest.mark.parametrize("command", ["info", "estimate", "run --tokens 1", "compile -o x.tercet"])
def test_dimensions(tmp_path, monkeypatch, capsys, command, changes, limit):
    monkeypatch.chdir(tmp_path)
    edit_json(copy_of("llama", tmp_path) / "config.json", **changes)
    assert main([*command.split(), "llama"]) == 2
    message = capsys.readouterr().err
    assert next(iter(changes)) in message
    assert f"past the limit of {limit:,}" in message


@pytest.mark.parametrize("key", ["block_count", "embedding_length", "feed_forward_length"])
def test_gguf_dimensions(tmp_path, key):
    path = copy_of("gguf-tq1", tmp_path) / "model.gguf"
    edit_gguf(path, {f"llama.{key}": 2**30})
    assert_refused(path, f"{key} = 1073741824 is past the limit")


@pytest.mark.parametrize(
    "name", ["config.json", "tokenizer_config.json", "tokenizer.json", "tokenizer.model"]
)
def test_files(tmp_path, name):
    folder = copy_of("llama", tmp_path)
    if name == "tokenizer.model":
        (folder / "tokenizer.json").rename(folder / name)
    os.truncate(folder / name, limits.GIB)
    assert_refused(folder, f"{name}.* past the limit")


@pytest.mark.parametrize("field", ["header", "tensors", "settings", "key", "array"])
def test_headers(tmp_path, field):
    if field == "header":
        path, offset = copy_of("llama", tmp_path) / "model.safetensors", 0
    else:
        path = copy_of("gguf-tq1", tmp_path) / "model.gguf"
        array = after(path, "tokenizer.ggml.token_type") + 8
        offset = {"tensors": 8, "settings": 16, "key": 24, "array": array}[field]
    overwrite(path, offset, struct.pack("<Q", 90_000_000))
    os.truncate(path, limits.GIB)
    assert_refused(path.parent, "past the limit")


@pytest.mark.parametrize("limit", ["MAX_VOCAB", "MAX_MERGES", "MAX_ADDED_TOKENS"])
@pytest.mark.parametrize("form", ["llama", "gguf-tq1", "gguf-1bitllm", "bpe.model"])
def test_the_parts_of_a_tokenizer(tmp_path, monkeypatch, form, limit):
    folder = copy_of("llama" if form == "bpe.model" else form, tmp_path)
    if form == "bpe.model":
        (folder / "tokenizer.json").unlink()
        shutil.copy(FIXTURES / "tokenizer-files" / form, folder / "tokenizer.model")
    monkeypatch.setattr(limits, limit, 1)
    assert_refused(folder, r"past the limit of 1\.")


def test_the_number_of_tensors(tmp_path, monkeypatch):
    monkeypatch.setattr(safetensors_file, "MAX_HEADER_ENTRIES", 3)
    assert_refused(copy_of("llama", tmp_path), "number of tensors is past the limit of 3")


def test_a_gguf_larger_than_the_address_space(tmp_path):
    path = copy_of("gguf-tq1", tmp_path) / "model.gguf"
    overwrite(path, 24, struct.pack("<Q", limits.GIB))
    os.truncate(path, 64 * limits.GIB)
    room = psutil.Process().memory_info().vms + limits.GIB
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (room, before[1]))
    try:
        assert_refused(path, "the header is past the limit")
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)
