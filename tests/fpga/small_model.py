"""A random model whose image is under 20 kB, so that a virtual board loads it quickly."""

import numpy as np

from tercet.model.architecture import Architecture, rope_frequencies
from tercet.model.weights import Layer, Matrix, Model, TextFormat

ARCHITECTURE = Architecture(
    family="llama",
    layers=1,
    hidden=32,
    ffn=48,
    heads=2,
    kv_heads=1,
    head_size=16,
    vocab=24,
    context=128,
    norm_eps=1e-5,
    activation="silu",
    rope_frequencies=rope_frequencies(16, 10_000),
)
PROMPT = [1, 2, 3, 1, 2]


def small_model():
    dice = np.random.default_rng(1)

    def matrix(rows, columns):
        weights = dice.normal(0, columns**-0.5, (rows, columns)).astype(np.float32)
        return Matrix(shape=(rows, columns), rows=lambda start, stop: weights[start:stop])

    gains = np.ones(ARCHITECTURE.hidden, np.float32)
    projections = {
        name: matrix(*shape) for name, shape in ARCHITECTURE.blocks[0].projections.items()
    }
    return Model(
        name="small",
        architecture=ARCHITECTURE,
        embedding=matrix(ARCHITECTURE.vocab, ARCHITECTURE.hidden),
        layers=(Layer(attention_norm=gains, ffn_norm=gains, **projections),),
        final_norm=gains,
        head=matrix(ARCHITECTURE.vocab, ARCHITECTURE.hidden),
        text=TextFormat(),
    )
