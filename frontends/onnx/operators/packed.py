"""DequantizePacked: the block formats of GGUF. Each decoder takes bytes as `[block, byte]`."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from fuseline.errors import ModelError, UnsupportedError
from fuseline.frontends.onnx.registry import onnx_op
from fuseline.frontends.onnx.tensors import element_type
from fuseline.ir import dtypes
from fuseline.ir.dtypes import F16, F32, I8, I32, U8, DType
from fuseline.ir.formulas import concat, iota, select, take
from fuseline.ir.narrow import convert, widen
from fuseline.ir.symbolic import product
from fuseline.ir.tensor import Tensor, constant

_NONLINEAR = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_TWICE_FLOAT4 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)


def _rows(x: Tensor) -> Tensor:
    return x.reshape(x.shape[0], product(x.shape[1:]))


def _number(blocks: Tensor, offset: int, dtype: DType = F16) -> Tensor:
    """A little-endian float in each block, as `[block, 1]`."""
    unsigned = dtypes.named(f"u{8 * dtype.itemsize}")
    parts = [blocks[:, offset + i, None].cast(unsigned) << 8 * i for i in range(dtype.itemsize)]
    return widen(sum(parts[1:], parts[0]).bitcast(dtype))


def _fields(packed: Tensor, bits: int, run: int) -> Tensor:
    """From each run of bytes in turn: the lowest bits of all its bytes, then the next bits, and so on."""
    runs = packed.reshape(packed.shape[0], packed.shape[1] // run, 1, run).cast(I32)
    return _rows((runs >> (iota([8 // bits, 1]) * bits).cast(I32)) & ((1 << bits) - 1))


def _scaled(codes: Tensor, scales: Tensor, offsets: Tensor | None = None) -> Tensor:
    """Each scale and offset serves an equal share of a block's codes."""
    shares = codes.reshape(*scales.shape, codes.shape[1] // scales.shape[1]).cast(F32) * scales[..., None]
    return _rows(shares if offsets is None else shares + offsets[..., None])


def _looked_up(table: Sequence[int], codes: Tensor) -> Tensor:
    return take(constant(table, F32), codes)


def _five_bits(b: Tensor) -> Tensor:
    return _fields(b[:, 4:], 4, 16) | _fields(b[:, :4], 1, 1) << 4


def _q2_k(b: Tensor) -> Tensor:
    scales, minima = (b[:, :16] & 15).cast(F32), (b[:, :16] >> 4).cast(F32)
    return _scaled(_fields(b[:, 16:80], 2, 32), _number(b, 80) * scales, -(_number(b, 82) * minima))


def _q3_k(b: Tensor) -> Tensor:
    codes = _fields(b[:, 32:96], 2, 32) | _fields(b[:, :32], 1, 32) << 2
    scales = _fields(b[:, 96:104], 4, 8) | _fields(b[:, 104:108], 2, 4) << 4
    return _scaled(codes - 4, _number(b, 108) * (scales - 32).cast(F32))


def _with_six_bit_ranges(b: Tensor, codes: Tensor) -> Tensor:
    def unpacked(whole: Tensor, nibbles: Tensor) -> Tensor:
        """The last four values borrow the two spare bits of the first four."""
        return concat([whole & 63, nibbles | (whole >> 6) << 4], 1).cast(F32)

    scales, minima = unpacked(b[:, 4:8], b[:, 12:16] & 15), unpacked(b[:, 8:12], b[:, 12:16] >> 4)
    return _scaled(codes, _number(b, 0) * scales, -(_number(b, 2) * minima))


def _q5_k(b: Tensor) -> Tensor:
    return _with_six_bit_ranges(b, _fields(b[:, 48:], 4, 32) | _fields(b[:, 16:48], 1, 32) << 4)


def _q6_k(b: Tensor) -> Tensor:
    codes = _fields(b[:, :128], 4, 64) | _fields(b[:, 128:192], 2, 32) << 4
    return _scaled(codes - 32, _number(b, 208) * b[:, 192:208].bitcast(I8).cast(F32))


def _iq4_xs(b: Tensor) -> Tensor:
    scales = _fields(b[:, 4:8], 4, 1) | _fields(b[:, 2:4], 2, 1) << 4
    return _scaled(_looked_up(_NONLINEAR, _fields(b[:, 8:], 4, 16)), _number(b, 0) * (scales - 32).cast(F32))


def _tq1_0(b: Tensor) -> Tensor:
    def digits(packed: Tensor, count: int) -> Tensor:
        """A byte is a fraction in base three, and multiplying brings each digit to the front."""
        return _rows((packed[:, None] * constant([[3**i] for i in range(count)], U8)).cast(I32) * 3 >> 8)

    codes = concat([digits(b[:, :32], 5), digits(b[:, 32:48], 5), digits(b[:, 48:52], 4)], 1)
    return _scaled(codes - 1, _number(b, 52))


def _mxfp4(b: Tensor) -> Tensor:
    exponent = b[:, :1].cast(I32)
    half_scale = select(exponent < 2, constant(1 << 21, I32) << exponent, (exponent - 1) << 23).bitcast(F32)
    return _scaled(_looked_up(_TWICE_FLOAT4, _fields(b[:, 1:], 4, 16)), half_scale)


def _nvfp4(b: Tensor) -> Tensor:
    """The scales are float8 without a sign, in which NaN has become zero or 480."""
    magnitude = widen((b[:, :4] & 127).bitcast(dtypes.named("float8_e4m3fn")))
    scales = select(b[:, :4].equals(127), 0, select(b[:, :4].equals(255), 480, magnitude))
    return _scaled(_looked_up(_TWICE_FLOAT4, _fields(b[:, 4:], 4, 8)), scales * 0.5)


class _Format(NamedTuple):
    elements: int
    size: int
    decode: Callable[[Tensor], Tensor]


FORMATS = {
    "q1_0": _Format(128, 18, lambda b: _scaled(_fields(b[:, 2:], 1, 1) * 2 - 1, _number(b, 0))),
    "q2_0": _Format(64, 18, lambda b: _scaled(_fields(b[:, 2:], 2, 1) - 1, _number(b, 0))),
    "q4_0": _Format(32, 18, lambda b: _scaled(_fields(b[:, 2:], 4, 16) - 8, _number(b, 0))),
    "q4_1": _Format(32, 20, lambda b: _scaled(_fields(b[:, 4:], 4, 16), _number(b, 0), _number(b, 2))),
    "q5_0": _Format(32, 22, lambda b: _scaled(_five_bits(b[:, 2:]) - 16, _number(b, 0))),
    "q5_1": _Format(32, 24, lambda b: _scaled(_five_bits(b[:, 4:]), _number(b, 0), _number(b, 2))),
    "q8_0": _Format(32, 34, lambda b: _scaled(b[:, 2:].bitcast(I8), _number(b, 0))),
    "q8_1": _Format(32, 36, lambda b: _scaled(b[:, 4:].bitcast(I8), _number(b, 0))),
    "q2_k": _Format(256, 84, _q2_k),
    "q3_k": _Format(256, 110, _q3_k),
    "q4_k": _Format(256, 144, lambda b: _with_six_bit_ranges(b, _fields(b[:, 16:], 4, 32))),
    "q5_k": _Format(256, 176, _q5_k),
    "q6_k": _Format(256, 210, _q6_k),
    "q8_k": _Format(256, 292, lambda b: _scaled(b[:, 4:260].bitcast(I8), _number(b, 0, F32))),
    "iq4_nl": _Format(32, 18, lambda b: _looked_up(_NONLINEAR, _fields(b[:, 2:], 4, 16)) * _number(b, 0)),
    "iq4_xs": _Format(256, 136, _iq4_xs),
    "tq1_0": _Format(256, 54, _tq1_0),
    "tq2_0": _Format(256, 66, lambda b: _scaled(_fields(b[:, :64], 2, 32) - 1, _number(b, 64))),
    "mxfp4": _Format(32, 17, _mxfp4),
    "nvfp4": _Format(64, 36, _nvfp4),
}


@onnx_op("DequantizePacked", since=29)
def dequantize_packed(x: Tensor, *, format: str, shape: Sequence[int], output_dtype: int = 1) -> Tensor:
    family, _, name = format.partition(":")
    if family != "gguf" or name not in FORMATS:
        raise UnsupportedError(f"the format {format!r} is not supported")
    elements, size, decode = FORMATS[name]
    if not shape or min(shape) < 0 or shape[-1] % elements:
        raise ModelError(f"the rows of {list(shape)} are not whole blocks of {elements}")
    result = decode(x.reshape(product(shape) // elements, size))
    return convert(result.reshape(*shape), element_type(output_dtype))
