"""Every family, compiled and run on the golden model, against the logits of transformers."""

import zlib
from dataclasses import replace

import numpy as np
import pytest
from compiled import (
    CONFIG,
    TOLERANCE,
    compile_model,
    dense,
    golden_error,
    golden_logits,
    lowered,
    ternary_matrix,
    with_layer,
)
from families import FAMILIES
from weight_decoder import stored_matrices

from tercet.compiler.lowering import ffn, projection
from tercet.compiler.options import CompileOptions
from tercet.compiler.pipeline import outline
from tercet.compiler.rounding import planes, storage
from tercet.golden import weights as golden_weights
from tercet.golden.machine import Machine
from tercet.host import load
from tercet.model.architecture import rope_frequencies
from tercet.spec import isa
from tercet.spec.weights import pack_tile, unpack_tile

UNTURNED = [FAMILIES[x + y] for x in ("", "gguf-") for y in ("mamba2", "granite4")]
UNTURNED.append(FAMILIES["granite4-moe"])
every_family = pytest.mark.parametrize("family", FAMILIES.values(), ids=str)
# test_bonsai2.py has the one whose trits lie in another basis.
ternary_families = pytest.mark.parametrize(
    "family", [x for x in FAMILIES.values() if x.ternary and x.name != "gguf-bonsai2"], ids=str
)


def trits_are_exact(family):
    """Against the checksums that were taken when the fixture was written."""
    stored = stored_matrices(compile_model(family.open(), CONFIG))
    del stored[None, "head"]
    checksums = [zlib.crc32(trits.astype(np.int8).tobytes()) for trits, _ in stored.values()]
    return checksums == family.reference("trit_checksums").tolist()


@every_family
def test_logits_at_five_planes(family):
    assert golden_error(family) < TOLERANCE


@ternary_families
def test_trits_are_exact(family):
    assert trits_are_exact(family)


@ternary_families
def test_scales_keep_sixteen_bits(family):
    model = family.open()
    stored = stored_matrices(compile_model(model, CONFIG))
    for role, matrix in model.layers[0].projections.items():
        np.testing.assert_allclose(stored[0, role][1], dense(matrix), rtol=2**-16)


@every_family
def test_logits_depend_on_neither_the_layout_nor_the_passes(family):
    model, tokens = family.open(), family.tokens[:7]
    expected = load(model, backend="golden", config=CONFIG, draft=None).logits(tokens)
    other = replace(CONFIG, port_bytes=16, table_group=3, tile_rows=50, attention_lanes=16)
    machine = Machine(other)
    machine.max_nodes = 3
    assert np.array_equal(load(model, backend=machine, draft=None).logits(tokens), expected)


@every_family
def test_the_plan_foretells_the_image(family):
    plan, image = (
        outline(family.open(), CompileOptions(planes=2)),
        compile_model(family.open(), CONFIG, 2),
    )
    assert (lowered(plan, CONFIG).size, plan.matrices) == (
        len(lowered(image).link()),
        image.matrices,
    )


def test_every_plane_brings_the_logits_closer():
    family = FAMILIES["llama"]
    images = [compile_model(family.open(), CONFIG, count) for count in range(1, 6)]
    errors = np.array([family.error(golden_logits(image, family.tokens)) for image in images])
    assert (errors[1:] < 0.7 * errors[:-1]).all()


@pytest.mark.parametrize("name", ["qwen2", "qwen3"])
def test_queries_keys_and_values_may_differ_in_planes(name):
    family, model = FAMILIES[name], FAMILIES[name].open()
    wanted = dict.fromkeys(outline(model).matrices, 5) | {(0, "k"): 4}
    image = compile_model(model, CONFIG, wanted)
    assert {key: x.planes for key, x in image.matrices.items()} == wanted
    assert family.error(golden_logits(image, family.tokens)) < TOLERANCE


def with_huge_gates(family):
    """The sub-norm cancels the gain, so only an overflow could change the logits."""
    model = family.open()
    gate = model.layers[0].gate.ternary()
    return with_layer(model, gate=ternary_matrix(gate.trits, gate.scales * 2**20))


def test_relu2_far_beyond_float16():
    family, peaks = FAMILIES["bitnet"], []

    def watch(step):
        if getattr(step.instruction, "epilogue", None) == isa.Epilogue.RELU2:
            peaks.append(step.results.view(np.float32).max())

    runner = load(with_huge_gates(family), backend=Machine(CONFIG, watch), planes=5, draft=None)
    assert family.error(runner.logits(family.tokens)) < TOLERANCE
    assert max(peaks) > 1e6 * 65504


# Each known mistake, planted in the compiler or the golden model, fails one of the tests above.


@pytest.mark.parametrize("family", [x for x in FAMILIES.values() if x.head_size], ids=str)
def test_mistake_the_other_activation(family):
    model = family.open()
    other = "silu" if model.architecture.activation == "relu2" else "relu2"
    wrong = replace(model, architecture=replace(model.architecture, activation=other))
    assert golden_error(family, wrong) > TOLERANCE


def test_mistake_the_sigmoid_of_silu_for_that_of_gelu(monkeypatch):
    monkeypatch.setattr(ffn, "SIGMOIDS", ["gelu_pytorch_tanh"])
    assert golden_error(FAMILIES["gemma3"]) > TOLERANCE


@ternary_families
def test_mistake_scales_in_the_wrong_direction(family):
    model = family.open()
    stored = {role: matrix.ternary() for role, matrix in model.layers[0].projections.items()}
    wrong = {role: ternary_matrix(x.trits, 1 / x.scales) for role, x in stored.items()}
    assert golden_error(family, with_layer(model, **wrong)) > TOLERANCE


@ternary_families
def test_mistake_packer_and_unpacker_share_a_wrong_order(family, monkeypatch):
    def unpack_backwards(*arguments):
        codes, *rest = unpack_tile(*arguments)
        return codes[:, ::-1], *rest

    monkeypatch.setattr(projection, "pack_tile", lambda x, *rest: pack_tile(x[:, ::-1], *rest))
    monkeypatch.setattr(golden_weights, "unpack_tile", unpack_backwards)
    assert golden_error(family) < TOLERANCE
    assert not trits_are_exact(family)


@pytest.mark.parametrize(("name", "theta"), [("llama-linear", 1e4), ("llama3", 5e5)])
def test_mistake_rope_scaling_left_out(name, theta):
    model = FAMILIES[name].open()
    shape = replace(model.architecture, rope_frequencies=rope_frequencies(64, theta))
    assert golden_error(FAMILIES[name], replace(model, architecture=shape)) > TOLERANCE


@pytest.mark.parametrize("family", [x for x in FAMILIES.values() if x not in UNTURNED], ids=str)
def test_mistake_rope_turns_the_wrong_pairs(family, monkeypatch):
    monkeypatch.setattr(storage, "_pair_up", lambda values, head_size: values)
    assert golden_error(family) > TOLERANCE


@pytest.mark.parametrize("name", ["qwen2", "qwen3", "olmo2", "gemma3"])
def test_mistake_biases_and_gains_not_reordered_with_their_rows(name, monkeypatch):
    whole = storage._pair_up
    monkeypatch.setattr(
        storage, "_pair_up", lambda x, head_size: x if x.ndim == 1 else whole(x, head_size)
    )
    assert golden_error(FAMILIES[name]) > TOLERANCE


def test_mistake_weights_not_rotated_with_their_inputs(monkeypatch):
    monkeypatch.setattr(planes, "rotate", lambda weights: weights / 8)
    assert golden_error(FAMILIES["llama"]) > TOLERANCE
