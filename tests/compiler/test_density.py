"""What the published shapes read and hold beyond their useful bytes."""

from dataclasses import replace

import pytest

from tercet.compiler.lowering.executable import lower
from tercet.compiler.pipeline import open_model, outline
from tercet.golden.accesses import constants_of
from tercet.model.shapes import SHAPES
from tercet.spec.presets import PRESETS


@pytest.mark.parametrize("shape", SHAPES)
def test_a_pass_reads_at_most_three_percent_more_than_its_weights(shape):
    image = outline(open_model(shape=shape))
    useful = sum(matrix.useful_bytes for matrix in image.matrices.values())
    for name, preset in PRESETS.items():
        config = replace(preset, table_group=5)  # useful bytes hold five trits
        spans = (x for op in lower(image, config).program for x in constants_of(op, 0, config))
        assert 1 <= sum(map(len, spans)) / useful <= 1.03, name


def test_a_tied_ternary_embedding_is_held_once():
    image = outline(open_model(shape="ternary-1.7b-grouped"))
    assert lower(image, PRESETS["kv260"]).size <= 450 << 20
