"""Every way to store a model, on every family, against the logits of transformers."""

from dataclasses import replace

import pytest
from compiled import CONFIG, TOLERANCE, golden_logits
from families import FAMILIES

from tercet.compiler.recipe import Recipe
from tercet.host import load
from tercet.host.draft_heads import add_draft_head

# Sixteen levels leave about a tenth of each key and value as noise. A wrong step leaves all of it.
NARROW_TOLERANCE = 0.3


@pytest.mark.parametrize(("bits", "tolerance"), [(8, TOLERANCE), (4, NARROW_TOLERANCE)])
@pytest.mark.parametrize("family", FAMILIES.values(), ids=str)
def test_a_shortlist_calibration_a_draft_head_and_either_cache(family, bits, tolerance):
    model = family.open()
    model = replace(model, architecture=replace(model.architecture, context=32))
    recipe = Recipe(planes=5, head="shortlist", key_bits=bits, value_bits=bits)
    image = add_draft_head(recipe.calibrated_image(model, CONFIG, windows=8), model, 256)
    assert image.has_shortlist == (model.head.ternary is None)
    assert family.error(golden_logits(image, family.tokens)) < tolerance
    plain, drafted = (
        load(image, backend="golden", draft=x).generate(family.tokens[:4], max_new=6, stop_ids=[])
        for x in (None, "head")
    )
    assert drafted.tokens == plain.tokens
    assert drafted.decode[0].nodes == CONFIG.tokens
