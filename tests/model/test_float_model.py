"""The float transformer's own interface. checkpoint/test_families.py checks its logits."""

import numpy as np
import pytest
from families import FAMILIES

from tercet.model.forward import FloatModel
from tercet.support.errors import InputError


def test_the_observer_sees_the_inputs_of_every_matrix():
    family, seen = FAMILIES["llama"], {}
    model = family.open()
    observed = FloatModel(model, lambda layer, role, inputs: seen.update({(layer, role): inputs}))
    logits = observed.logits(family.tokens)

    head_inputs = seen.pop((None, "head"))
    assert np.allclose(head_inputs @ model.head.rows(0, model.head.shape[0]).T, logits, atol=1e-5)
    assert {key: inputs.shape for key, inputs in seen.items()} == {
        (layer, role): (len(family.tokens), columns)
        for layer in (0, 1)
        for role, (_, columns) in model.architecture.projection_shapes.items()
    }


@pytest.mark.parametrize(
    ("tokens", "message"),
    [([], "0 tokens"), ([0] * 257, "257 tokens"), ([352], "id 352"), ([-1], "id -1")],
)
def test_bad_tokens(tokens, message):
    with pytest.raises(InputError, match=message):
        FloatModel(FAMILIES["llama"].open()).logits(tokens)
