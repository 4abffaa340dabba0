"""Differences between families that fold into their weights, each left out in turn."""

from dataclasses import replace

import pytest
from families import FAMILIES

from tercet.model.checkpoint import folding, open_checkpoint
from tercet.model.checkpoint.hf import reader as hf_model
from tercet.model.checkpoint.rope import Rope
from tercet.model.forward import FloatModel


def error(name, source):
    family = FAMILIES[name]
    return family.error(FloatModel(open_checkpoint(source)).logits(family.tokens))


@pytest.mark.parametrize(
    ("name", "forgotten"),
    [
        *(("granite", x) for x in ("embedding", "residual", "scores", "logits")),
        *(("minicpm", x) for x in ("embedding", "residual", "logits")),
        *(("gemma3", x) for x in ("embedding", "scores")),
        *((x, "rope_gains") for x in ("qwen3-yarn", "phi4", "smollm3")),
        *((x, "unturned") for x in ("phi3", "phi4")),
    ],
)
def test_a_forgotten_fold_is_caught(monkeypatch, name, forgotten):
    neutral = {forgotten: getattr(folding.Folds(), forgotten)}
    monkeypatch.setattr(hf_model, "fold", lambda x, y: folding.fold(x, replace(y, **neutral)))
    assert error(name, FAMILIES[name].folder) > 0.08


def test_a_gain_of_rope_in_the_part_that_does_not_turn(monkeypatch):
    def fold_everywhere(model, folds):
        return folding.fold(model, replace(folds, scores=folds.rope_gains[0] ** 2, rope_gains=()))

    monkeypatch.setattr(hf_model, "fold", fold_everywhere)
    assert error("phi4", FAMILIES["phi4"].folder) > 0.08


def test_a_gain_of_rope_in_a_layer_without_it(monkeypatch):
    monkeypatch.setattr(Rope, "stopped", lambda x: x._replace(frequencies=(0.0,) * 8))
    assert error("smollm3", FAMILIES["smollm3"].folder) > 0.08
