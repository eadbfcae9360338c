"""What kernels can do with addresses, and numba cannot. Nothing here is checked."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_DATA_OFFSET = object.__basicsize__  # of the pointer that PyArray_DATA reads, fixed by NumPy's ABI


@intrinsic  # type: ignore[untyped-decorator]
def copy_bytes(context: Any, to: Any, source: Any, size: Any) -> Any:
    """memcpy between addresses, for kernels. numba's slice assignment is several times slower."""

    def generate(context: Any, code: Any, signature: Any, values: Any) -> None:
        to, source = (code.inttoptr(address, cgutils.voidptr_t) for address in values[:2])
        cgutils.raw_memcpy(code, to, source, values[2], 1)

    return types.void(types.intp, types.intp, types.intp), generate


@intrinsic  # type: ignore[untyped-decorator]
def find_byte(context: Any, address: Any, byte: Any, size: Any) -> Any:
    """memchr: the address of the first such byte, or 0."""

    def generate(context: Any, code: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(
            cgutils.voidptr_t, [cgutils.voidptr_t, cgutils.int32_t, cgutils.intp_t]
        )
        memchr = cgutils.get_or_insert_function(code.module, kind, "memchr")
        found = code.call(memchr, [code.inttoptr(values[0], cgutils.voidptr_t), *values[1:]])
        return code.ptrtoint(found, cgutils.intp_t)

    return types.intp(types.intp, types.int32, types.intp), generate


@intrinsic  # type: ignore[untyped-decorator]
def pointer(context: Any, address: Any, dtype: Any) -> Any:
    """An address as a C pointer, which is indexed without checks."""
    kind = types.CPointer(dtype.dtype)

    def generate(context: Any, code: Any, signature: Any, values: Any) -> Any:
        return code.inttoptr(values[0], context.get_value_type(kind))

    return kind(types.intp, dtype), generate


@intrinsic  # type: ignore[untyped-decorator]
def data_of(context: Any, objects: Any, index: Any) -> Any:
    """Where the elements of one array are, given the address of a contiguous array of arrays."""

    def generate(context: Any, code: Any, signature: Any, values: Any) -> Any:
        word = values[0].type
        array = code.load(code.gep(code.inttoptr(values[0], word.as_pointer()), [values[1]]))
        return code.load(code.inttoptr(code.add(array, word(_DATA_OFFSET)), word.as_pointer()))

    return types.intp(types.intp, types.intp), generate


@intrinsic  # type: ignore[untyped-decorator]
def leading_bits(context: Any, address: Any, position: Any) -> Any:
    """At least 57 bits from a position on, at the top of an int64."""

    def generate(context: Any, code: Any, signature: Any, values: Any) -> Any:
        address, position = values
        byte = code.add(address, code.lshr(position, position.type(3)))
        word = code.load(code.inttoptr(byte, position.type.as_pointer()), align=1)
        return code.shl(code.bswap(word), code.and_(position, position.type(7)))

    return types.int64(types.int64, types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def stream_line(context: Any, to: Any, source: Any) -> Any:
    """Copy 64 bytes to an aligned address, past the CPU's cache."""

    def generate(context: Any, code: Any, signature: Any, values: Any) -> None:
        line = ir.VectorType(ir.IntType(64), 8).as_pointer()
        to, source = (code.inttoptr(address, line) for address in values)
        store = code.store(code.load(source, align=1), to, align=64)
        store.set_metadata("nontemporal", code.module.add_metadata([cgutils.int32_t(1)]))

    return types.void(types.intp, types.intp), generate


@intrinsic  # type: ignore[untyped-decorator]
def fence(context: Any) -> Any:
    """Let other threads see what has been streamed."""

    def generate(context: Any, code: Any, signature: Any, values: Any) -> None:
        code.fence("seq_cst")

    return types.void(), generate


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(context: Any, address: Any) -> Any:
    """Fetch data that will soon be read. Any address is safe."""

    def generate(context: Any, code: Any, signature: Any, values: Any) -> None:
        pointer, flag = code.inttoptr(values[0], cgutils.voidptr_t), cgutils.int32_t
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, flag, flag, flag])
        prefetch = code.module.declare_intrinsic("llvm.prefetch", [pointer.type], kind)
        code.call(prefetch, [pointer, flag(0), flag(3), flag(1)])

    return types.void(types.intp), generate
