"""Ternary Bonsai's GGUF type, in both of its block sizes."""

import gguf
import numpy as np
import pytest
from damage import q2_0_blocks
from families import FAMILIES

from tercet.model.checkpoint import open_checkpoint

SOURCE = FAMILIES["gguf-tq2"]


def rewrite(path, type_id, size):
    """The fixture, with Q2_0 for TQ2_0."""
    reader = gguf.GGUFReader(SOURCE.folder / "model.gguf")
    writer = gguf.GGUFWriter(path, reader.fields["general.architecture"].contents())
    for key, field in reader.fields.items():
        if not key.startswith("GGUF.") and key != "general.architecture":
            writer.add_key_value(key, field.contents(), *field.types)
    for tensor in reader.tensors:
        if tensor.tensor_type == gguf.GGMLQuantizationType.TQ2_0:
            weights = gguf.dequantize(tensor.data, tensor.tensor_type)
            writer.add_tensor(tensor.name, q2_0_blocks(weights, size), weights.shape, type_id)
        else:
            writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.mark.parametrize(("type_id", "size"), [(42, 64), (42, 128), (142, 128)])
def test_the_weights_are_read_as_trits(tmp_path, type_id, size):
    rewrite(tmp_path / "model.gguf", type_id, size)
    read, wanted = open_checkpoint(tmp_path / "model.gguf"), SOURCE.open()
    assert read.architecture.ternary
    for role, matrix in read.layers[0].projections.items():
        original = wanted.layers[0].projections[role]
        np.testing.assert_array_equal(matrix.ternary().trits, original.ternary().trits)
        np.testing.assert_array_equal(matrix.ternary().scales, original.ternary().scales)
