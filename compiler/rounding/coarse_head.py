"""Fitting a coarse head. docs/heads.md explains the method.

The head's input is whitened, and turned to the principal axes of the rows in that space. A row's
errors along the axes then add up independently, so each axis can be rounded alone, with trits
shared out by what they save. An axis with several trits is several columns, whose inputs are
multiples of one another.
"""

import heapq
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...model.weights import CoarseHead, Matrix, Ternary
from ...spec.numbers import Floats
from .planes import rotate, storable

# Of the Hessian's mean diagonal. Real text uses directions that a model's own text hardly does.
_DAMPING = 0.035
_SAMPLED_ROWS = 4096
# Inputs share one int8 scale, so no trit may stand for more than this many of its axis's steps.
_LARGEST_DIGIT = 27
_SPANS = np.geomspace(0.25, 1, 12)  # the largest level of an axis, over its largest value


class _Axis(NamedTuple):
    digits: tuple[int, ...]  # what each trit stands for, in steps, the largest first
    step: float
    gain: float  # rounding shrinks a row. To undo all of that would make the noise louder
    error: float


def fit_coarse_head(head: Matrix, hessian: Floats, columns: int) -> CoarseHead:
    """`hessian` is the mean of x xᵀ over the head's rotated inputs."""
    to_axes, from_input = _principal_axes(head, hessian)
    spaced = np.linspace(0, head.shape[0] - 1, min(head.shape[0], _SAMPLED_ROWS), dtype=int)
    sample = head.take(spaced)
    axes = _share_trits(_normalised(rotate(sample) @ to_axes)[0], columns)

    trits, scales, start = np.empty((head.shape[0], columns), np.int8), [], 0
    for block in head.row_blocks():
        rows, block_scales = _normalised(rotate(block) @ to_axes)
        digits = [x for axis, along in zip(axes, rows.T, strict=True) for x in _round(along, axis)]
        trits[start : start + len(block)] = np.stack(digits, axis=1)
        scales.append(block_scales)
        start += len(block)
    ternary = Ternary(trits, np.concatenate(scales)[:, None])

    pairs = zip(axes, from_input, strict=True)
    inputs = [digit * x.step * x.gain * along for x, along in pairs for digit in x.digits]
    basis = rotate(np.array(inputs, np.float32), inverse=False)
    return CoarseHead(
        Matrix(shape=(columns, head.shape[1]), rows=lambda a, b: basis[a:b]),
        Matrix(
            shape=(head.shape[0], columns),
            rows=lambda a, b: trits[a:b] * ternary.scales[a:b],
            ternary=lambda: ternary,
        ),
    )


def _principal_axes(head: Matrix, hessian: Floats) -> tuple[Floats, NDArray]:
    """A and B, such that the product of a row w and an input x is (w A)(B x), with B x white."""
    damping = _DAMPING * hessian.diagonal().mean(dtype=np.float64) + 1e-30
    root = np.linalg.cholesky(hessian + damping * np.eye(len(hessian)))
    moments = sum(x.T.astype(np.float64) @ x for x in map(rotate, head.row_blocks()))
    axes = np.linalg.eigh(root.T @ moments @ root).eigenvectors[:, ::-1]
    return (root @ axes).astype(np.float32), np.linalg.solve(root.T, axes).T


def _normalised(rows: Floats) -> tuple[Floats, Floats]:
    """Scaled by their size along the many small axes, where most of the error arises."""
    small = rows[:, rows.shape[1] // 8 :]
    sizes = np.sqrt(np.square(small, dtype=np.float64).mean(axis=1))
    scales = storable(np.maximum(sizes, 1e-3 * np.abs(rows).max(axis=1)))
    return rows / scales[:, None], scales


def _share_trits(rows: Floats, columns: int) -> list[_Axis]:
    """Keep giving a trit to the axis on which it saves the most."""
    along = np.ascontiguousarray(rows.T)
    axes = [_Axis((), 1.0, 1.0, float(np.square(x).mean())) for x in along]

    def offer(index: int) -> tuple[float, int, _Axis]:
        digits = axes[index].digits
        wider = _fit(along[index], (min(3 ** len(digits), _LARGEST_DIGIT), *digits))
        return wider.error - axes[index].error, index, wider

    offers = sorted(map(offer, range(len(axes))))
    for _ in range(columns):
        _, index, axes[index] = heapq.heappop(offers)
        heapq.heappush(offers, offer(index))
    return axes


def _fit(values: Floats, digits: tuple[int, ...]) -> _Axis:
    limit, energy = sum(digits), float(values @ values)
    steps = (_SPANS * max(np.abs(values).max(), 1e-20) / (limit + 0.5))[:, None].astype(np.float32)
    rounded = np.rint(values / steps).clip(-limit, limit) * steps
    errors = np.square(rounded - values).mean(axis=1)
    best = errors.argmin()
    gain = ((energy + 1e-30) / (float(rounded[best] @ values) + 1e-30)) ** 0.5
    return _Axis(digits, float(steps[best, 0]), gain, float(errors[best]))


def _round(values: Floats, axis: _Axis) -> Iterator[NDArray]:
    left = np.rint(values / axis.step)
    for digit in axis.digits:
        trit = np.rint(left / digit).clip(-1, 1)
        left -= trit * digit
        yield trit
