"""Compiling, running and altering the fixtures' models."""

from dataclasses import replace

import numpy as np

from tercet.compiler.compile import compile_model
from tercet.host import load, load_config
from tercet.spec.model import Matrix, Ternary

# The default preset, with room for every family's heads.
CONFIG = load_config("ecpix5", {"max_head_size": 256, "memory_bytes": 16 << 20})
TOLERANCE = 0.08


def golden_logits(image, tokens):
    with load(image, backend="golden", draft=None) as runner:
        return runner.logits(tokens)


def golden_error(family, model=None, config=CONFIG):
    image = compile_model(model or family.open(), config, planes=5)
    return family.error(golden_logits(image, family.tokens))


def distance(logits, reference):
    return np.linalg.norm(logits - reference) / np.linalg.norm(reference)


def dense(matrix):
    return matrix.rows(0, matrix.shape[0])


def float_matrix(weights):
    weights = np.asarray(weights, np.float32)
    return Matrix(shape=weights.shape, rows=lambda start, stop: weights[start:stop])


def ternary_matrix(trits, scales):
    """`scales` is [rows, groups]."""
    ternary = Ternary(trits.astype(np.int8), scales.astype(np.float32))
    weights = trits * scales.repeat(trits.shape[1] // scales.shape[1], axis=1)
    return replace(float_matrix(weights), ternary=lambda: ternary)


def with_layer(model, index=0, **changes):
    layers = list(model.layers)
    layers[index] = replace(layers[index], **changes)
    return replace(model, layers=tuple(layers))
