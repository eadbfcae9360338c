"""The kernel that decodes JPEGs, with the libjpeg-turbo that Pillow has loaded.

Python's bindings take the GIL for each image, and decode all of it. The C interface can decode a
window, and a kernel can call it for many images at once. `huffman` reads the usual files' codes for
it; all that decides a pixel's value stays libjpeg's.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import carray, types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from batchline.addresses import data_of, pointer
from batchline.jit import callback, helper, kernel
from batchline.vision import huffman

Array = NDArray[Any]

_FUNCTIONS = (
    *("std_error", "CreateDecompress", "mem_src", "read_header", "has_multiple_scans"),
    *("start_decompress", "crop_scanline", "skip_scanlines", "read_scanlines", "abort", "destroy"),
)
_LAYOUT = ("version", "struct_size", "arith_code", "restart_interval", "cur_comp_info", "entropy")
_INTERFACES = {  # libjpeg checks the first two. The others are the offsets of fields.
    "6.2": (62, 632, 316, 368, 440, 592),
    "7.0": (70, 640, 316, 368, 448, 600),
    "8.0": (80, 656, 320, 372, 448, 616),
}
_LIBRARY = np.dtype([(name, np.int64) for name in (*_LAYOUT, *_FUNCTIONS, "read_mcu")])
_KNOWN_RELEASES = ("2", "3")  # in which a reader of MCUs is known to be replaceable

_TABLES = 12  # four each for quantisation, and for the Huffman codes of DC and of AC
_ERRORS, _JUMP, _WINDOW, _LINES, _MESSAGE = 1024, 1536, 2560, 2568, 2584
_FIELDS: Any = {
    # A `jpeg_decompress_struct`, whose first fields are the same in every version,
    "err": (np.int64, 0),
    "client_data": (np.int64, 24),
    "src": (np.int64, 40),
    "num_components": (np.int32, 56),
    "out_color_space": (np.int32, 64),
    "scale_denom": (np.int32, 72),
    "output_width": (np.int32, 136),
    "output_height": (np.int32, 140),
    "output_components": (np.int32, 148),
    "output_scanline": (np.int32, 168),
    "tables": (f"{_TABLES}i8", 200),
    # a `jpeg_error_mgr`,
    "error_exit": (np.int64, _ERRORS),
    "output_message": (np.int64, _ERRORS + 16),
    "format_message": (np.int64, _ERRORS + 24),
    # and after a `jmp_buf`, the arguments that are passed by address.
    "left": (np.int32, _WINDOW),
    "width": (np.int32, _WINDOW + 4),
    "line": (np.int64, _LINES),
    "next_line": (np.int64, _LINES + 8),
    "message": ("S200", _MESSAGE),
}
_DECODER = np.dtype(_FIELDS)

_BYTE = np.dtype(np.uint8)
_COLOR_SPACES = (0, 1, 0, 2, 12)  # by channels: JCS_GRAYSCALE, JCS_RGB, JCS_EXT_RGBA
_MARGIN = 8  # pixels; colour is upsampled from both sides, except at the edge of a window
_OWN_READER_FROM = 2048  # bytes; less is read by libjpeg in the time that it takes to build lookups
_FILES_PER_DECODER = 32  # a new one is slow to examine the CPU, and an old one piles up tables


class Decoder:
    """Decodes a window of each file into its place in the flat uint8 `out`. Empty ones are skipped.

    Args:
        requests: int64 [files, 9]: the start in `out`; the factor to reduce by; the whole reduced
            image's height, width and channels; and the window's top, left, bottom and right.
    """

    def __init__(self, files: Sequence[bytes | memoryview], requests: Array, out: Array) -> None:
        self._files = np.fromiter([np.frombuffer(file, _BYTE) for file in files], object)
        self._sizes = sizes = np.fromiter(map(len, files), np.int64, len(files))
        self._stream = np.empty(sizes.max() + huffman.SLACK, np.uint8)
        self._state, scan = np.zeros(1, _DECODER), huffman.new_scan(self._stream)
        self._arguments = self._state, scan, self._files.ctypes.data, sizes, requests, out

    def __call__(self, start: int, stop: int) -> dict[int, str]:
        """Decode some of the files, but for those that libjpeg has a warning or an error for.

        Returns:
            By index, its first for each of those. Where Pillow does not export libjpeg-turbo, as on
            Windows, that is every file.
        """
        if (library := _library()) is None:
            return {index: "" for index in range(start, stop) if self._sizes[index]}
        complaints = {}
        while (failed := _decode_all(library, *self._arguments, start, stop)) < stop:
            complaints[failed], start = self._state["message"].item().decode(), failed + 1
            self._state["message"] = b""
        return complaints


@functools.cache
def _library() -> Array | None:
    from PIL import _imaging

    loaded = ctypes.CDLL(_imaging.__file__)  # a lookup also searches the libraries that it links
    functions = [getattr(loaded, f"jpeg_{name}", None) for name in _FUNCTIONS]
    interface = _INTERFACES.get(getattr(_imaging, "jpeglib_version", ""))
    if interface is None or None in functions or ctypes.sizeof(ctypes.c_void_p) != 8:
        return None
    addresses = [ctypes.c_void_p.from_buffer(function).value for function in functions if function]
    is_known = getattr(_imaging, "libjpeg_turbo_version", "").split(".")[0] in _KNOWN_RELEASES
    return np.array([(*interface, *addresses, is_known and _read_mcu.address)], _LIBRARY)


@kernel
def _decode_all(
    library: Array,
    decoders: Array,
    scans: Array,
    files: int,
    sizes: Array,
    requests: Array,
    out: Array,
    index: int,
    stop: int,
) -> int:
    """Decode from `index` on until a file fails, and return the index that was reached."""
    jpeg, decoder, info = library[0], decoders[0], np.intp(decoders.ctypes.data)
    decoder.err, decoder.client_data = 0, scans.ctypes.data
    is_retry = False  # with libjpeg's own reader, which has the last word
    while index < stop:
        to, shrink, height, width, channels, top, left, bottom, right = requests[index]
        if not 0 <= to <= len(out) - height * width * channels:
            break
        file, size = data_of(files, index), sizes[index]
        last = pointer(file + size - 2, np.uint8)
        # Without its end marker a file may be cut, and only a whole decode can tell.
        is_ended = size > 2 and last[0] == 0xFF and last[1] == 0xD9
        image = np.intp(out.ctypes.data) + to, shrink, height, width, channels
        window = (top, left, bottom, right) if is_ended else (0, 0, height, width)
        is_own = jpeg.read_mcu != 0 and size >= _OWN_READER_FROM and not is_retry
        is_retry = size > 0 and not _decode(
            jpeg, decoder, info, scans[0], is_own, (file, size), image, window
        )
        if is_retry and not is_own:
            break
        index += not is_retry
        if is_retry or index % _FILES_PER_DECODER == 0:
            _call(jpeg.destroy, info)
            decoder.err = 0
    _call(jpeg.destroy, info)
    return index


@helper
def _decode(
    jpeg: Any, decoder: Any, info: Any, scan: Any, is_own: bool, file: Any, image: Any, window: Any
) -> bool:
    """It takes addresses, since a jump would have an array's references counted down twice."""
    out, shrink, height, width, channels = image
    top, left, bottom, right = window
    if _set_jump(info):
        _call(decoder.format_message, info, info + _MESSAGE)
        return False
    if not decoder.err:
        _call(jpeg.std_error, info + _ERRORS)
        decoder.err = info + _ERRORS
        decoder.error_exit = decoder.output_message = _jump_back()
        _call(jpeg.CreateDecompress, info, jpeg.version, jpeg.struct_size)
    for table in range(_TABLES):
        decoder.tables[table] = 0  # or a file that lacks one would get the last file's
    _call(jpeg.mem_src, info, file[0], file[1])
    _call(jpeg.read_header, info, 1)
    decoder.out_color_space, decoder.scale_denom = _COLOR_SPACES[channels], shrink
    _call(jpeg.start_decompress, info)
    if (decoder.output_height, decoder.output_width, decoder.output_components) != image[2:]:
        return False

    decoder.left = max(left - _MARGIN, 0)
    decoder.width = min(right + _MARGIN, width) - decoder.left
    is_in_one_scan = not _call(jpeg.has_multiple_scans, info)
    if not is_in_one_scan:  # it may be smoothed from blocks further off
        decoder.left, decoder.width = 0, width
    _call(jpeg.crop_scanline, info, info + _WINDOW, info + _WINDOW + 4)
    if is_own and is_in_one_scan and not pointer(info + jpeg.arith_code, np.int32)[0]:
        _replace_reader(jpeg, decoder, info, scan, file[0] + file[1])
    _call(jpeg.skip_scanlines, info, top)
    while decoder.output_scanline < min(bottom, height):
        decoder.line = out + (decoder.output_scanline * width + decoder.left) * channels
        decoder.next_line = decoder.line + width * channels
        _call(jpeg.read_scanlines, info, info + _LINES, min(2, height - decoder.output_scanline))
    _call(jpeg.abort, info)
    return True


