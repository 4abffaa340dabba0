"""The text that a model writes to calibrate on."""

from dataclasses import replace

import numpy as np
import pytest
from compiled import dense, float_matrix
from families import FAMILIES

from tercet.compiler.rounding import own_text
from tercet.model.forward import FloatModel


@pytest.mark.parametrize("family", FAMILIES.values(), ids=str)
def test_a_sure_model_writes_its_favourite_tokens(family):
    model = family.open()
    shape = replace(model.architecture, windows=(5,) * model.architecture.layers)
    model = replace(model, architecture=shape, head=float_matrix(1000 * dense(model.head)))
    for window in own_text.write_windows(model, 2, 20):
        logits = FloatModel(model).logits(window[:-1])
        shortfall = logits.max(axis=1) - logits[np.arange(19), window[1:]]
        assert shortfall.max() < 0.25 * logits.std()  # its weights are rounded to bytes


def test_the_tokens_follow_the_models_distribution_and_a_fixed_seed(monkeypatch):
    model = FAMILIES["demo"].open()
    windows = own_text.write_windows(model, 12, 64)
    assert windows == own_text.write_windows(model, 12, 64)
    assert len({tuple(window) for window in windows}) == 12

    logits = np.vstack([FloatModel(model).logits(window[:-1]) for window in windows])
    surprise = np.log(np.exp(logits).sum(axis=1, keepdims=True)) - logits
    drawn = surprise[np.arange(len(logits)), np.ravel([window[1:] for window in windows])]
    assert drawn.mean() == pytest.approx((np.exp(-surprise) * surprise).sum(axis=1).mean(), abs=0.2)

    monkeypatch.setattr(own_text, "_CACHE_BYTES", 1)
    assert np.shape(own_text.write_windows(model, 3, 4)) == (3, 4)
