"""Compiling, running and altering the fixtures' models."""

from dataclasses import replace

import numpy as np

from tercet.compiler.image import CacheFormat
from tercet.compiler.lowering.executable import lower
from tercet.compiler.options import CompileOptions
from tercet.compiler.pipeline import make_image, outline
from tercet.compiler.rounding.calibration import round_calibrated
from tercet.compiler.rounding.storage import round_model
from tercet.host import load, load_config
from tercet.model.random import random_model
from tercet.model.weights import Matrix, Ternary

# The default preset, with room for every family's heads and the units of every family.
_UNITS = {"max_taps": 7, "recurrent_lanes": 8, "max_hadamard": 512, "max_experts": 8}
CONFIG = load_config("ecpix5", {"max_head_size": 256, "memory_bytes": 16 << 20, **_UNITS})
TOLERANCE = 0.08


def compile_model(model, config, planes=4, **rounding):
    """Without balancing, so that a test knows its weights."""
    return replace(round_model(model, planes, **rounding).held(), config=config)


def compile_calibrated(model, config, windows, planes=4, mean_planes=None, cache=None):
    image = round_calibrated(model, windows, planes, mean_planes, cache or CacheFormat(), False)
    return replace(image, config=config)


def compiled(model, config, **options):
    return replace(make_image(model, CompileOptions(**options), config), config=config)


def random_image(name, shape, config, **options):
    return replace(outline(random_model(name, shape), CompileOptions(**options)), config=config)


def lowered(image, config=None):
    return lower(image, config or image.config)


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
