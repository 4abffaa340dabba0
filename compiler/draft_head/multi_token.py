"""A checkpoint's own multi-token layer as its draft head."""

from dataclasses import replace

import numpy as np

from ...model.weights import Matrix, Model
from ..rounding.balance import balance
from ..rounding.planes import Rounder, round_to_nearest
from ..rounding.storage import round_model, store_matrix
from .weights import DraftHead

# Tokenizers list the common tokens first.
_MOST_ROWS = 32_768


def multi_token_head(model: Model, planes: int, rounder: Rounder = round_to_nearest) -> DraftHead:
    """It is rounded as a model of one layer, whose head has only some of the rows."""
    shape, own = model.architecture, model.multi_token
    assert own
    stops = [x for x in model.text.stop_ids if x < shape.vocab]
    tokens = np.union1d(np.arange(min(shape.vocab, _MOST_ROWS)), stops).astype(np.int32)
    rows = Matrix(shape=(len(tokens), shape.hidden), rows=lambda a, b: model.head.take(tokens[a:b]))
    floats = {role: _as_floats(x) for role, x in own.layer.projections.items()}
    alone = replace(
        model,
        architecture=replace(shape, layers=1, mixers=(), windows=(), other_rope_layers=()),
        layers=(replace(own.layer, **floats),),
        final_norm=own.final_norm,
        head=rows,
        coarse_head=None,
    )
    image = round_model(alone if model.random else balance(alone), planes, rounder)
    matrices = {"rows" if x == "head" else x: y for (_, x), y in image.matrices.items()}
    for role, first in (("embed", 0), ("enter", shape.hidden)):
        half = Matrix(
            shape=(shape.hidden, shape.hidden),
            rows=lambda a, b, first=first: own.join.rows(a, b)[:, first : first + shape.hidden],
        )
        matrices[role] = store_matrix((None, role), half, planes, rounder, shape.head_size)
    vectors = {role: x for (_, role), x in image.vectors.items()} | {
        "model_norm": model.final_norm,  # as it was before balancing
        "state_gains": own.state_norm,
        "embedding_gains": own.embedding_norm,
        "tokens": tokens,
        "levels": np.ones(1, np.int32),
    }
    return DraftHead(matrices, vectors)


def _as_floats(matrix: Matrix) -> Matrix:
    return Matrix(shape=matrix.shape, rows=matrix.rows)
