"""The text that a model writes to calibrate on."""

from dataclasses import replace

import numpy as np
import pytest
from compiled import dense, float_matrix
from families import FAMILIES

from tercet.compiler.writing import windows as own_text
from tercet.model.forward import FloatModel


@pytest.mark.parametrize(
    ("name", "on_gpu"), [*((name, False) for name in FAMILIES), ("gemma3", True), ("qwen2", True)]
)
def test_a_sure_model_writes_its_favourite_tokens(name, on_gpu, monkeypatch):
    monkeypatch.setattr(own_text, "has_gpu", lambda: on_gpu)
    family = FAMILIES[name]
    model = family.open()
    shape = replace(model.architecture, windows=(5,) * model.architecture.layers)
    model = replace(model, architecture=shape, head=float_matrix(1000 * dense(model.head)))
    for window in own_text.write_windows(model, 2, 20):
        logits = FloatModel(model).logits(window[:-1])
        shortfall = logits.max(axis=1) - logits[np.arange(19), window[1:]]
        assert shortfall.max() < (1e-3 if on_gpu else 0.5) * logits.std()  # golden rounds


def test_the_tokens_follow_the_models_distribution_and_a_fixed_seed(monkeypatch):
    model = FAMILIES["demo"].open()
    windows = own_text.write_windows(model, 12, 64)
    assert windows == own_text.write_windows(model, 12, 64)
    assert len({tuple(window) for window in windows}) == 12

    logits = np.vstack([FloatModel(model).logits(window[:-1]) for window in windows])
    surprise = np.log(np.exp(logits).sum(axis=1, keepdims=True)) - logits
    drawn = surprise[np.arange(len(logits)), np.ravel([window[1:] for window in windows])]
    assert drawn.mean() == pytest.approx((np.exp(-surprise) * surprise).sum(axis=1).mean(), abs=0.2)

    monkeypatch.setattr(own_text.GoldenWriter, "room", lambda *_: 1)
    assert np.shape(own_text.write_windows(model, 3, 4)) == (3, 4)
