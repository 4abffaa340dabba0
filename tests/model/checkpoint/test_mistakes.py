"""Each known import mistake, once planted, moves a fixture far past any test's tolerance."""

import zlib
from dataclasses import replace

import numpy as np
import pytest
from damage import after, copy_of, edit_json, edit_tensors, gguf_string, overwrite
from families import FAMILIES

from tercet.model.architecture import rope_frequencies
from tercet.model.checkpoint import matrices, mixers, open_checkpoint
from tercet.model.checkpoint.families import FAMILIES as DESCRIBED
from tercet.model.checkpoint.gguf.container import I2_S, read_gguf
from tercet.model.forward import FloatModel
from tercet.model.layer import FloatLayer, rms_norm

# The loosest comparison with a fixture is that of the quantised hardware model.
TOLERANCE = 0.08


def error(name, model):
    family = FAMILIES[name]
    return family.error(FloatModel(model).logits(family.tokens))


def with_architecture(name, **changes):
    model = FAMILIES[name].open()
    return replace(model, architecture=replace(model.architecture, **changes))


def with_layers(name, change):
    model = FAMILIES[name].open()
    return replace(model, layers=tuple(replace(layer, **change(layer)) for layer in model.layers))


@pytest.mark.parametrize(
    ("name", "wrong"),
    [
        *((name, "silu") for name in ("bitnet", "gguf-i2s", "gemma3")),
        *((name, "relu2") for name in ("1bitllm", "gguf-1bitllm")),
    ],
)
def test_the_other_activation(name, wrong):
    assert error(name, with_architecture(name, activation=wrong)) > TOLERANCE


@pytest.mark.parametrize(
    ("name", "wrong"),
    [("bitnet", "bitlinear"), ("llama3-packed", "autobitlinear"), ("falcon3", "autobitlinear")],
)
def test_the_scale_in_the_wrong_direction(tmp_path, name, wrong):
    folder = copy_of(name, tmp_path)
    quantization = {"quant_method": "bitnet", "linear_class": wrong}
    edit_json(folder / "config.json", quantization_config=quantization)
    assert error(name, open_checkpoint(folder)) > TOLERANCE


def test_packed_rows_taken_as_neighbours():
    def misread(layer):
        return {
            role: matrices.reordered(matrix, np.arange(matrix.shape[0]).reshape(4, -1).T.ravel())
            for role, matrix in layer.projections.items()
        }

    assert error("bitnet", with_layers("bitnet", misread)) > TOLERANCE


def test_i2_s_taken_in_the_bit_order_of_tq2_0(tmp_path):
    path = copy_of("gguf-i2s", tmp_path) / "model.gguf"
    for tensor in read_gguf(path)[1].values():
        if tensor.type == I2_S:
            data = tensor.read(0, tensor.size - 32)
            mirrored = data << 6 | (data & 0x0C) << 2 | data >> 2 & 0x0C | data >> 6
            overwrite(path, tensor.offset, mirrored.tobytes())
    assert error("gguf-i2s", open_checkpoint(path)) > TOLERANCE


def test_the_q_and_k_permutation_left_in(monkeypatch):
    monkeypatch.setattr(matrices, "reordered", lambda matrix, order: matrix)
    assert error("gguf-tq1", FAMILIES["gguf-tq1"].open()) > TOLERANCE


def test_ternary_floats_ternarised_again(tmp_path):
    def shrunk(layer):
        return {
            role: matrices.ternarised(matrix, in_bfloat16=False)
            for role, matrix in layer.projections.items()
        }

    assert error("trilm", with_layers("trilm", shrunk)) > TOLERANCE

    # The reader does not fall for it even when the config calls the weights latent.
    folder = copy_of("trilm", tmp_path)
    edit_json(folder / "config.json", is_bitnet_config=True)
    assert error("trilm", open_checkpoint(folder)) < TOLERANCE / 2


def test_falcon_latents_rounded_in_float32(tmp_path):
    folder = copy_of("falcon-e-latent", tmp_path)
    online = {"linear_class": "autobitlinear", "quantization_mode": "online"}
    edit_json(folder / "config.json", quantization_config={"quant_method": "bitnet", **online})
    layer = open_checkpoint(folder).layers[0]
    checksums = [zlib.crc32(m.ternary().trits.tobytes()) for m in layer.projections.values()]
    assert checksums != FAMILIES["falcon-e-latent"].reference("trit_checksums").tolist()


@pytest.mark.parametrize(
    ("name", "theta", "factor"),
    [
        ("llama-linear", 1e4, 1),
        ("gguf-qwen2", 1e4, 1),
        ("llama3", 5e5, 1),
        ("llama3", 5e5, 8),
        ("gguf-tq1", 5e5, 1),
    ],
)
def test_rope_scaling_left_out_or_partly_applied(name, theta, factor):
    wrong = tuple(frequency / factor for frequency in rope_frequencies(64, theta))
    assert error(name, with_architecture(name, rope_frequencies=wrong)) > TOLERANCE


@pytest.mark.parametrize(
    ("name", "dropped"),
    [
        ("qwen2", "q_bias"),
        ("qwen2", "k_bias"),
        ("qwen2", "v_bias"),
        ("qwen3", "q_norm"),
        ("qwen3", "k_norm"),
        ("bitnet", "attention_sub_norm"),
        ("bitnet", "ffn_sub_norm"),
        *((x, y) for x in ("olmo2", "gemma3") for y in ("attention_post_norm", "ffn_post_norm")),
        ("gemma3", "ffn_norm"),
        ("lfm3", "attention_post_norm"),
    ],
)
def test_a_bias_or_norm_left_out(name, dropped):
    assert error(name, with_layers(name, lambda layer: {dropped: None})) > TOLERANCE


