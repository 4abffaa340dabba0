"""A model whose channels are scaled apart compiles as well as the plain one."""

from dataclasses import replace

import numpy as np
import pytest
from families import FAMILIES

from tercet.compiler.rounding.balance import balance
from tercet.host import load
from tercet.model.forward import FloatModel
from tercet.model.weights import Matrix


def times(part, rows=1, columns=1):
    if not isinstance(part, Matrix):
        return None if part is None else (part * rows).astype(np.float32)
    whole = (part.rows(0, part.shape[0]) * np.reshape(rows, (-1, 1)) * columns).astype(np.float32)
    return Matrix(shape=part.shape, rows=lambda start, stop: whole[start:stop])


def skewed(model, place, factor):
    """The same float model, with one channel `factor` times as large between two of its parts."""
    shape = model.architecture

    def one_in(period, size):
        return np.where(np.arange(size) % period == 3, factor, 1.0)

    def moved(owner, makers, users, period, users_by_row=False):
        made = {
            x: times(y, one_in(period, y.shape[0]))
            for x in makers
            if (y := getattr(owner, x)) is not None
        }
        for name in users:
            if (part := getattr(owner, name)) is not None and users_by_row:
                made[name] = times(part, 1 / one_in(period, part.shape[0]))
            elif part is not None:
                made[name] = times(part, columns=1 / one_in(period, part.shape[1]))
        return replace(owner, **made)

    if place == "final_norm":
        return moved(model, [place], ["head"], shape.hidden)
    norms, half = shape.qk_norms, shape.head_size // 2
    how = {
        "attention_norm": ([place], "qkv", shape.hidden),
        "ffn_norm": ([place], ["gate", "up"], shape.hidden),
        "values": (["v", "v_bias"], "o", shape.head_size),
        "up": (["up"], ["down"], shape.ffn),
        "keys": (
            ["k_norm"] if norms else ["k", "k_bias"],
            ["q_norm"] if norms else ["q", "q_bias"],
            half,
            True,
        ),
    }
    return replace(model, layers=tuple(moved(layer, *how[place]) for layer in model.layers))


def error_of(family, model):
    with load(model, backend="golden", planes=5, draft=None) as runner:
        return family.error(runner.logits(family.tokens))


@pytest.mark.parametrize("factor", [500, 1 / 500])
@pytest.mark.parametrize(
    "place", ["attention_norm", "ffn_norm", "final_norm", "values", "up", "keys"]
)
@pytest.mark.parametrize("name", ["qwen2", "qwen3"])
def test_an_outlier_costs_nothing(name, place, factor):
    family = FAMILIES[name]
    model = skewed(family.open(), place, factor)
    assert family.error(FloatModel(balance(model)).logits(family.tokens)) < 1e-4
    assert error_of(family, model) < 1.5 * error_of(family, family.open())


def test_a_tiny_gain_on_an_ordinary_column_stays():
    model = FAMILIES["llama"].open()
    gains = model.final_norm.copy()
    gains[:2] = 1e-3, 0
    assert balance(replace(model, final_norm=gains)).final_norm[:2] == pytest.approx(gains[:2], 0.5)
