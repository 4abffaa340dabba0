"""The table that EMBED reads: bfloat16, or the trits of a ternary head that it is tied to."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from ...spec.config import SCALE_GROUP
from ...spec.isa import Embed
from ...spec.weights import FACTOR_FRACTION, decode_planes, pack_embedding
from ..image import HEAD, STORED_GROUP, Image
from .assembler import Assembler

_ROWS_AT_ONCE = 1024


def reserve_embedding(image: Image, out: Assembler, tokens: NDArray | None = None) -> Embed:
    """The instruction that reads a table of these tokens' rows, or of all."""
    op = Embed(count=image.architecture.hidden, ternary=image.embedding is None)
    rows = np.arange(image.architecture.vocab) if tokens is None else tokens
    address = out.reserve(len(rows) * op.row_bytes, partial(_table, image, rows))
    return replace(op, address=address)


def _table(image: Image, tokens: NDArray) -> Iterator[NDArray]:
    pieces = np.split(tokens, range(_ROWS_AT_ONCE, len(tokens), _ROWS_AT_ONCE))
    if image.embedding:
        yield from map(image.embedding().__getitem__, pieces)
        return
    head, hidden = image.matrices[HEAD], image.architecture.hidden
    codes, scales, factors = head.read()
    for rows in pieces:
        shares = np.ldexp(factors[rows].astype(float), -FACTOR_FRACTION) if head.grouped else 1
        trits = decode_planes(codes[:, rows], STORED_GROUP)[:, :hidden]
        yield pack_embedding(trits, scales[rows] * shares * np.ones(hidden // SCALE_GROUP))
