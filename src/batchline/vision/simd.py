"""A vector of 64 floats for kernels, which LLVM maps to whatever registers the CPU has.

numba vectorises only long loops, and a filter's loops are a few taps long. Arrays here are flat,
and indexes count elements. With NUMBA_BOUNDSCHECK=1 every access is checked.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 64
TILE = 16

_I32 = ir.IntType(32)
_FLOATS = ir.VectorType(ir.FloatType(), LANES)


class _Vector(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("Vector")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


_VECTOR = _Vector()


def _instruction(result: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make `emit(code, *arguments)` callable from kernels. Integers arrive as intp."""

    def define(emit: Callable[..., Any]) -> Any:
        def typed(context: Any, *given: Any) -> Any:
            wanted = [types.intp if isinstance(kind, types.Integer) else kind for kind in given]

            def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
                arguments = [
                    _Array(context, builder, kind, value)
                    if isinstance(kind, types.Array)
                    else value
                    for kind, value in zip(
                        wanted, cgutils.unpack_tuple(builder, values[0]), strict=True
                    )
                ]
                return emit(builder, *arguments)

            return result(types.StarArgTuple(wanted)), generate

        typed.__name__ = emit.__name__
        return intrinsic(typed)

    return define


class _Array:
    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        self.dtype = kind.dtype
        self._context, self._builder = context, builder
        self._fields = context.make_array(kind)(context, builder, value)

    def pointer(self, at: Any, count: Any, to: Any) -> Any:
        """A pointer of another type to `count` elements."""
        builder = self._builder
        if self._context.enable_boundscheck:
            count = at.type(count) if isinstance(count, int) else count
            for index in at, builder.add(at, builder.sub(count, at.type(1))):
                cgutils.do_boundscheck(self._context, builder, index, self._fields.nitems)
        return builder.bitcast(builder.gep(self._fields.data, [at]), to.as_pointer())


def _call(code: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return code.call(cgutils.get_or_insert_function(code.module, signature, name), arguments)


def _shuffled(code: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return code.shuffle_vector(first, second, ir.Constant(ir.VectorType(_I32, len(lanes)), lanes))


def _repeated(code: Any, value: Any) -> Any:
    one = code.insert_element(ir.VectorType(value.type, 1)(ir.Undefined), value, _I32(0))
    return _shuffled(code, one, one, [0] * LANES)


@_instruction(_VECTOR)
def splat(code: Any, value: Any) -> Any:
    """A float32 in every lane."""
    return _repeated(code, value)


@_instruction(_VECTOR)
def load(code: Any, array: _Array, at: Any) -> Any:
    return code.load(array.pointer(at, LANES, _FLOATS), align=4)


@_instruction(types.void)
def store(code: Any, array: _Array, at: Any, vector: Any, count: Any) -> None:
    """Store the first `count` lanes, or all of them, as float32, uint8, or float16 in uint16."""
    if array.dtype == types.uint8:
        vector = code.fptosi(vector, ir.VectorType(_I32, LANES))
        vector = code.trunc(vector, ir.VectorType(ir.IntType(8), LANES))
    elif array.dtype == types.uint16:
        vector = code.fptrunc(vector, ir.VectorType(ir.HalfType(), LANES))
        vector = code.bitcast(vector, ir.VectorType(ir.IntType(16), LANES))
    is_whole = code.icmp_signed(">=", count, count.type(LANES))
    pointer = array.pointer(at, code.select(is_whole, count.type(LANES), count), vector.type)
    with code.if_else(is_whole) as (whole, part):
        with whole:
            code.store(vector, pointer, align=1)
        with part:
            spill = cgutils.alloca_once(code, vector.type)
            code.store(vector, spill)
            cgutils.raw_memcpy(code, pointer, spill, count, array.dtype.bitwidth // 8)


@_instruction(_VECTOR)
def multiply_add(code: Any, a: Any, b: Any, c: Any) -> Any:
    return _call(code, f"llvm.fmuladd.v{LANES}f32", _FLOATS, a, b, c)


@_instruction(_VECTOR)
def rounded(code: Any, vector: Any, low: Any, high: Any) -> Any:
    """Round halves up, and clip to [low, high]."""
    halves = ir.Constant(_FLOATS, [0.5] * LANES)
    vector = _call(code, f"llvm.floor.v{LANES}f32", _FLOATS, code.fadd(vector, halves))
    for comparison, bound in (">", _repeated(code, low)), ("<", _repeated(code, high)):
        vector = code.select(code.fcmp_ordered(comparison, vector, bound), vector, bound)
    return vector


@_instruction(types.void)
def transpose(
    code: Any, source: _Array, at: Any, step: Any, rows: Any, target: _Array, to: Any, to_step: Any
) -> None:
    """Turn 16 rows of 64 bytes into float32 rows of 16: 16 rows from floats, and 64 from uint8.

    Source rows lie `step` apart; past the first `rows`, the last one is repeated.
    """
    words, floats = ir.VectorType(_I32, TILE), ir.VectorType(ir.FloatType(), TILE)
    per_word = 32 // source.dtype.bitwidth
    last, tile = code.sub(rows, at.type(1)), []
    for row in map(at.type, range(TILE)):
        offset = code.mul(code.select(code.icmp_signed("<", row, last), row, last), step)
        pointer = source.pointer(code.add(at, offset), TILE * per_word, words)
        tile.append(code.load(pointer, align=1))
    for size in 1, 2, 4, 8:  # swap ever larger blocks across the diagonal
        upper = [i + (TILE - size if i & size else 0) for i in range(TILE)]
        lower = [i + size for i in upper]
        for row in (row for row in range(TILE) if not row & size):
            pair = tile[row], tile[row + size]
            tile[row], tile[row + size] = (
                _shuffled(code, *pair, upper),
                _shuffled(code, *pair, lower),
            )
    for row in range(TILE * per_word):
        vector = tile[row // per_word]
        if per_word == 1:
            vector = code.bitcast(vector, floats)
        else:
            vector = code.lshr(vector, words([8 * (row % per_word)] * TILE))
            vector = code.sitofp(code.and_(vector, words([255] * TILE)), floats)
        pointer = target.pointer(code.add(to, code.mul(at.type(row), to_step)), TILE, floats)
        code.store(vector, pointer, align=4)


@_instruction(_VECTOR)
def normalized(code: Any, vector: Any, scale: Any, mean: Any, std: Any) -> Any:
    """(vector * scale - mean) / std, with each step rounded as the frameworks round it."""
    return code.fdiv(code.fsub(code.fmul(vector, _repeated(code, scale)), mean), std)
