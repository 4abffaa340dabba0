"""Quantised checkpoints and adapters, against the libraries that wrote them."""

import json
import shutil
from contextlib import suppress

import numpy as np
import pytest
from damage import ODD_VALUES, assert_refused, copy_of, edit_json, edit_tensors, slots
from families import FAMILIES, FIXTURES, Family

from tercet.model.checkpoint import check_weights, open_checkpoint
from tercet.model.forward import FloatModel
from tercet.support.errors import InputError

QUANTISED, ADAPTERS = (
    sorted(x.name for x in (FIXTURES / y).iterdir()) for y in ("quantised", "adapters")
)


def error(model, reference):
    family = Family(reference, 0, False)
    return family.error(FloatModel(model).logits(family.tokens))


def copied(name, parent):
    return shutil.copytree(FIXTURES / name, parent / "copy")


def base_of(adapter):
    settings = json.loads((FIXTURES / "adapters" / adapter / "adapter_config.json").read_text())
    return FIXTURES / settings["base_model_name_or_path"]


@pytest.mark.parametrize("name", QUANTISED)
def test_quantised_weights_are_the_floats_that_they_stand_for(name):
    model = open_checkpoint(FIXTURES / "quantised" / name)
    # compressed-tensors unpacks floats of four bits in bfloat16.
    assert error(model, f"quantised/{name}") < (1e-2 if name == "ct-nvfp4" else 1e-5)
    matrix = model.layers[0].down
    np.testing.assert_array_equal(matrix.rows(13, 41), matrix.rows(0, 999)[13:41])


def test_gptq_s_older_settings_and_its_newer_zeros(tmp_path):
    folder = copied("quantised/gptq-8", tmp_path)
    edit_json(folder / "config.json", quantization_config=None)
    (folder / "quantize_config.json").write_text('{"bits": 8, "checkpoint_format": "gptq_v2"}')

    def newer(tensors):
        for name in [*tensors]:
            if name.endswith("qzeros"):
                tensors[name].view(np.uint8)[:] += 1
            elif name.endswith("g_idx"):
                del tensors[name]

    edit_tensors(folder, newer)
    assert error(open_checkpoint(folder), "quantised/gptq-8") < 1e-5


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("gptq-4", {"checkpoint_format": "marlin"}),
        ("awq", {"version": "gemv"}),
        ("ct-int4", {"format": "marlin-24"}),
        ("ct-int4", {"transform_config": {"config_groups": {}}}),
        ("ct-int8", {"sparsity_config": {"format": "sparse-bitmask"}}),
    ],
)
def test_other_layouts_are_refused(name, settings, tmp_path):
    path = copied(f"quantised/{name}", tmp_path) / "config.json"
    edit_json(
        path, quantization_config=json.loads(path.read_text())["quantization_config"] | settings
    )
    assert_refused(path, f"{next(iter(settings))}.*not supported")


@pytest.mark.parametrize("part", ["qzeros", "scales", "g_idx"])
def test_tensors_that_do_not_fit_are_refused(part, tmp_path):
    folder, name = copied("quantised/gptq-4", tmp_path), f"model.layers.0.mlp.up_proj.{part}"
    edit_tensors(folder, lambda x: x.update({name: x[name][:1].copy()}))
    assert_refused(folder, "up_proj do not fit")


@pytest.mark.parametrize("name", ["quantised/ct-int4-zeros", "adapters/patterns"])
def test_no_setting_makes_a_traceback(name, tmp_path):
    folder, adapts = copied(name, tmp_path), name.startswith("adapters")
    path = folder / ("adapter_config.json" if adapts else "config.json")
    settings = json.loads(path.read_text())
    for place, key in [*slots(settings if adapts else settings["quantization_config"])]:
        kept = place[key]
        for place[key] in ODD_VALUES[::2]:
            path.write_text(json.dumps(settings))
            with suppress(InputError):
                check_weights(open_checkpoint(*([base_of("patterns")] * adapts), folder))
        place[key] = kept


@pytest.mark.parametrize("name", ADAPTERS)
def test_a_merged_adapter_gives_peft_s_logits(name):
    assert (
        error(open_checkpoint(base_of(name), FIXTURES / "adapters" / name), f"adapters/{name}")
        < 1e-5
    )
    assert error(open_checkpoint(base_of(name)), f"adapters/{name}") > 0.05


def test_an_adapter_that_is_named_alone_brings_its_base(monkeypatch):
    assert_refused(FIXTURES / "adapters/plain", "is an adapter, whose base fails.*--adapter")
    monkeypatch.chdir(FIXTURES)
    assert error(open_checkpoint("adapters/plain"), "adapters/plain") < 1e-5


def test_an_adapter_beside_a_model_is_merged_only_on_request(tmp_path):
    folder = shutil.copytree(
        FIXTURES / "adapters/plain", copy_of("llama", tmp_path), dirs_exist_ok=True
    )
    assert_refused(folder, "may be merged already")
    assert error(open_checkpoint(folder, folder), "adapters/plain") < 1e-5


@pytest.mark.parametrize(
    ("base", "settings", "message"),
    [
        ("llama", {"peft_type": "IA3"}, "peft_type"),
        ("llama", {"init_lora_weights": "pissa"}, "init_lora_weights"),
        ("llama", {"alpha_pattern": {"(a+)+$": 1}}, "alpha_pattern"),
        ("qwen2", {}, "lora_.*has shape"),
        ("gguf-qwen2", {}, "not a GGUF"),
    ],
)
def test_an_adapter_that_cannot_be_merged_is_refused(base, settings, message, tmp_path):
    edit_json((folder := copied("adapters/plain", tmp_path)) / "adapter_config.json", **settings)
    with pytest.raises(InputError, match=message):
        open_checkpoint(FAMILIES[base].source, folder)


def test_an_image_remembers_its_adapter(tercet, tmp_path):
    image, logits = tmp_path / "a.tercet", tmp_path / "a.npy"
    family = Family("adapters/plain", 0, False)
    tercet("compile", FIXTURES / "llama", "--adapter", family.folder, "--planes", 5, "-o", image)
    prompt = "--tokens", ",".join(map(str, family.tokens))
    tercet("run", image, "--backend", "golden", *prompt, "--max-new", 1, "--logits", logits)
    assert family.error(np.load(logits)) < 0.08
    (text := tmp_path / "a.txt").write_text("To be, or not to be. " * 99)
    assert tercet("eval", image, "--text", text, "--windows", 1)[1]["kl"] < 0.01
    assert tercet("info", image, "--adapter", family.folder)[0] == 2