@helper
def _replace_reader(jpeg: Any, decoder: Any, info: Any, scan: Any, file_end: int) -> None:
    """Have `huffman` read the codes of a scan that libjpeg has checked and is about to begin."""
    codes = pointer(decoder.src, np.intp)[0]  # its `next_input_byte`
    interval = pointer(info + jpeg.restart_interval, np.int32)[0]
    if not huffman.begin(scan, codes, file_end, interval):
        return
    for index in range(decoder.num_components):
        component = pointer(pointer(info + jpeg.cur_comp_info, np.intp)[index], np.int32)
        # h_samp_factor, v_samp_factor, dc_tbl_no and ac_tbl_no
        across, down, dc, ac = component[2], component[3], component[5], component[6]
        blocks = across * down if decoder.num_components > 1 else 1
        huffman.add_component(scan, index, blocks, decoder.tables[4 + dc], decoder.tables[8 + ac])
    reader = pointer(pointer(info + jpeg.entropy, np.intp)[0], np.intp)
    reader[1] = jpeg.read_mcu  # its `decode_mcu`


@intrinsic  # type: ignore[untyped-decorator]
def _call(context: Any, function: Any, *arguments: Any) -> Any:
    """Call the C function at an address, with integers and addresses, for its `int`."""

    def generate(context: Any, code: Any, signature: Any, values: Any) -> Any:
        given = cgutils.unpack_tuple(code, values[1])
        kind = ir.FunctionType(cgutils.int32_t, [value.type for value in given])
        return code.call(code.inttoptr(values[0], kind.as_pointer()), given)

    return types.intc(types.intp, types.StarArgTuple([types.intp] * len(arguments))), generate


