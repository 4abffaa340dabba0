"""Every way to store a model, on varied families, against the logits of transformers."""

from dataclasses import replace

import numpy as np
import pytest
from compiled import CONFIG, TOLERANCE, compiled, distance, golden_logits
from families import HYBRIDS, VARIED

from tercet.host import load
from tercet.model.forward import FloatModel

# Sixteen levels leave about a tenth of each key and value as noise. A wrong step leaves all of it.
NARROW_TOLERANCE = 0.3


@pytest.mark.parametrize(("bits", "tolerance"), [(8, TOLERANCE), (4, NARROW_TOLERANCE)])
@pytest.mark.parametrize("family", [*VARIED, *HYBRIDS], ids=str)
def test_a_shortlist_calibration_a_draft_head_and_either_cache(family, bits, tolerance):
    model = family.open()
    model = replace(model, architecture=replace(model.architecture, context=32))
    options = {"planes": 5, "head": "shortlist", "key_bits": bits, "value_bits": bits}
    image = compiled(
        model, CONFIG, calibrate="self", windows=8, draft_head=True, draft_tokens=256, **options
    )
    assert image.has_shortlist == (model.head.ternary is None)
    # A random recurrent layer magnifies the rounding at a few positions, which rule a lone prompt.
    others = [np.roll(family.tokens, shift).tolist() for shift in (5, 11, 17) if family in HYBRIDS]
    logits = [golden_logits(image, tokens) for tokens in (family.tokens, *others)]
    expected = [family.logits, *map(FloatModel(model).logits, others)]
    assert distance(np.array(logits), np.array(expected)) < tolerance
    plain, drafted = (
        load(image, backend="golden", draft=x).generate(family.tokens[:4], max_new=6, stop_ids=[])
        for x in (None, "head")
    )
    assert drafted.tokens == plain.tokens
    assert drafted.decode[0].nodes == CONFIG.tokens