@pytest.mark.parametrize("name", ["lfm2", "lfm3", "qwen3-5", "mamba2", "granite4", "gguf-lfm2"])
def test_taps_taken_oldest_first(name):
    taps = FAMILIES[name].open().architecture.taps

    def mirrored(layer):
        return {} if layer.taps is None else {"taps": layer.taps.reshape(-1, taps)[:, ::-1].ravel()}

    assert error(name, with_layers(name, mirrored)) > TOLERANCE


@pytest.mark.parametrize(
    ("name", "first", "second"),
    [("lfm2", "mix_gate", "g"), ("lfm3", "mix", "g"), ("qwen3-5", "step", "strength")],
)
def test_two_matrices_of_a_mixer_swapped(name, first, second):
    def swapped(layer):
        roles = {first: getattr(layer, second), second: getattr(layer, first)}
        return roles if layer.taps is not None else {}

    assert error(name, with_layers(name, swapped)) > TOLERANCE


@pytest.mark.parametrize(
    ("name", "role"),
    [
        *((name, role) for name in ("mamba2", "granite4") for role in ("skip", "taps_bias")),
        *((name, "rates") for name in ("mamba2", "qwen3-5", "gguf-qwen35")),
    ],
)
def test_a_recurrent_layers_vector_left_at_zero(name, role):
    def zeroed(layer):
        return {} if layer.rates is None else {role: 0 * getattr(layer, role)}

    assert error(name, with_layers(name, zeroed)) > TOLERANCE


def test_the_attention_gate_left_out():
    for name in ("lfm3", "qwen3-5"):
        assert error(name, with_architecture(name, attention_gate="")) > TOLERANCE


def test_value_heads_left_in_llama_cpps_order(monkeypatch):
    order = mixers.value_order
    monkeypatch.setattr(mixers, "value_order", lambda shape, _, size=1: order(shape, False, size))
    assert error("gguf-qwen35", FAMILIES["gguf-qwen35"].open()) > TOLERANCE


def test_qwens_gains_taken_without_their_one(monkeypatch):
    monkeypatch.setitem(DESCRIBED, "qwen3_5", replace(DESCRIBED["qwen3_5"], gain_offset=0))
    assert error("qwen3-5", FAMILIES["qwen3-5"].open()) > TOLERANCE


def test_norms_after_the_blocks_taken_for_norms_before_them():
    def moved(layer):
        before = {"attention_norm": layer.attention_post_norm, "ffn_norm": layer.ffn_post_norm}
        return before | {"attention_post_norm": None, "ffn_post_norm": None}

    assert error("olmo2", with_layers("olmo2", moved)) > TOLERANCE


def test_a_norm_over_all_heads_taken_head_by_head(monkeypatch):
    whole = FloatLayer._norm

    def by_head(layer, x, name):
        if name not in ("q_norm", "k_norm"):
            return whole(layer, x, name)
        gains = layer.weights[name].reshape(-1, layer.shape.head_size)
        return rms_norm(x.reshape(len(x), *gains.shape), gains, 1e-5).reshape(x.shape)

    monkeypatch.setattr(FloatLayer, "_norm", by_head)
    assert error("olmo2", FAMILIES["olmo2"].open()) > TOLERANCE


def test_gemmas_gains_taken_without_their_one(monkeypatch):
    monkeypatch.setitem(DESCRIBED, "gemma3", replace(DESCRIBED["gemma3"], gain_offset=0))
    assert error("gemma3", FAMILIES["gemma3"].open()) > TOLERANCE


@pytest.mark.parametrize("name", ["gemma3", "smollm3"])
def test_one_rope_in_every_layer(name):
    assert error(name, with_architecture(name, other_rope_layers=())) > TOLERANCE


def test_relu2_far_beyond_float16(tmp_path):
    """The sub-norm cancels the gain, so only an overflow could change the logits."""

    def amplify(tensors):
        tensors["model.layers.0.mlp.gate_proj.weight_scale"] *= 2**20

    folder = copy_of("bitnet", tmp_path)
    edit_tensors(folder, amplify)
    assert error("bitnet", open_checkpoint(folder)) < TOLERANCE / 2


def test_2b_4t_converted_under_the_name_of_1bitllm(tmp_path):
    path = copy_of("gguf-i2s", tmp_path) / "model.gguf"
    data = path.read_bytes()
    settings, tensors = read_gguf(path)
    start = min(tensor.offset for tensor in tensors.values())
    header = data[: after(path, list(tensors)[-1]) + 4 + 8 + 4 + 8]  # the last tensor is a vector
    for old in ["bitnet-b1.58", *(key for key in settings.values if key.startswith("bitnet"))]:
        header = header.replace(gguf_string(old), gguf_string(old.replace("-b1.58", "")))
    path.write_bytes(header + bytes(-len(header) % 32) + data[start:])

    model = open_checkpoint(path)
    assert error("gguf-i2s", model) < TOLERANCE / 2
    assert "ReLU²" in model.notices[0]


@pytest.mark.parametrize(
    ("name", "stop_ids"),
    [("llama", (2,)), ("llama3", (1, 2)), ("gguf-i2s", (1, 2)), ("gguf-tq2", (0, 2))],
)
def test_every_stop_id_is_honoured(name, stop_ids):
    assert FAMILIES[name].open().text.stop_ids == stop_ids
