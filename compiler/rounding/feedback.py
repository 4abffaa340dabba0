"""Rounding with error feedback, as in GPTQ.

Columns are rounded one after another, and each absorbs what it can of the errors before it. With
the inputs' Hessian as U D Uᵀ, U unit upper triangular, a row's squared output error is then the
sum over its columns of D times the square of what rounding took from that column alone.

Rows can make up for one another in the same way, as in YAQA, since the rest of the model minds some
combinations of a matrix's outputs far more than others.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cholesky

from ...model.weights import Matrix
from ...spec.numbers import Floats
from ...support.jit import in_any_order
from .planes import Rounded, rotate, round_rotated, round_rows, storable

# Added to the Hessian's diagonal, relative to its mean, for directions that the text left out.
_DAMPING = 0.01
# Feedback widens a row, so steps beyond the best one for plain rounding are tried too.
_STEP_FACTORS = (0.96, 1.0, 1.04, 1.09, 1.16)
_BLOCK_COLUMNS = 32
_CHUNK_WEIGHTS = 1 << 20
# The outputs' curvature comes from fewer tokens, and from noisy gradients.
_ROW_DAMPING = 0.5
_ROW_BATCHES = 16


class RowFeedback:
    """Rows go in a few batches, each of which takes on what it can of the earlier ones' errors.

    `costs` is what an error in each row's output then adds to the loss. A `curvature` that is only
    a diagonal gives no batches.
    """

    def __init__(self, curvature: Floats) -> None:
        self.costs, self.batches, self._rows = curvature, [], []
        if curvature.ndim == 1:
            return
        diagonal = curvature.diagonal().astype(np.float64)
        # Neighbours, such as the rows of one head, can help each other most, so they are parted.
        batches = [np.arange(x, len(diagonal), _ROW_BATCHES) for x in range(_ROW_BATCHES)]
        self.batches = [batch for batch in batches if len(batch)]
        damping = _ROW_DAMPING * diagonal + _DAMPING * diagonal.mean() + 1e-36
        self._upper, unit = _factor(curvature, damping, np.concatenate(self.batches))
        self.costs, start = np.empty(len(diagonal)), 0
        for batch in self.batches:
            self._rows.append(own := slice(start, start + len(batch)))
            self.costs[batch] = unit * np.square(self._upper[own, own]).sum(axis=1)
            start = own.stop

    def shares(self) -> Iterator[NDArray]:
        """For each batch: [row, earlier row]."""
        for own in self._rows:
            yield np.linalg.inv(self._upper[own, own].T) @ self._upper[: own.start, own].T


def _factor(matrix: Floats, damping: NDArray, order: NDArray) -> tuple[NDArray, float]:
    """U and c, such that c U Uᵀ is the damped matrix in this order, with U upper triangular."""
    unit, backwards = float(damping.max()), order[::-1]
    damped = (matrix[backwards][:, backwards] / unit).astype(np.float32)
    damped[np.diag_indices_from(damped)] += damping[backwards] / unit
    return cholesky(damped.T, lower=True, overwrite_a=True, check_finite=False)[::-1, ::-1], unit


class Feedback:
    def __init__(self, hessian: Floats) -> None:
        diagonal = hessian.diagonal().astype(np.float64)
        # The busiest inputs go first, while many columns remain to make up for them.
        self._order = np.argsort(-diagonal, kind="stable")
        damping = np.full(len(diagonal), _DAMPING * diagonal.mean() + 1e-30)
        upper, unit = _factor(hessian, damping, self._order)
        # [column, earlier column]: the share of the earlier one's error that a column takes on.
        self._shares = np.ascontiguousarray((upper / upper.diagonal()).T, np.float32)
        self._costs = unit * np.square(upper.diagonal(), dtype=np.float64)

    def round(self, matrix: Matrix, planes: int, rows: RowFeedback | None = None) -> Rounded:
        if rows is None or not rows.batches:
            return round_rotated(matrix, lambda x: self._round_rows(x, planes)[0], _CHUNK_WEIGHTS)
        weights = rotate(matrix.rows(0, matrix.shape[0]))
        integers, scales = np.empty(matrix.shape, np.int8), np.empty(len(weights), np.float32)
        misses, done = np.empty_like(weights), 0
        for batch, shares in zip(rows.batches, rows.shares(), strict=True):
            targets = weights[batch] + shares @ misses[:done]
            integers[batch], scales[batch] = self._round_rows(targets, planes)[0]
            misses[done : done + len(batch)] = (
                weights[batch] - integers[batch] * scales[batch, None]
            )
            done += len(batch)
        return integers, scales

    def output_errors(self, rotated: Floats, planes: int) -> NDArray:
        """The mean squared error that rounding would leave in each row's output."""
        return self._round_rows(rotated, planes)[1]

    def _round_rows(self, weights: Floats, planes: int) -> tuple[Rounded, NDArray]:
        """Round at several scales, and keep for each row the one with the least output error."""
        scales = storable(np.outer(_STEP_FACTORS, round_rows(weights, planes)[1]))  # [trial, row]
        columns = weights.T[self._order]
        trials = np.ascontiguousarray((columns[:, None] / scales).reshape(len(columns), -1))
        integers, errors = self._round_columns(trials, 3**planes // 2)
        errors *= np.square(scales, dtype=np.float64).ravel()
        best = errors.reshape(scales.shape).argmin(axis=0) * len(weights) + np.arange(len(weights))
        return (integers[:, best][np.argsort(self._order)].T, scales.ravel()[best]), errors[best]

    def _round_columns(self, weights: Floats, limit: int) -> tuple[NDArray[np.int8], NDArray]:
        """Integers for weights [column, row] in units of their step, and each row's error."""
        integers = np.empty(weights.shape, np.int8)
        misses, errors = np.empty_like(weights), np.zeros(weights.shape[1])
        for start in range(0, len(weights), _BLOCK_COLUMNS):
            block = slice(start, start + _BLOCK_COLUMNS)
            targets = weights[block] + self._shares[block, :start] @ misses[:start]
            shares, limit32 = self._shares[block, block].copy(), np.float32(limit)
            _round_block(weights[block], targets, shares, limit32, integers[block], misses[block])
            errors += self._costs[block] @ np.square(targets)
        return integers, errors


@in_any_order
def _round_block(
    weights: Floats, targets: NDArray, shares: Floats, limit: Any, integers: NDArray, misses: Floats
) -> None:
    """`targets` has the errors of earlier blocks, and is left with what rounding takes."""
    for column in range(len(weights)):
        target = targets[column]
        for earlier in range(column):
            share, miss = shares[column, earlier], misses[earlier]
            for k in range(len(target)):
                target[k] += share * miss[k]
        for k in range(len(target)):
            rounded = max(min(np.rint(target[k]), limit), -limit)
            integers[column, k], misses[column, k] = rounded, weights[column, k] - rounded
            target[k] -= rounded
