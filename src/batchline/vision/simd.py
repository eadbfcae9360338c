"""A vector of 64 floats for kernels, which LLVM maps to whatever registers the CPU has.

numba vectorises only long loops, and a filter's loops are a few taps long. Indexes here count the
elements of contiguous arrays. With NUMBA_BOUNDSCHECK=1 every access is checked.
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
_INTS = ir.VectorType(_I32, LANES)


class _Vector(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("Vector")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


_VECTOR = _Vector()


class _Array:
    """An array argument, while its instruction is being emitted."""

    def __init__(self, context: Any, code: Any, kind: Any, value: Any) -> None:
        self.dtype = kind.dtype
        self.fields = context.make_array(kind)(context, code, value)
        self._context, self._code = context, code

    def pointer(self, at: Any, count: Any, to: Any) -> Any:
        """A pointer of another type to `count` elements."""
        code = self._code
        if self._context.enable_boundscheck:
            count = at.type(count) if isinstance(count, int) else count
            for index in at, code.add(at, code.sub(count, at.type(1))):
                cgutils.do_boundscheck(self._context, code, index, self.fields.nitems)
        return code.bitcast(code.gep(self.fields.data, [at]), to.as_pointer())

    def floats(self, at: Any, count: int) -> Any:
        """A vector of `count` elements, which are uint8 or float32."""
        stored = ir.VectorType(self._context.get_data_type(self.dtype), count)
        vector = self._code.load(self.pointer(at, count, stored), align=1)
        if self.dtype == types.uint8:
            return self._code.uitofp(vector, ir.VectorType(ir.FloatType(), count))
        return vector


def _instruction(result: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make `emit(code, *arguments)` callable from kernels. Integers arrive as intp."""

    def define(emit: Callable[..., Any]) -> Any:
        def typed(context: Any, *given: Any) -> Any:
            kinds = [types.intp if isinstance(kind, types.Integer) else kind for kind in given]

            def generate(context: Any, code: Any, signature: Any, packed: Any) -> Any:
                values = zip(kinds, cgutils.unpack_tuple(code, packed[0]), strict=True)
                return emit(
                    code,
                    *(
                        _Array(context, code, k, v) if isinstance(k, types.Array) else v
                        for k, v in values
                    ),
                )

            return result(types.StarArgTuple(kinds)), generate

        typed.__name__ = emit.__name__
        return intrinsic(typed)

    return define


def _call(code: Any, name: str, *vectors: Any) -> Any:
    signature = ir.FunctionType(_FLOATS, [_FLOATS] * len(vectors))
    function = cgutils.get_or_insert_function(code.module, signature, f"llvm.{name}.v{LANES}f32")
    return code.call(function, vectors)


