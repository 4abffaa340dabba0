"""Making a lazy `Matrix` from stored numbers, and finding the trits in it."""

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.typing import NDArray

from ...spec.numbers import Floats
from ...support.errors import InputError
from ..weights import Matrix, Ternary
from .fields import DOWNLOAD_AGAIN

Shape = tuple[int, int]
Trits = NDArray[np.int8]

# Any matrix is "ternary" if each weight may have a scale of its own.
_NARROWEST_GROUP = 32


def finite(values: NDArray, label: str) -> Floats:
    with np.errstate(over="ignore", invalid="ignore"):
        floats = values.astype(np.float32, copy=False)
    if not np.isfinite(floats).all():
        raise InputError(f"{label} holds NaN or infinite values. {DOWNLOAD_AGAIN}")
    return floats


def invalid_trit(label: str) -> InputError:
    return InputError(f"{label} holds the invalid trit code 3. {DOWNLOAD_AGAIN}")


def trits_from_codes(codes: NDArray[np.integer], label: str) -> Trits:
    """Two-bit codes hold the trit plus one."""
    if codes.max(initial=0) > 2:
        raise invalid_trit(label)
    return np.subtract(codes, 1, dtype=np.int8, casting="unsafe")


def _row_range(shape: Shape, start: int, stop: int) -> tuple[int, int]:
    """Like a slice, a range of rows may run past the end."""
    if not 0 <= start < min(stop, shape[0]):
        raise IndexError(f"rows {start} to {stop} of a matrix with {shape[0]}")
    return int(start), int(min(stop, shape[0]))


def float_matrix(shape: Shape, read: Callable[[int, int], NDArray], label: str) -> Matrix:
    def rows(start: int, stop: int) -> Floats:
        with np.errstate(over="ignore", invalid="ignore"):
            return finite(read(*_row_range(shape, start, stop)), label)

    return Matrix(shape=shape, rows=rows)


def trit_matrix(
    shape: Shape, read: Callable[[int, int], Trits], scale: Callable[[], np.float32]
) -> Matrix:
    """Trits that share one scale."""

    def rows(start: int, stop: int) -> Floats:
        return np.multiply(read(*_row_range(shape, start, stop)), scale(), dtype=np.float32)

    def ternary() -> Ternary:
        return Ternary(read(0, shape[0]), np.full((shape[0], 1), scale(), np.float32))

    return Matrix(shape=shape, rows=rows, ternary=ternary)


def ternarised(latent: Matrix, *, in_bfloat16: bool) -> Matrix:
    """BitNet's rule for latent weights: divide by the mean magnitude, round, and limit to ±1."""

    def rounded(values: NDArray | np.floating) -> Floats:
        import ml_dtypes  # slow to load

        precision = ml_dtypes.bfloat16 if in_bfloat16 else np.float32
        return np.asarray(values).astype(precision, copy=False).astype(np.float32, copy=False)

    @cache
    def inverse_scale() -> Floats:
        total = sum(np.abs(block).sum(dtype=np.float64) for block in latent.row_blocks())
        mean = np.maximum(total / (latent.shape[0] * latent.shape[1]), 1e-5)
        return rounded(1 / rounded(mean))

    def read(start: int, stop: int) -> Trits:
        scaled = rounded(latent.rows(start, stop) * inverse_scale())
        return np.rint(scaled).clip(-1, 1).astype(np.int8)

    return trit_matrix(latent.shape, read, lambda: np.float32(1 / inverse_scale()))


def with_trits_if_ternary(matrix: Matrix) -> Matrix:
    """Recognise floats that are ternary already. Ordinary weights fail within a row or two."""
    return with_trits(matrix) if _fewest_groups(matrix) else matrix


def with_trits(matrix: Matrix) -> Matrix:
    """Give a matrix of ternary values its trits, with as few scales a row as keep it exact."""

    def ternary() -> Ternary:
        groups = _fewest_groups(matrix)
        assert groups is not None
        trits, scales = [], []
        for block in matrix.row_blocks():
            trits.append(np.sign(block).astype(np.int8))
            scales.append(np.abs(block).reshape(len(block), groups, -1).max(axis=2))
        return Ternary(np.concatenate(trits), np.concatenate(scales))

    return Matrix(shape=matrix.shape, rows=matrix.rows, ternary=ternary)


def _fewest_groups(matrix: Matrix) -> int | None:
    """The fewest equal groups of columns in which each row has a single nonzero magnitude."""

    def fits(block: Floats, groups: int) -> bool:
        magnitudes = np.abs(block).reshape(len(block), groups, -1)
        largest = magnitudes.max(axis=2, keepdims=True)
        return bool(((magnitudes == largest) | (magnitudes == 0)).all())

    columns = matrix.shape[1]
    first_rows = matrix.rows(0, 4)
    for groups in range(1, max(1, columns // _NARROWEST_GROUP) + 1):
        plausible = columns % groups == 0 and fits(first_rows, groups)
        if plausible and all(fits(block, groups) for block in matrix.row_blocks()):
            return groups
    return None


def scaled(matrix: Matrix, factor: np.float32 | Floats, label: str) -> Matrix:
    """By one factor, or by one for each row."""
    column = np.broadcast_to(factor, matrix.shape[0])[:, None]
    product = float_matrix(matrix.shape, lambda a, b: matrix.rows(a, b) * column[a:b], label)
    return with_trits(product) if matrix.ternary and matrix.signs is None else product


def with_columns_in(matrix: Matrix, order: NDArray[np.intp]) -> Matrix:
    moved = Matrix(shape=matrix.shape, rows=lambda start, stop: matrix.rows(start, stop)[:, order])
    return with_trits_if_ternary(moved) if matrix.ternary else moved


def reordered(matrix: Matrix, order: NDArray[np.intp]) -> Matrix:
    """Row r of the result is row order[r] of `matrix`."""
    stored_ternary, shape = matrix.ternary, (len(order), matrix.shape[1])

    def rows(start: int, stop: int) -> Floats:
        wanted = order[slice(*_row_range(shape, start, stop))]
        first, last = int(wanted.min()), int(wanted.max())
        return matrix.rows(first, last + 1)[wanted - first]

    def ternary() -> Ternary:
        assert stored_ternary is not None
        stored = stored_ternary()
        return Ternary(stored.trits[order], stored.scales[order])

    return Matrix(shape=shape, rows=rows, ternary=ternary if stored_ternary else None)
