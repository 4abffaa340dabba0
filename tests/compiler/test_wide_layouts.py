"""A wide core lays a model out otherwise, for the same logits."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from compiled import CONFIG, compile_model, golden_logits, lowered, random_image
from families import FAMILIES

from tercet.compiler.lowering.limits import widest_vectors
from tercet.model.shapes import SHAPES
from tercet.spec.config import FAR_START, TooLargeError
from tercet.spec.presets import PRESETS
from tercet.spec.settings import load_config
from tercet.spec.weights import weights_span


@pytest.mark.parametrize("card", ["ypcb", "fk33"])
@pytest.mark.parametrize("family", FAMILIES.values(), ids=str)
def test_a_card_gives_the_logits_of_a_small_core(family, card):
    image, tokens = compile_model(family.open(), CONFIG), family.tokens[:6]
    width = min(widest_vectors(image.architecture), PRESETS[card].vector_width)
    units = {"max_taps": CONFIG.max_taps, "max_experts": CONFIG.max_experts}
    wide = load_config(card, {"vector_width": width, **units})
    actual = golden_logits(replace(image, config=wide), tokens)
    np.testing.assert_array_equal(actual, golden_logits(image, tokens))


def test_a_model_of_odd_sizes_is_told_which_width_takes_it():
    shape = replace(SHAPES["smollm2-135m"], layers=1, ffn=1028)
    with pytest.raises(TooLargeError, match="vector_width=2"):
        lowered(random_image("odd", shape, PRESETS["ypcb"])).check_fit()


def test_a_model_of_over_4_gib_fits_the_fk33():
    config = PRESETS["fk33"]
    shape = replace(SHAPES["ternary-1.7b"], layers=500, mixers=())
    model = lowered(random_image("deep", shape, config))
    model.check_fit()
    spans = sorted(
        (weights_span(op, 0, config) for op in model.program if hasattr(op, "weights")),
        key=lambda x: x.start,
    )
    assert sum(map(len, spans)) > FAR_START and spans[-1].stop <= config.memory_bytes
    assert all(x.stop <= y.start for x, y in pairwise(spans))
