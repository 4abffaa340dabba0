"""The float transformer's own interface. checkpoint/test_families.py checks its logits."""

import pytest
from families import FAMILIES

from tercet.model import forward
from tercet.model.forward import FloatModel
from tercet.support.errors import InputError


@pytest.mark.parametrize("name", ["gemma3", "bitnet"])
def test_jax_gives_what_numpy_does(name, monkeypatch):
    family = FAMILIES[name]
    plain = FloatModel(family.open()).logits(family.tokens)
    monkeypatch.setattr(forward, "_LEAST_COMPILED_WIDTH", 0)
    difference = FloatModel(family.open()).logits(family.tokens) - plain
    assert difference.std() < (0.05 if family.ternary else 1e-4) * plain.std()  # int8 amplifies


@pytest.mark.parametrize(
    ("tokens", "message"),
    [([], "0 tokens"), ([0] * 257, "257 tokens"), ([352], "id 352"), ([-1], "id -1")],
)
def test_bad_tokens(tokens, message):
    with pytest.raises(InputError, match=message):
        FloatModel(FAMILIES["llama"].open()).logits(tokens)
