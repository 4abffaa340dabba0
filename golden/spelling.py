"""Teaches kernels the arithmetic of spec/."""

from typing import Any

import numpy as np

from ..spec import elementwise, numbers
from ..support.jit import inlined, primitive, spell

spell(elementwise.real, lambda x: np.float64(x))
spell(elementwise.whole, lambda x: np.int32(x))
spell(elementwise.bits_of, lambda x: np.float64(x).view(np.int64))
spell(elementwise.from_bits, lambda x: np.int64(x).view(np.float64))
spell(elementwise.choose, lambda condition, a, b: _select(condition, a, b))
spell(elementwise.clamp, lambda x, low, high: _clamp(x, low, high))
for _function in (numbers.round_float, numbers.word_of, numbers.value_of):
    inlined(_function)


@inlined
def _clamp(x: Any, low: Any, high: Any) -> Any:
    x = _select(x > low, x, low)
    return _select(x < high, x, high)


@primitive
def _select(typing: Any, condition: Any, a: Any, b: Any) -> Any:
    both = typing.unify_types(a, b)
    return both(condition, both, both), lambda _, builder, __, given: builder.select(*given)
