"""Narrow caches, centred keys and sliding windows, against floats."""

from dataclasses import replace

import numpy as np
import pytest
from compiled import (
    CONFIG,
    TOLERANCE,
    compile_calibrated,
    compile_model,
    distance,
    golden_error,
    golden_logits,
    lowered,
    random_image,
)
from families import FAMILIES

from tercet.compiler.image import CacheFormat
from tercet.compiler.image_file import load_image
from tercet.compiler.lowering.attention import head_layout
from tercet.compiler.rounding import storage
from tercet.model.architecture import rope_frequencies
from tercet.model.forward import FloatModel
from tercet.model.shapes import SHAPES
from tercet.spec.config import SEGMENT
from tercet.spec.presets import PRESETS

NARROW = CacheFormat(key_bits=4, value_bits=4)
NARROW_VALUES = CacheFormat(value_bits=4)
# Sixteen levels leave about a tenth of each value as noise. A wrong rotation leaves all of it.
NARROW_TOLERANCE = 0.2


def steps(image):
    return {label.rpartition(": ")[2] for label in lowered(image).labels}


@pytest.mark.parametrize(
    ("name", "extra_step"),
    [("llama", False), ("qwen3", False), ("trilm", False), ("bitnet", True), ("1bitllm-3b", True)],
)
def test_narrow_values_are_rotated_back_in_the_cheapest_way(name, extra_step):
    family = FAMILIES[name]
    image = compile_model(family.open(), CONFIG, 5, cache=NARROW_VALUES)
    assert ("unrotate values" in steps(image)) == extra_step
    assert (
        golden_error(family) < family.error(golden_logits(image, family.tokens)) < NARROW_TOLERANCE
    )


def test_a_narrow_row_is_not_padded_to_the_port():
    shape, config = SHAPES["bitnet-0.7b"], PRESETS["kv260"]
    assert head_layout(shape, NARROW, config).size == SEGMENT * (48 + 48 + 8)
    image = random_image("a", shape, config, value_bits=4)
    assert image.useful_bytes(10) - image.useful_bytes(0) == 10 * 24 * 16 * (96 + 48 + 8)


def with_key_offsets(size):
    """Qwen2 with a large key bias in the pairs that RoPE turns slowest."""
    model = FAMILIES["qwen2"].open()
    shape, random = model.architecture, np.random.default_rng(0)
    shape = replace(shape, rope_frequencies=rope_frequencies(shape.head_size, 1e6))
    slow = np.tile(np.array(shape.rope_frequencies) < 2e-5, 2 * shape.kv_heads)
    assert slow.any()
    layers = [
        replace(x, k_bias=(x.k_bias + slow * random.normal(0, size, len(slow))).astype(np.float32))
        for x in model.layers
    ]
    return replace(model, architecture=shape, layers=tuple(layers))


def error_of(image, model):
    tokens = FAMILIES["qwen2"].tokens
    return distance(golden_logits(image, tokens), FloatModel(model).logits(tokens))


def test_large_key_biases_survive_the_cache_only_when_centred(monkeypatch):
    model = with_key_offsets(300)
    assert error_of(compile_model(model, CONFIG, 5), model) < TOLERANCE
    monkeypatch.setattr(storage, "key_centre", lambda *_: None)
    assert error_of(compile_model(model, CONFIG, 5), model) > 2 * TOLERANCE


def test_calibration_measures_the_centre():
    model = with_key_offsets(300)
    windows = np.random.default_rng(1).integers(model.architecture.vocab, size=(2, 48)).tolist()
    assert error_of(compile_calibrated(model, CONFIG, windows, 5), model) < TOLERANCE


@pytest.mark.parametrize("name", ["qwen3", "bitnet"])
def test_calibration_centres_narrow_keys_of_any_model(name):
    family = FAMILIES[name]
    model, narrow = family.open(), CacheFormat(key_bits=4)
    plain = compile_model(model, CONFIG, 5, cache=narrow)
    centred = compile_calibrated(model, CONFIG, [family.tokens], 5, cache=narrow)
    assert "centre keys" in steps(centred) - steps(plain)
    errors = [family.error(golden_logits(x, family.tokens)) for x in (centred, plain)]
    assert errors[0] < 1.2 * errors[1] < 2 * NARROW_TOLERANCE


@pytest.mark.parametrize("change", [-1, 1, None])
@pytest.mark.parametrize("name", ["mistral", "qwen2-windows"])
def test_a_window_of_the_wrong_length_is_noticed(name, change):
    model = FAMILIES[name].open()
    windows = tuple(x + change if x and change else 0 for x in model.architecture.windows)
    wrong = replace(model, architecture=replace(model.architecture, windows=windows))
    assert golden_error(FAMILIES[name]) < TOLERANCE < golden_error(FAMILIES[name], wrong)


def test_the_flags_reach_the_image_and_info(tercet, tmp_path):
    path = tmp_path / "narrow.tercet"
    assert tercet("compile", "--config", "tiny", "--value-bits", 4, "-o", path)[0] == 0
    assert load_image(path).cache == NARROW_VALUES
    _, info = tercet("info", path)
    assert (info["key_bits"], info["value_bits"]) == (8, 4)
    status, result = tercet("estimate", path, "--key-bits", 4)
    assert status == 2 and "compiled already" in result["error"]


def test_narrow_rows_make_a_long_context_faster(tercet):
    common = "estimate", "--shape", "bitnet-0.7b", "--config", "kv260", "--context", 8000
    wide, narrow = (tercet(*common, *x)[1] for x in ([], ["--key-bits", 4, "--value-bits", 4]))
    assert narrow["decode_cycles"] < 0.7 * wide["decode_cycles"]
