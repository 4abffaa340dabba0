"""Attention against floating point, where a softmax spans many segments."""

import numpy as np
import pytest

from tercet.host import load
from tercet.model.architecture import Architecture, rope_frequencies
from tercet.model.forward import FloatModel
from tercet.model.weights import Layer, Matrix, Model, TextFormat

POSITIONS = 1300
ARCHITECTURE = Architecture(
    family="llama",
    layers=1,
    hidden=64,
    ffn=16,
    heads=4,
    kv_heads=2,
    head_size=16,
    vocab=POSITIONS,
    context=POSITIONS,
    norm_eps=1e-9,
    activation="silu",
    rope_frequencies=rope_frequencies(16, 10_000),
)


def attention_alone(score_deviation):
    """Beside attention's output, the embedding and the FFN add almost nothing to the logits."""
    dice = np.random.default_rng(1)

    def matrix(rows, columns, gain=1.0):
        weights = dice.normal(0, gain * columns**-0.5, (rows, columns)).astype(np.float32)
        return Matrix(shape=(rows, columns), rows=lambda start, stop: weights[start:stop])

    gains = {"q": score_deviation, "down": 1e-4}
    projections = {
        name: matrix(*shape, gains.get(name, 1))
        for name, shape in ARCHITECTURE.blocks[0].projections.items()
    }
    ones = np.ones(ARCHITECTURE.hidden, np.float32)
    return Model(
        name="attention",
        architecture=ARCHITECTURE,
        embedding=matrix(ARCHITECTURE.vocab, ARCHITECTURE.hidden, 1e-2),
        layers=(Layer(attention_norm=ones, ffn_norm=ones, **projections),),
        final_norm=ones,
        head=matrix(ARCHITECTURE.vocab, ARCHITECTURE.hidden),
        text=TextFormat(),
    )


# Flat weights need every segment's sum. Sharp ones give the segments very different peaks.
@pytest.mark.parametrize(("score_deviation", "tolerance"), [(0.5, 0.025), (4, 0.05)])
def test_attention_is_as_near_to_floats_in_every_segment(score_deviation, tolerance):
    model, tokens = attention_alone(score_deviation), list(range(POSITIONS))
    expected = FloatModel(model).logits(tokens)
    with load(model, backend="golden", planes=5) as runner:
        logits = runner.logits(tokens)
    errors = np.linalg.norm(logits - expected, axis=1) / np.linalg.norm(expected, axis=1)
    for start in range(0, POSITIONS, 256):
        segment = errors[start : start + 256]
        assert segment.mean() < tolerance and segment.max() < 3 * tolerance, f"from {start}"
