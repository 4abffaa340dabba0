"""Dot products in vector registers. LLVM finds these instructions in no plain loop."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from ..support.jit import element_pointer, primitive

LANES, ROW_LANES = 32, 64
_I8, _I16, _I32 = map(ir.IntType, (8, 16, 32))


class _Vector(types.Type):
    def __init__(self, element: ir.IntType, size: int = LANES) -> None:
        self.llvm = ir.VectorType(element, 8 * size // element.width)
        super().__init__(f"{size} bytes of {element}")


@register_model(_Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Vector) -> None:
        super().__init__(manager, kind, kind.llvm)


_BYTES: Any = _Vector(_I8)
_SHORTS: Any = _Vector(_I16)
_SUMS: Any = _Vector(_I32)
_TWO_SUMS: Any = _Vector(_I32, 2 * LANES)
_ROW_SUMS: Any = _Vector(_I32, 4 * ROW_LANES)


def _load(context: Any, builder: Any, kind: Any, given: Any, vector: ir.VectorType) -> Any:
    pointer = element_pointer(context, builder, kind, *given)
    return builder.load(builder.bitcast(pointer, vector.as_pointer()), align=1)


def _sum_of_pairs(builder: Any, terms: Any) -> Any:
    count = terms.type.count
    masks = (ir.VectorType(_I32, count // 2)([*range(first, count, 2)]) for first in (0, 1))
    return builder.add(*(builder.shuffle_vector(terms, terms, mask) for mask in masks))


def _call(builder: Any, name: str, result: ir.Type, *given: Any) -> Any:
    kind = ir.FunctionType(result, [x.type for x in given])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), given)


def _has(context: Any, feature: str) -> bool:
    return f"+{feature}" in context.codegen().magic_tuple()[2].split(",")


@primitive
def load(typing: Any, array: Any, index: Any) -> Any:
    """Bytes, or int16."""
    kind = _BYTES if array.dtype.bitwidth == 8 else _SHORTS
    return kind(array, types.intp), lambda c, b, _, given: _load(c, b, array, given, kind.llvm)


@primitive
def load_wide(typing: Any, array: Any, index: Any) -> Any:
    """int8 as int16."""

    def write(context: Any, builder: Any, _: Any, given: Any) -> Any:
        narrow = _load(context, builder, array, given, ir.VectorType(_I8, LANES // 2))
        return builder.sext(narrow, _SHORTS.llvm)

    return _SHORTS(array, types.intp), write


@primitive
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """The index may lie past the end."""

    def write(context: Any, builder: Any, _: Any, given: Any) -> Any:
        pointer = element_pointer(context, builder, array, *given)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, _I32(0), _I32(3), _I32(1))

    return types.void(array, types.intp), write


@primitive
def two_bits(typing: Any, terms: Any, place: Any) -> Any:
    """Bits 2 x place and the next, of each byte."""

    def write(context: Any, builder: Any, _: Any, given: Any) -> Any:
        one = builder.insert_element(_BYTES.llvm(None), builder.shl(given[1], _I8(1)), _I32(0))
        every = builder.shuffle_vector(one, one, ir.VectorType(_I32, LANES)(None))
        return builder.and_(builder.lshr(given[0], every), _BYTES.llvm([3] * LANES))

    return _BYTES(_BYTES, types.int8), write


@primitive
def add_pairs(typing: Any, sums: Any, unsigned: Any, signed: Any) -> Any:
    """Add two products of bytes to each int16, which may wrap. A pair alone must fit."""

    def write(context: Any, builder: Any, _: Any, given: Any) -> Any:
        if _has(context, "avx2"):
            pairs = _call(builder, "llvm.x86.avx2.pmadd.ub.sw", _SHORTS.llvm, *given[1:])
            # LLVM would do all the multiplications first, and run out of registers.
            kind = ir.FunctionType(_SHORTS.llvm, [_SHORTS.llvm])
            return builder.asm(kind, "", "=x,0", [builder.add(given[0], pairs)], side_effect=True)
        wide = ir.VectorType(_I16, LANES)
        terms = builder.mul(builder.zext(given[1], wide), builder.sext(given[2], wide))
        return builder.add(given[0], _sum_of_pairs(builder, terms))

    return _SHORTS(_SHORTS, _BYTES, _BYTES), write


def _add_products(context: Any, builder: Any, *given: Any) -> Any:
    sums, a, b = given
    if _has(context, "avx2"):
        return builder.add(sums, _call(builder, "llvm.x86.avx2.pmadd.wd", _SUMS.llvm, a, b))
    terms = builder.mul(*(builder.sext(x, ir.VectorType(_I32, LANES // 2)) for x in (a, b)))
    return builder.add(sums, _sum_of_pairs(builder, terms))


@primitive
def widen(typing: Any, sums: Any, shorts: Any) -> Any:
    """Add two int16 to each int32."""
    ones = _SHORTS.llvm([1] * (LANES // 2))
    return _SUMS(_SUMS, _SHORTS), lambda c, b, _, given: _add_products(c, b, *given, ones)


@primitive
def no_sums(typing: Any) -> Any:
    return _SUMS(), lambda *_: _SUMS.llvm(None)


@primitive
def add_products(typing: Any, sums: Any, a: Any, b: Any) -> Any:
    """Add two products of int16 to each int32."""
    return _SUMS(_SUMS, _SHORTS, _SHORTS), lambda c, b, _, given: _add_products(c, b, *given)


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


@primitive
def has_quads(typing: Any) -> Any:
    """Whether the processor has an instruction for `add_quads`."""
    return types.boolean(), lambda context, *_: ir.IntType(1)(_has(context, "avx512vnni"))


@primitive
def no_quads(typing: Any) -> Any:
    return _TWO_SUMS(), lambda *_: _TWO_SUMS.llvm(None)


@primitive
def add_quads(typing: Any, sums: Any, unsigned: Any, at: Any, signed: Any, start: Any) -> Any:
    """Add four products of bytes to each int32. Two runs of `unsigned` meet one of `signed`."""

    def write(context: Any, builder: Any, _: Any, given: Any) -> Any:
        if not _has(context, "avx512vnni"):
            return ir.Constant(_TWO_SUMS.llvm, ir.Undefined)
        kind, one = _TWO_SUMS.llvm, _load(context, builder, signed, given[3:], _SUMS.llvm)
        twice = builder.shuffle_vector(one, one, kind([*range(LANES // 4)] * 2))
        terms = _load(context, builder, unsigned, given[1:3], kind), twice
        return _call(builder, "llvm.x86.avx512.vpdpbusd.512", kind, given[0], *terms)

    return _TWO_SUMS(_TWO_SUMS, unsigned, types.intp, signed, types.intp), write


@primitive
def halves(typing: Any, sums: Any) -> Any:
    kind = types.UniTuple(_SUMS, 2)

    def write(context: Any, builder: Any, _: Any, given: Any) -> Any:
        masks = (_SUMS.llvm([*range(x, x + LANES // 4)]) for x in (0, LANES // 4))
        parts = [builder.shuffle_vector(given[0], given[0], mask) for mask in masks]
        return context.make_tuple(builder, kind, parts)

    return kind(_TWO_SUMS), write


@primitive
def sum_rows(typing: Any, rows: Any, weights: Any, first: Any, out: Any) -> Any:
    """ROW_LANES weighted sums of int8, from element `first` of the rows at these addresses."""

    def write(context: Any, builder: Any, _: Any, given: Any) -> Any:
        kind, narrow = _ROW_SUMS.llvm, ir.VectorType(_I8, ROW_LANES)
        sums = cgutils.alloca_once_value(builder, kind(None))
        count = context.make_array(rows)(context, builder, given[0]).nitems
        with cgutils.for_range(builder, count) as loop:
            address, weight = (
                builder.load(element_pointer(context, builder, x, y, loop.index))
                for x, y in ((rows, given[0]), (weights, given[1]))
            )
            pointer = builder.inttoptr(builder.add(address, given[2]), narrow.as_pointer())
            one = builder.insert_element(kind(None), weight, _I32(0))
            terms = builder.sext(builder.load(pointer, align=1), kind)
            terms = builder.mul(terms, builder.shuffle_vector(one, one, kind(None)))
            builder.store(builder.add(builder.load(sums), terms), sums)
        pointer = element_pointer(context, builder, out, given[3], given[2])
        builder.store(builder.load(sums), builder.bitcast(pointer, kind.as_pointer()), align=4)

    return types.void(rows, weights, types.intp, out), write
