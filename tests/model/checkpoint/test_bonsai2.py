"""Ternary Bonsai 2: its three types, and its signed Hadamard basis."""

from dataclasses import replace

import gguf
import numpy as np
import pytest
from compiled import CONFIG, TOLERANCE, compile_model, golden_error
from damage import q2_0_blocks
from families import FAMILIES
from weight_decoder import stored_matrices

from tercet.model.checkpoint import open_checkpoint
from tercet.model.checkpoint.gguf.container import PTQ1_0, read_gguf
from tercet.model.checkpoint.gguf.tensors import decode_matrix, decode_vector
from tercet.model.forward import FloatModel
from tercet.support.errors import InputError

FAMILY = FAMILIES["gguf-bonsai2"]


def rewritten(folder, type_id=142, size=128, **changes):
    settings, tensors = read_gguf(FAMILY.source)
    values = dict(settings.values) | {f"prism.hadamard.{key}": x for key, x in changes.items()}
    writer = gguf.GGUFWriter(folder / "model.gguf", values.pop("general.architecture"))
    for key, value in values.items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, tensor in tensors.items():
        if tensor.type == PTQ1_0:
            weights = decode_matrix(tensor).rows(0, tensor.shape[0])
            writer.add_tensor(name, q2_0_blocks(weights, size), weights.shape, type_id)
        else:
            writer.add_tensor(name, decode_vector(tensor).reshape(tensor.shape))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return open_checkpoint(folder / "model.gguf")


@pytest.mark.parametrize(("type_id", "size"), [(42, 64), (142, 128)])
def test_the_other_two_types(tmp_path, type_id, size):
    model = rewritten(tmp_path, type_id, size)
    assert model.architecture == FAMILY.open().architecture
    assert FAMILY.error(FloatModel(model).logits(FAMILY.tokens)) < 1e-5


def test_the_image_holds_the_files_own_trits_and_no_copy_of_the_embedding():
    image, tensors = compile_model(FAMILY.open(), CONFIG), read_gguf(FAMILY.source)[1]
    stored = stored_matrices(image)
    assert image.embedding is None
    for key, name in {
        (0, "o"): "blk.0.ssm_out",
        (1, "down"): "blk.1.ffn_down",
        (None, "head"): "token_embd",
    }.items():
        weights = decode_matrix(tensors[f"{name}.weight"]).rows(0, 512)
        np.testing.assert_array_equal(stored[key][0], np.sign(weights))


def test_the_signs_left_out(tmp_path):
    assert golden_error(FAMILY, rewritten(tmp_path, sign_mode="identity")) > 5 * TOLERANCE


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"block_size": 1024}, "block_size"),
        ({"sign_widths": [256]}, "sign_values"),
        ({"sign_widths": [256, 256]}, "512 inputs"),
        ({"transform": "paley"}, "transform"),
        ({"weight_names": ["blk.0.ssm_a"]}, "no matrix"),
        ({"gdn_v_grouped": False}, "gdn_v_grouped"),
    ],
)
def test_a_basis_that_cannot_be_followed_is_refused(tmp_path, changes, cause):
    with pytest.raises(InputError, match=cause):
        rewritten(tmp_path, **changes)


def test_a_core_with_a_smaller_transform_refuses_it():
    with pytest.raises(InputError, match="--set max_hadamard=512"):
        golden_error(FAMILY, config=replace(CONFIG, max_hadamard=64))
