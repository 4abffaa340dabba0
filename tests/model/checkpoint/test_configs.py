"""Settings and tensors are found wherever transformers, or llama.cpp, finds them."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from damage import assert_refused, copy_of, edit_gguf, edit_json, edit_tensors
from families import FAMILIES, Family, cases

from tercet.model.checkpoint import open_checkpoint, read_architecture
from tercet.model.checkpoint.fields import read_json
from tercet.model.checkpoint.hf.config import read_config
from tercet.model.forward import FloatModel

CONFIGS = cases("configs")
SAVERS = Family("savers", 8, ternary=False)


def error(family, model):
    return family.error(FloatModel(model).logits(family.tokens))


@pytest.mark.parametrize("case", CONFIGS.values(), ids=CONFIGS)
def test_a_config_gives_the_model_of_transformers(tmp_path, case):
    (tmp_path / "config.json").write_text(json.dumps(case["config"]))
    shape = read_architecture(tmp_path)
    frequencies = [shape.frequencies(layer) for layer in range(shape.layers)]
    np.testing.assert_allclose(frequencies, case["frequencies"], rtol=1e-5)
    assert shape.windows == (tuple(case["windows"]) if any(case["windows"]) else ())
    folds = read_config(read_json(tmp_path / "config.json"))[2]
    assert folds.rope_gains == pytest.approx(case["gains"])
    for key in ("kv_heads", "context", "norm_eps"):
        assert getattr(shape, key) == case[key]


@pytest.mark.parametrize(
    "family", [FAMILIES[x] for x in ("mistral", "qwen2-windows", "gemma3")], ids=str
)
@pytest.mark.parametrize("change", [-1, 1, 100])
def test_the_fixtures_notice_a_wrong_window(family, change):
    model = family.open()
    windows = tuple(window and window + change for window in model.architecture.windows)
    wrong = replace(model, architecture=replace(model.architecture, windows=windows))
    assert error(family, wrong) > 0.08


def gguf_with_window(folder, window, pattern=None):
    path = copy_of("gguf-tq1", folder) / "model.gguf"
    key = "llama.attention.sliding_window"
    edit_gguf(path, {key: window, f"{key}_pattern": pattern, "general.lists": [[1, 2], [3]]})
    return path


@pytest.mark.parametrize(
    ("window", "pattern", "windows"),
    [(4, None, (4,)), (4, 2, (4,)), (4, 1, ()), (4, [True], (4,)), (4, [False], ()), (0, 2, ())],
)
def test_a_gguf_window(tmp_path, window, pattern, windows):
    model = open_checkpoint(gguf_with_window(tmp_path, window, pattern))
    assert model.architecture == replace(FAMILIES["gguf-tq1"].open().architecture, windows=windows)
    assert ("llama.cpp leaves it unused" in str(model.notices)) == bool(windows)


def test_a_gguf_pattern_must_name_every_layer(tmp_path):
    assert_refused(gguf_with_window(tmp_path, 4, [True, False]), "_pattern.* 1 layers")


def test_the_older_spelling_of_offline_quantisation(tmp_path):
    folder = copy_of("bitnet", tmp_path)
    older = {"quant_method": "bitnet", "offline_quantization": True}
    edit_json(folder / "config.json", quantization_config=older)
    assert error(FAMILIES["bitnet"], open_checkpoint(folder)) < 0.03


@pytest.mark.parametrize("saver", ["headless", "save-model", "compiled", "parallel", "wrapped"])
def test_tensor_names_as_tools_save_them(tmp_path, saver):
    shutil.copy(SAVERS.folder / "config.json", tmp_path)
    shutil.copy(SAVERS.folder / f"{saver}.safetensors", tmp_path / "model.safetensors")
    model = open_checkpoint(tmp_path)
    assert model.head is model.embedding
    assert error(SAVERS, model) < 1e-5


def test_packed_tensors_under_a_wrapper(tmp_path):
    def wrap(tensors):
        tensors.update({f"module.{name}": tensors.pop(name) for name in list(tensors)})
        tensors["module.model.rotary_emb.cos_cached"] = np.ones(4, np.float32)

    folder = copy_of("bitnet", tmp_path)
    edit_tensors(folder, wrap)
    assert error(FAMILIES["bitnet"], open_checkpoint(folder)) < 0.03
    edit_tensors(folder, lambda t: t.update({"norm.weight": t["module.model.norm.weight"]}))
    assert_refused(folder, "name the same weights")


def test_a_config_may_name_its_weights_and_its_newer_edition(tmp_path):
    folder = copy_of("llama", tmp_path)
    (folder / "model.safetensors").rename(folder / "mine.safetensors")
    shutil.copy(FAMILIES["qwen2"].folder / "model.safetensors", folder)
    edit_json(folder / "config.json", transformers_weights="mine.safetensors")
    shutil.copy(folder / "config.json", folder / "config.4.0.json")
    edit_json(folder / "config.json", rope_theta=10, configuration_files=["config.4.0.json"])
    assert error(FAMILIES["llama"], open_checkpoint(folder)) < 1e-5