@intrinsic  # type: ignore[untyped-decorator]
def _set_jump(context: Any, info: Any) -> Any:
    """C's `setjmp`. libjpeg has no other way to go on after an error."""

    def generate(context: Any, code: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(cgutils.int32_t, [cgutils.intp_t])
        setjmp = cgutils.get_or_insert_function(code.module, kind, "_setjmp")
        setjmp.attributes.add("returns_twice")
        return code.call(setjmp, [code.add(values[0], cgutils.intp_t(_JUMP))])

    return types.intc(types.intp), generate


@intrinsic  # type: ignore[untyped-decorator]
def _jump_back(context: Any) -> Any:
    """The address of a C function that takes a decoder, and returns from its `_set_jump` again."""

    def generate(context: Any, code: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.intp_t, cgutils.int32_t])
        longjmp = cgutils.get_or_insert_function(code.module, kind, "_longjmp")
        handler = ir.Function(code.module, ir.FunctionType(kind.return_type, kind.args[:1]), "jump")
        handler.linkage = "internal"
        body = ir.IRBuilder(handler.append_basic_block())
        body.call(longjmp, [body.add(handler.args[0], cgutils.intp_t(_JUMP)), cgutils.int32_t(1)])
        body.unreachable()
        return code.ptrtoint(handler, cgutils.intp_t)

    return types.intp(), generate


@callback
def _read_mcu(info: int, blocks: int) -> int:
    decoder = carray(pointer(info, _DECODER), 1)[0]
    scan = carray(pointer(decoder.client_data, huffman.SCAN), 1)[0]
    if not huffman.read_mcu(scan, blocks):
        _call(decoder.error_exit, info)
    return 1
