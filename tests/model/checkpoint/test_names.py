"""A model is found as other tools name it and store it."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import gguf
import numpy as np
import pytest
from damage import assert_refused, copy_of, edit_json, edit_tensors
from families import FAMILIES

from tercet.host import InputError
from tercet.host.drafting.model import check_same_vocabulary
from tercet.model.checkpoint import open_checkpoint, read_architecture
from tercet.model.checkpoint.files_of import model_files
from tercet.model.checkpoint.source import place_of
from tercet.model.provenance import fingerprint

GGUF = FAMILIES["gguf-qwen2"]


def assert_is(source, family):
    assert fingerprint(open_checkpoint(source)) == fingerprint(family.open())


@pytest.mark.parametrize(
    ("name", "path", "tag", "revision"),
    [
        ("a/b", None, None, None),
        ("a/b/", None, None, None),
        ("a/b@refs/pr/1", None, None, "refs/pr/1"),
        ("a/b@refs/pr/1/c/d.gguf", "c/d.gguf", None, "refs/pr/1"),
        ("a/b@v1:Q8_0", None, "Q8_0", "v1"),
        ("a/b/step-5", "step-5", None, None),
        ("hf.co/a/b:q4_k_m", None, "q4_k_m", None),
        ("hf://a/b/d.gguf", "d.gguf", None, None),
        ("https://huggingface.co/a/b", None, None, None),
        ("https://huggingface.co/a/b/tree/refs%2Fpr%2F2", None, None, "refs/pr/2"),
        ("https://huggingface.co/a/b/resolve/main/d.gguf?download=true", "d.gguf", None, "main"),
    ],
)
def test_names_on_the_hub(name, path, tag, revision):
    assert place_of(name) == (path and Path(path), tag, "a/b", revision)


def test_a_tag_chooses_one_file(tmp_path):
    shutil.copy(GGUF.source, tmp_path / "m-F16.gguf")
    for name in ("m-BF16", "m.Q4_K_M", "m-UD-Q4_K_M", "mmproj-F16"):
        (tmp_path / f"{name}.gguf").touch()
    assert open_checkpoint(f"{tmp_path}:f16").name == "m-F16"
    assert_refused(f"{tmp_path}:Q4_K", "no GGUF files with the tag Q4_K. It holds: m-BF16")
    assert_refused(f"{tmp_path}:Q4_K_M", "2 GGUF files")
    assert tmp_path / "m-F16.gguf" in model_files(f"{tmp_path}:f16")


def test_a_split_gguf_is_found_by_any_part(tmp_path):
    reader = gguf.GGUFReader(GGUF.source)
    writer = gguf.GGUFWriter(tmp_path / "m.gguf", "qwen2", split_max_tensors=6)
    for key, field in reader.fields.items():
        if key.startswith("qwen2."):
            writer.add_key_value(key, field.contents(), field.types[0])
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    for step in ("header", "kv_data", "tensors"):
        getattr(writer, f"write_{step}_to_file")()
    writer.close()
    first, second, third = parts = sorted(tmp_path.iterdir())
    for source in (tmp_path, first, third, f"{tmp_path}:m"):
        assert_is(source, GGUF)
    assert open_checkpoint(third).name == "m" and {*model_files(str(first))} == {*parts}
    shutil.copy(third, second)
    assert_refused(tmp_path, "is not part 2")
    second.unlink()
    assert_refused(tmp_path, f"lacks its part {second.name}")
    assert_refused(first.rename(tmp_path / "m.gguf"), "one of 3 parts")


def test_the_stores_of_hugging_face_and_ollama(tmp_path, monkeypatch):
    folder = copy_of("llama", tmp_path / "snapshots")
    (tmp_path / "refs").mkdir()
    (tmp_path / "refs/main").write_text("llama\n")
    for source in (tmp_path, folder / "model.safetensors"):
        assert_is(source, FAMILIES["llama"])
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path))
    for made in ("blobs", "manifests/host/library/qwen"):
        (tmp_path / made).mkdir(parents=True)
    layers = [
        {"mediaType": f"application/vnd.ollama.image.{x}", "digest": f"sha256:{x}"}
        for x in ("license", "model")
    ]
    (tmp_path / "manifests/host/library/qwen/1b").write_text(json.dumps({"layers": layers}))
    assert_is(shutil.copy(GGUF.source, tmp_path / "blobs/sha256-model"), GGUF)
    assert_is("qwen:1b", GGUF)
    assert_refused("qwen:2b", "does not exist")


def test_a_value_head_is_skipped(tmp_path):
    folder = copy_of("qwen2", tmp_path)
    edit_tensors(folder, lambda x: x.update({"v_head.summary.weight": np.ones((1, 4), np.float32)}))
    assert_is(folder, FAMILIES["qwen2"])


@pytest.mark.parametrize("name", ["phi4", "gguf-phi4", "ministral3", "gguf-ministral3"])
def test_a_rope_that_changes_holds_the_context_to_where_it_is_fixed(name):
    assert FAMILIES[name].open().architecture.context == 32


def test_gemma_s_padding_is_left_out(tmp_path):
    folder = copy_of("gemma3", tmp_path)
    edit_json(folder / "config.json", vocab_size=262_208)
    name = "model.embed_tokens.weight"
    edit_tensors(
        folder, lambda x: x.update({name: np.resize(x[name], (262_208, x[name].shape[1]))})
    )
    model = open_checkpoint(folder)
    assert (
        model.architecture.vocab == read_architecture(folder).vocab == model.head.shape[0] == 2**18
    )
    np.testing.assert_array_equal(model.head.rows(0, 9), FAMILIES["gemma3"].open().head.rows(0, 9))


def test_a_draft_model_needs_the_same_tokens_and_not_the_same_padding():
    model = FAMILIES["llama"].open()
    padded = replace(model, architecture=replace(model.architecture, vocab=400))
    check_same_vocabulary(model, padded)
    with pytest.raises(InputError, match="vocabulary of 99"):
        check_same_vocabulary(
            model, replace(model, architecture=replace(model.architecture, vocab=99))
        )
