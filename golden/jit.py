"""Compiling golden's kernels with Numba.

A kernel allocates nothing and checks no bounds. `Program` has checked its operands.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.extending import intrinsic, overload, register_jitable

from ..spec import elementwise, numbers
from ..support.cache import cached_build
from ..support.errors import InputError
from ..support.sources import source_digest

F = TypeVar("F", bound=Callable)
Address = int  # in this process
_OPTIONS: Any = {"_nrt": False, "error_model": "numpy"}


def _cache_folder() -> str | None:
    """Numba sees an edit only in a function's own file. The folder's name covers the others."""
    with suppress(InputError, OSError):
        inputs = [source_digest("golden/*.py"), numba.__version__]
        return str(cached_build("kernels", inputs, lambda folder: None))


_FOLDER = _cache_folder()


def compiled(function: F) -> F:
    """A kernel that Python may call. It is compiled once, and then comes from the cache."""
    settings: Any = config
    usual, settings.CACHE_DIR = settings.CACHE_DIR, _FOLDER
    try:
        return numba.njit(function, cache=bool(_FOLDER), nogil=True, **_OPTIONS)  # type: ignore
    finally:
        settings.CACHE_DIR = usual


def kernel(function: F) -> F:
    """A function that other kernels call."""
    return register_jitable(**_OPTIONS)(function)  # type: ignore


def inlined(function: F) -> F:
    """Arithmetic on single numbers, in kernels. Python calls the same function on arrays."""
    return register_jitable(forceinline=True, **_OPTIONS)(function)  # type: ignore


def _spell(function: Callable, spelling: Callable) -> None:
    overload(function, jit_options=_OPTIONS, strict=False, inline="always")(lambda *_: spelling)


_spell(elementwise.real, lambda x: np.float64(x))
_spell(elementwise.whole, lambda x: np.int32(x))
_spell(elementwise.bits_of, lambda x: np.float64(x).view(np.int64))
_spell(elementwise.from_bits, lambda x: np.int64(x).view(np.float64))
_spell(elementwise.choose, lambda condition, a, b: _select(condition, a, b))
_spell(elementwise.clamp, lambda x, low, high: _clamp(x, low, high))
for _function in (numbers.round_float, numbers.word_of, numbers.value_of):
    inlined(_function)


@inlined
def _clamp(x: Any, low: Any, high: Any) -> Any:
    x = _select(x > low, x, low)
    return _select(x < high, x, high)


def primitive(define: Callable) -> Any:
    """`define` takes the arguments' types, and gives the result's and a writer of LLVM's code."""
    return intrinsic(define)


@primitive
def _select(typing: Any, condition: Any, a: Any, b: Any) -> Any:
    both = typing.unify_types(a, b)
    return both(types.boolean, both, both), lambda _, ir, __, given: ir.select(*given)


def _array(context: Any, builder: Any, kind: Any, pointer: Any, length: Any) -> Any:
    array, size = context.make_array(kind)(context, builder), kind.dtype.bitwidth // 8
    step = context.get_constant(types.intp, size)
    context.populate_array(
        array, data=pointer, shape=[length], strides=[step], itemsize=step, meminfo=None
    )
    return array._getvalue()


@primitive
def local(typing: Any, length: Any, dtype: Any) -> Any:
    """An array on the stack, which lasts until the kernel returns. It is not cleared."""
    kind = types.Array(dtype.dtype, 1, "C")

    def write(context: Any, builder: Any, _: Any, given: Any) -> Any:
        pointer = builder.alloca(context.get_data_type(kind.dtype), given[0])
        pointer.align = 64
        return _array(context, builder, kind, pointer, given[0])

    return kind(types.intp, dtype), write


@primitive
def array_at(typing: Any, address: Any, length: Any, dtype: Any) -> Any:
    kind = types.Array(dtype.dtype, 1, "C")

    def write(context: Any, builder: Any, _: Any, given: Any) -> Any:
        pointer = builder.inttoptr(given[0], context.get_data_type(kind.dtype).as_pointer())
        return _array(context, builder, kind, pointer, given[1])

    return kind(types.intp, types.intp, dtype), write


def element_pointer(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [index])


@primitive
def fetch_add(typing: Any, counters: Any, index: Any, amount: Any) -> Any:
    """Add to a counter that threads share, and return what it was."""

    def write(context: Any, builder: Any, _: Any, given: Any) -> Any:
        pointer = element_pointer(context, builder, counters, *given[:2])
        return builder.atomic_rmw("add", pointer, given[2], "acq_rel")

    return types.int64(counters, types.intp, types.int64), write


@primitive
def let_others_run(typing: Any) -> Any:
    def write(context: Any, builder: Any, *_: Any) -> Any:
        kind = ir.FunctionType(ir.IntType(32), [])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, "sched_yield"), [])

    return types.int32(), write
