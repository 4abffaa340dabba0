"""Sharing a budget of planes among the matrices."""

import heapq
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...model.weights import Matrix
from ...spec.config import MAX_PLANES
from ..image import Key
from .feedback import Feedback
from .planes import rotate

_SAMPLED_ROWS = 16


class Demand(NamedTuple):
    weights: int
    losses: Sequence[float]  # the KL that the matrix would add with 1, 2, ... planes


def estimate_demand(matrix: Matrix, costs: NDArray, feedback: Feedback) -> Demand:
    """To second order, each row adds half its output's squared error times its cost.

    That error grows with the row's energy, in a ratio that a sample of rows gives.
    """
    rows, columns = matrix.shape
    energy = np.hstack([np.square(x, dtype=np.float64).sum(axis=1) for x in matrix.row_blocks()])
    sampled = np.linspace(0, rows - 1, min(rows, _SAMPLED_ROWS), dtype=int)
    sample = rotate(matrix.take(sampled))
    factor = costs @ energy / (2 * energy[sampled].sum() + 1e-60)
    errors = (feedback.output_errors(sample, planes) for planes in range(1, MAX_PLANES + 1))
    return Demand(rows * columns, [float(factor * error.sum()) for error in errors])


def share_planes(demands: Mapping[Key, Demand], trits: int) -> dict[Key, int]:
    """Start from one plane each, and keep adding the plane that saves most loss for its size."""
    keys = list(demands)
    planes = dict.fromkeys(keys, 1)
    trits -= sum(demand.weights for demand in demands.values())

    def offer(index: int) -> tuple[float, int]:
        (weights, losses), held = demands[keys[index]], planes[keys[index]]
        return (losses[held] - losses[held - 1]) / weights, index

    offers = sorted(map(offer, range(len(keys))))
    while offers:
        index = heapq.heappop(offers)[1]
        key = keys[index]
        if demands[key].weights <= trits:
            trits -= demands[key].weights
            planes[key] += 1
            if planes[key] < MAX_PLANES:
                heapq.heappush(offers, offer(index))
    return planes
