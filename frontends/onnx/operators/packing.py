"""Small codes as a stream of bits in whole words, least significant first."""

from onnx import TensorProto

from fuseline.errors import ModelError
from fuseline.frontends.onnx.registry import onnx_op
from fuseline.frontends.onnx.tensors import element_type
from fuseline.ir.builder import agree, require
from fuseline.ir.dtypes import I64, U8, U32
from fuseline.ir.formulas import iota
from fuseline.ir.symbolic import Dim, ceildiv
from fuseline.ir.tensor import Tensor, constant


@onnx_op("Pack", since=29)
def pack(
    x: Tensor,
    *,
    axis: int = -1,
    bits: int | None = None,
    radix: int | None = None,
    group_size: int | None = None,
    output_type: int = TensorProto.UINT8,
) -> Tensor:
    if (dtype := element_type(output_type)) not in (U8, U32):
        raise ModelError(f"its words must be uint8 or uint32, not {dtype}")
    _, places, width = _grouping(bits, radix, group_size)
    codes, word = x.move_axis(axis, -1).cast(I64), 8 * dtype.itemsize
    count = ceildiv(codes.shape[-1], len(places))
    groups = (_rows(codes, count, len(places)) * constant(places, I64)).sum(-1)
    return _regrouped(groups, width, ceildiv(count * width, word), word).cast(dtype).move_axis(-1, axis)


@onnx_op("Unpack", since=29)
def unpack(
    x: Tensor,
    count: Tensor,
    *,
    axis: int = -1,
    bits: int | None = None,
    radix: int | None = None,
    group_size: int | None = None,
) -> Tensor:
    base, places, width = _grouping(bits, radix, group_size)
    words, word, length = x.move_axis(axis, -1).cast(I64), 8 * x.dtype.itemsize, count.item()
    group_count, message = ceildiv(length, len(places)), f"{words.shape[-1]} words do not hold {length} codes"
    require(length, message)
    agree(words.shape[-1], ceildiv(group_count * width, word), message)
    digits = _regrouped(words, word, group_count, width)[..., None] / constant(places, I64) % base
    return _joined(digits).narrow(-1, 0, length).cast(U8).move_axis(-1, axis)


def _grouping(bits: int | None, radix: int | None, size: int | None) -> tuple[int, list[int], int]:
    """The base, the value of each place in a group, and the bits that a group takes."""
    if bits is not None and radix is None and size is None and 1 <= bits <= 8:
        return 2**bits, [1], bits
    if bits is None and radix and size and 2 <= radix <= 256 and 0 < size < 63 and radix**size < 2**63:
        return radix, [radix**place for place in range(size)], (radix**size - 1).bit_length()
    raise ModelError("it needs bits from 1 to 8, or else a radix from 2 to 256 and groups that fit in int64")


def _regrouped(fields: Tensor, width: int, count: Dim, new_width: int) -> Tensor:
    """Reads the bits of fields of one width as so many fields of another."""
    stream = _joined((fields[..., None] >> iota([width])) & 1)
    return (_rows(stream, count, new_width) << iota([new_width])).sum(-1)


def _rows(x: Tensor, count: Dim, length: int) -> Tensor:
    """Splits the last axis, which is cut short or filled with zeros as needed."""
    *outer, extent = x.shape
    return x.pad([0] * x.rank, [*[0] * len(outer), count * length - extent]).reshape(*outer, count, length)


def _joined(x: Tensor) -> Tensor:
    *outer, count, length = x.shape
    return x.reshape(*outer, count * length)
