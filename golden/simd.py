"""Dot products, sixteen terms at a time. LLVM finds these instructions in no plain loop."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from .jit import element_pointer, primitive

LANES = 16
_I16, _I32 = ir.IntType(16), ir.IntType(32)


class _Vector(types.Type):
    def __init__(self, element: ir.IntType, count: int) -> None:
        self.llvm = ir.VectorType(element, count)
        super().__init__(f"{count} x {element}")


@register_model(_Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Vector) -> None:
        super().__init__(manager, kind, kind.llvm)


_TERMS: Any = _Vector(_I16, LANES)
_SUMS: Any = _Vector(_I32, LANES // 2)


@primitive
def load(typing: Any, array: Any, index: Any) -> Any:
    """Sixteen int8 or int16 of an array."""

    def write(context: Any, builder: Any, _: Any, given: Any) -> Any:
        stored = ir.VectorType(ir.IntType(array.dtype.bitwidth), LANES)
        pointer = element_pointer(context, builder, array, *given)
        terms = builder.load(builder.bitcast(pointer, stored.as_pointer()), align=1)
        return builder.sext(terms, _TERMS.llvm)

    return _TERMS(array, types.intp), write


@primitive
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """The index may lie past the end."""

    def write(context: Any, builder: Any, _: Any, given: Any) -> Any:
        pointer = element_pointer(context, builder, array, *given)
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, _I32, _I32, _I32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [pointer, _I32(0), _I32(3), _I32(1)])

    return types.void(array, types.intp), write


@primitive
def two_bits(typing: Any, terms: Any, place: Any) -> Any:
    """The signed number in bits 2 x place and the next, of each term."""

    def write(context: Any, builder: Any, _: Any, given: Any) -> Any:
        up = builder.sub(_I16(14), builder.shl(given[1], _I16(1)))
        one = builder.insert_element(_TERMS.llvm(None), up, _I32(0))
        every = builder.shuffle_vector(one, one, ir.VectorType(_I32, LANES)(None))
        return builder.ashr(builder.shl(given[0], every), _TERMS.llvm([14] * LANES))

    return _TERMS(_TERMS, types.int16), write


@primitive
def no_sums(typing: Any) -> Any:
    return _SUMS(), lambda *_: _SUMS.llvm(None)


@primitive
def add_products(typing: Any, sums: Any, a: Any, b: Any) -> Any:
    def write(context: Any, builder: Any, _: Any, given: Any) -> Any:
        products = builder.mul(*(builder.sext(x, ir.VectorType(_I32, LANES)) for x in given[1:]))
        even, odd = (
            builder.shuffle_vector(products, products, _SUMS.llvm([*range(first, LANES, 2)]))
            for first in (0, 1)
        )
        return builder.add(given[0], builder.add(even, odd))

    return _SUMS(_SUMS, _TERMS, _TERMS), write


@primitive
def total(typing: Any, sums: Any) -> Any:
    def write(context: Any, builder: Any, _: Any, given: Any) -> Any:
        kind, name = ir.FunctionType(_I32, [_SUMS.llvm]), f"llvm.vector.reduce.add.v{LANES // 2}i32"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), given)

    return types.int32(_SUMS), write


@primitive
def add_totals(typing: Any, out: Any, index: Any, sums: Any, scales: Any) -> Any:
    """Add to four floats of `out` the totals of four sums, each times its scale."""

    def write(context: Any, builder: Any, _: Any, given: Any) -> Any:
        def fold(a: Any, b: Any, *halves: list[int]) -> Any:
            mask = ir.VectorType(_I32, len(halves[0]))
            return builder.add(*(builder.shuffle_vector(a, b, mask(half)) for half in halves))

        neighbours = [[x + odd for x in (0, 2, 8, 10, 4, 6, 12, 14)] for odd in (0, 1)]
        a, b, c, d = cgutils.unpack_tuple(builder, given[2])
        halves = fold(fold(a, b, *neighbours), fold(c, d, *neighbours), *neighbours)
        reals = ir.VectorType(ir.DoubleType(), 4)
        factors = reals(None)
        for k, scale in enumerate(cgutils.unpack_tuple(builder, given[3])):
            factors = builder.insert_element(factors, scale, _I32(k))
        totals = builder.sitofp(fold(halves, halves, [0, 1, 2, 3], [4, 5, 6, 7]), reals)
        pointer = element_pointer(context, builder, out, *given[:2])
        pointer = builder.bitcast(pointer, reals.as_pointer())
        held = builder.load(pointer, align=8)
        builder.store(builder.fadd(held, builder.fmul(totals, factors)), pointer, align=8)

    return types.void(out, types.intp, sums, scales), write