def _shuffled(code: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return code.shuffle_vector(first, second, ir.Constant(ir.VectorType(_I32, len(lanes)), lanes))


def _repeated(code: Any, value: Any) -> Any:
    one = code.insert_element(ir.VectorType(value.type, 1)(ir.Undefined), value, _I32(0))
    return _shuffled(code, one, one, [0] * LANES)


def _half_bits(code: Any, vector: Any) -> Any:
    """Round to float16 by hand: LLVM's own way crashes on CPUs that have no instruction for it."""

    def each(value: int) -> Any:
        return _INTS([value] * LANES)

    bits = code.bitcast(vector, _INTS)
    size = code.and_(bits, each(0x7FFFFFFF))
    is_odd = code.and_(code.lshr(size, each(13)), each(1))
    half = code.lshr(code.add(code.sub(size, each((112 << 23) - 0xFFF)), is_odd), each(13))
    shifted = code.fadd(code.bitcast(size, _FLOATS), _FLOATS([0.5] * LANES))
    subnormal = code.sub(code.bitcast(shifted, _INTS), each(126 << 23))
    half = code.select(code.icmp_signed("<", size, each(113 << 23)), subnormal, half)
    for least, special in (143 << 23, 0x7C00), ((255 << 23) + 1, 0x7E00):  # infinity, then NaN
        half = code.select(code.icmp_signed(">=", size, each(least)), each(special), half)
    return code.or_(half, code.and_(code.lshr(bits, each(16)), each(0x8000)))


@_instruction(_VECTOR)
def splat(code: Any, value: Any) -> Any:
    """A float32 in every lane."""
    return _repeated(code, value)


@_instruction(_VECTOR)
def load(code: Any, array: _Array, at: Any) -> Any:
    return array.floats(at, LANES)


@_instruction(types.void)
def store(code: Any, array: _Array, at: Any, vector: Any, count: Any) -> None:
    """Store the first `count` lanes, or all of them, as float32, uint8, or float16 in uint16."""
    if array.dtype == types.uint8:
        vector = code.fptosi(vector, _INTS)
        vector = code.trunc(vector, ir.VectorType(ir.IntType(8), LANES))
    elif array.dtype == types.uint16:
        vector = code.trunc(_half_bits(code, vector), ir.VectorType(ir.IntType(16), LANES))
    is_whole = code.icmp_signed(">=", count, count.type(LANES))
    pointer = array.pointer(at, code.select(is_whole, count.type(LANES), count), vector.type)
    with code.if_else(is_whole) as (whole, part):
        with whole:
            code.store(vector, pointer, align=1)
        with part:
            spill = cgutils.alloca_once(code, vector.type)
            code.store(vector, spill)
            cgutils.raw_memcpy(code, pointer, spill, count, array.dtype.bitwidth // 8)


@_instruction(types.void)
def clear(code: Any, array: _Array, at: Any, count: Any) -> None:
    size = code.mul(count, at.type(array.dtype.bitwidth // 8))
    cgutils.memset(code, array.pointer(at, count, ir.IntType(8)), size, 0)


@_instruction(_VECTOR)
def blend(code: Any, array: _Array, at: Any, step: Any, weights: _Array, row: Any) -> Any:
    """The sum over k of `weights[row, k] * load(array, at + k * step)`."""
    taps = code.extract_value(weights.fields.shape, 1)
    total = cgutils.alloca_once_value(code, _FLOATS(None))
    with cgutils.for_range(code, taps) as loop:
        weight = weights.pointer(code.add(code.mul(row, taps), loop.index), 1, ir.FloatType())
        values = array.floats(code.add(at, code.mul(loop.index, step)), LANES)
        weight = _repeated(code, code.load(weight))
        code.store(_call(code, "fmuladd", values, weight, code.load(total)), total)
    return code.load(total)


@_instruction(_VECTOR)
def rounded(code: Any, vector: Any, low: Any, high: Any) -> Any:
    """Round halves up, and clip to [low, high]."""
    vector = _call(code, "floor", code.fadd(vector, _FLOATS([0.5] * LANES)))
    for comparison, bound in (">", _repeated(code, low)), ("<", _repeated(code, high)):
        vector = code.select(code.fcmp_ordered(comparison, vector, bound), vector, bound)
    return vector


@_instruction(_VECTOR)
def normalized(code: Any, vector: Any, scale: Any, mean: Any, gain: Any) -> Any:
    """(vector * scale - mean) * gain. Fused into one step, 255 would come out above 1."""
    return code.fmul(code.fsub(code.fmul(vector, _repeated(code, scale)), mean), gain)


@_instruction(types.void)
def turn(
    code: Any, source: _Array, at: Any, step: Any, target: _Array, to: Any, to_step: Any
) -> None:
    """Transpose a tile of 16 by 16 floats, whose rows lie `step` apart, and then `to_step`."""
    offsets = [at.type(row) for row in range(TILE)]
    tile = [source.floats(code.add(at, code.mul(row, step)), TILE) for row in offsets]
    for size in 1, 2, 4, 8:  # swap ever larger blocks across the diagonal
        upper = [i + (TILE - size if i & size else 0) for i in range(TILE)]
        lower = [i + size for i in upper]
        for row in (row for row in range(TILE) if not row & size):
            pair = tile[row], tile[row + size]
            tile[row] = _shuffled(code, *pair, upper)
            tile[row + size] = _shuffled(code, *pair, lower)
    for row, vector in zip(offsets, tile, strict=True):
        pointer = target.pointer(code.add(to, code.mul(row, to_step)), TILE, vector.type)
        code.store(vector, pointer, align=4)
