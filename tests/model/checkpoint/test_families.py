"""Every family is read as transformers reads it."""

import re
import zlib
from dataclasses import replace

import numpy as np
import pytest
from damage import copy_of, edit_json, edit_tensors
from families import FAMILIES, FIXTURES

from tercet.model.checkpoint import open_checkpoint, read_architecture
from tercet.model.forward import FloatModel
from tercet.model.shapes import SHAPES

every_family = pytest.mark.parametrize("family", FAMILIES.values(), ids=str)
# test_bonsai2.py has the one whose trits lie in another basis.
ternary_families = pytest.mark.parametrize(
    "family", [x for x in FAMILIES.values() if x.ternary and x.name != "gguf-bonsai2"], ids=str
)


def projections(model):
    return [matrix for layer in model.layers for matrix in layer.projections.values()]


def test_every_fixture_is_listed():
    collections = {"adapters", "configs", "quantised", "savers", "tokenizer-files", "vocabularies"}
    blocks = {"sdar", "block-demo"}
    assert {folder.name for folder in FIXTURES.iterdir()} == {*FAMILIES, *collections, *blocks}


@every_family
def test_float_logits_match_transformers(family):
    model = family.open()
    logits = FloatModel(model).logits(family.tokens)
    assert logits.dtype == np.float32
    # An activation that rounds to int8 the other way moves all later logits a little.
    assert family.error(logits) < (0.03 if model.architecture.int8_activations else 1e-5)
    assert np.abs(logits - family.logits).max(axis=1).min() < 1e-4


@every_family
def test_architecture(family):
    model = family.open()
    assert model.architecture.head_size == family.head_size
    assert model.architecture.ternary == family.ternary
    multiplied = (
        re.search("granite(?!moe)|minicpm|gemma3", family.name) is not None
    )  # but not the head
    assert model.architecture.tied_head == (model.head is model.embedding or multiplied)
    assert model.notices == ()
    told_by_config = family.ternary and family.name not in ("trilm", "bonsai")
    assert read_architecture(family.source) == replace(model.architecture, ternary=told_by_config)


@ternary_families
def test_trits_are_exact(family):
    matrices = projections(family.open())
    for matrix, checksum in zip(matrices, family.reference("trit_checksums"), strict=True):
        ternary = matrix.ternary()
        assert (ternary.trits.dtype, ternary.scales.dtype) == (np.int8, np.float32)
        assert zlib.crc32(ternary.trits.tobytes()) == checksum
        scales = ternary.scales.repeat(matrix.shape[1] // ternary.scales.shape[1], axis=1)
        assert np.array_equal(ternary.trits * scales, matrix.rows(0, matrix.shape[0]))


@pytest.mark.parametrize("name", ["trilm", "bonsai", "gguf-tq2"])
def test_rows_have_no_more_scales_than_they_need(name):
    split = {"trilm": {"o", "down"}, "bonsai": {"o"}, "gguf-tq2": {"down"}}[name]
    for role, matrix in FAMILIES[name].open().layers[0].projections.items():
        assert matrix.ternary().scales.shape == (matrix.shape[0], 2 if role in split else 1)


def test_only_a_ternary_embedding_has_trits():
    assert FAMILIES["bonsai"].open().embedding.ternary is not None
    assert FAMILIES["trilm"].open().embedding.ternary is None


@every_family
def test_any_range_of_rows_can_be_read(family):
    model = family.open()
    for matrix in [model.head, *model.layers[0].projections.values()]:
        whole = matrix.rows(0, matrix.shape[0])
        assert whole.shape == matrix.shape
        blocks = np.concatenate(list(matrix.row_blocks(23 * whole.shape[1])))
        assert np.array_equal(blocks, whole)
        assert np.array_equal(matrix.rows(len(whole) - 1, len(whole) + 9), whole[-1:])


def test_one_late_float_makes_a_matrix_not_ternary(tmp_path):
    folder = copy_of("trilm", tmp_path)
    edit_tensors(folder, lambda tensors: tensors["model.layers.0.mlp.up_proj.weight"].put(-1, 0.01))
    model = open_checkpoint(folder)
    assert model.layers[0].up.ternary is None
    assert model.layers[0].gate.ternary is not None
    assert not model.architecture.ternary


def test_all_zero_rows_are_ternary(tmp_path):
    folder = copy_of("trilm", tmp_path)
    edit_tensors(folder, lambda tensors: tensors["model.layers.0.mlp.down_proj.weight"][:8].fill(0))
    ternary = open_checkpoint(folder).layers[0].down.ternary()
    assert not ternary.trits[:8].any()
    assert ternary.scales.shape[1] == 2


def test_trits_that_were_saved_unpacked(tmp_path):
    family, folder = FAMILIES["bitnet"], copy_of("bitnet", tmp_path)
    trits = family.open().layers[0].up.ternary().trits.astype(np.float32)
    edit_tensors(
        folder, lambda tensors: tensors.update({"model.layers.0.mlp.up_proj.weight": trits})
    )
    found, expected = (
        model.layers[0].up.ternary() for model in (open_checkpoint(folder), family.open())
    )
    assert np.array_equal(found.trits, expected.trits)
    assert np.array_equal(found.scales, expected.scales)


@pytest.mark.parametrize("factor", [1, 2])
def test_a_tied_head_that_is_also_stored(tmp_path, factor):
    folder = copy_of("llama-linear", tmp_path)
    edit_json(folder / "config.json", tie_word_embeddings=True)
    edit_tensors(
        folder, lambda t: t.update({"lm_head.weight": t["model.embed_tokens.weight"] * factor})
    )
    model = open_checkpoint(folder)
    assert model.architecture.tied_head == (factor == 1)
    assert bool(model.notices) == (factor == 2)
    assert np.array_equal(model.head.rows(0, 9), model.embedding.rows(0, 9) * factor)


def test_a_config_alone_gives_the_architecture(tmp_path):
    config = tmp_path / "smollm2.json"
    config.write_text(
        """{"model_type": "llama", "hidden_size": 576, "intermediate_size": 1536,
        "num_hidden_layers": 30, "num_attention_heads": 9, "num_key_value_heads": 3,
        "vocab_size": 49152, "rms_norm_eps": 1e-05, "rope_theta": 100000,
        "tie_word_embeddings": false, "tie_word_embeddings": true}"""
    )
    assert read_architecture(config) == replace(SHAPES["smollm2-135m"], context=2048)


@pytest.mark.parametrize(("name", "millions"), [("bitnet-0.7b", 729), ("bitnet-2b", 2412)])
def test_shapes_have_the_published_sizes(name, millions):
    shape = SHAPES[name]
    layer = sum(rows * columns for rows, columns in shape.blocks[0].projections.values())
    assert round((shape.layers * layer + shape.vocab * shape.hidden) / 1e6) == millions
