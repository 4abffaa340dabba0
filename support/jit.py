"""Compiling kernels with Numba.

A kernel allocates nothing and checks no bounds. Its caller has checked the operands.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.extending import intrinsic, overload, register_jitable

from .cache import cached_build
from .errors import InputError
from .sources import PACKAGE, source_digest

F = TypeVar("F", bound=Callable)
Address = int  # in this process
_OPTIONS: Any = {"_nrt": False, "error_model": "numpy"}


@cache
def _cache_folder(file: str) -> str | None:
    """Numba sees an edit only in a function's own file. The folder's name covers its imports."""
    with suppress(InputError, OSError):
        inputs = [source_digest(str(Path(file).relative_to(PACKAGE))), numba.__version__]
        return str(cached_build("kernels", inputs, lambda folder: None))


def compiled(function: F, **options: Any) -> F:
    """A kernel that Python may call. It is compiled once, and then comes from the cache."""
    settings: Any = config
    folder = _cache_folder(function.__code__.co_filename)
    usual, settings.CACHE_DIR = settings.CACHE_DIR, folder
    try:
        return numba.njit(function, cache=bool(folder), nogil=True, **_OPTIONS, **options)  # type: ignore
    finally:
        settings.CACHE_DIR = usual


def in_any_order(function: F) -> F:
    """The same, but its sums of floats may be rearranged."""
    return compiled(function, fastmath={"reassoc", "contract", "nnan", "nsz"})


def kernel(function: F) -> F:
    """A function that other kernels call."""
    return register_jitable(**_OPTIONS)(function)  # type: ignore


def inlined(function: F) -> F:
    """Arithmetic on single numbers, in kernels. Python calls the same function on arrays."""
    return register_jitable(forceinline=True, **_OPTIONS)(function)  # type: ignore


def spell(function: Callable, spelling: Callable) -> None:
    """Tell kernels how to do what a function does."""
    overload(function, jit_options=_OPTIONS, strict=False, inline="always")(lambda *_: spelling)


def primitive(define: Callable) -> Any:
    """`define` takes the arguments' types, and gives the result's and a writer of LLVM's code."""
    return intrinsic(define)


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
