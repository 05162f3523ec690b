"""The dialect's tensor type and the attributes of its operations, with their syntax."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from xdsl.ir import Data, TypeAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from fuseline.ir import dtypes, symbolic
from fuseline.ir.dtypes import Array, DType
from fuseline.ir.symbolic import Dim, Shape

INLINE_ELEMENTS = 64
"""Constants up to this size are printed in full, and compared by value."""

_FUNCTIONS: dict[str, Callable[..., Dim]] = {
    "floordiv": symbolic.floordiv,
    "mod": lambda numerator, divisor: numerator % divisor,
    "min": symbolic.minimum,
    "max": symbolic.maximum,
}


def parse_dim(parser: AttrParser) -> Dim:
    def factor() -> Dim:
        if (number := parser.parse_optional_integer(allow_boolean=False, allow_negative=False)) is not None:
            return number
        name = parser.parse_identifier(context_msg=" or a number")
        if name in _FUNCTIONS:
            return _FUNCTIONS[name](*parser.parse_comma_separated_list(parser.Delimiter.PAREN, expression))
        return symbolic.symbol(name)

    def term() -> Dim:
        return factor() * (term() if parser.parse_optional_punctuation("*") else 1)

    def expression() -> Dim:
        summands = [-term() if parser.parse_optional_punctuation("-") else term()]
        while sign := parser.parse_optional_punctuation("+") or parser.parse_optional_punctuation("-"):
            summands.append(term() if sign == "+" else -term())
        return symbolic.total(summands)

    return expression()


def parse_dims(parser: AttrParser) -> Shape:
    return tuple(parser.parse_comma_separated_list(parser.Delimiter.SQUARE, lambda: parse_dim(parser)))


def _parse_dtype(parser: AttrParser) -> DType:
    name = parser.parse_identifier()
    try:
        return dtypes.named(name)
    except TypeError:
        parser.raise_error(f"{name} is not an element type")


class TensorInfo(NamedTuple):
    shape: Shape
    dtype: DType


@irdl_attr_definition
class TensorType(Data[TensorInfo], TypeAttribute):
    """`!fl.tensor<[batch, 8], f32>`"""

    name = "fl.tensor"

    @staticmethod
    def of(shape: Sequence[Dim], dtype: DType) -> TensorType:
        return TensorType(TensorInfo(tuple(shape), dtype))

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> TensorInfo:
        with parser.in_angle_brackets():
            shape = parse_dims(parser)
            parser.parse_punctuation(",")
            return TensorInfo(shape, _parse_dtype(parser))

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{list(self.data.shape)}, {dtypes.name_of(self.data.dtype)}>")


@irdl_attr_definition
class DimsAttr(Data[Shape]):
    """`[2*d0, batch]`"""

    name = "fl.dims"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Shape:
        with parser.in_angle_brackets():
            return parse_dims(parser)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{list(self.data)}>")


@irdl_attr_definition
class DimAttr(Data[Dim]):
    name = "fl.dim"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Dim:
        with parser.in_angle_brackets():
            return parse_dim(parser)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.data}>")


class Weight:
    """The elements of a constant. A large one is known by identity, so that nothing hashes or copies it."""

    def __init__(self, array: Array) -> None:
        self.array = array
        self._contents = (array.dtype, array.shape, array.tobytes()) if self.is_inline else None

    @property
    def is_inline(self) -> bool:
        return self.array.size <= INLINE_ELEMENTS

    @cached_property
    def key(self) -> str:
        """Stands for the elements in printed IR."""
        return hashlib.blake2b(self.array.tobytes(), digest_size=6).hexdigest()

    def __eq__(self, other: object) -> bool:
        return self is other or (
            self.is_inline and isinstance(other, Weight) and self._contents == other._contents
        )

    def __hash__(self) -> int:
        return hash(self._contents) if self.is_inline else id(self)


class ElidedWeight(Weight):
    """A large constant that was read back from printed IR, which has its key but not its elements."""

    def __init__(self, key: str, info: TensorInfo) -> None:
        super().__init__(np.broadcast_to(np.ones((), info.dtype), [int(dim) for dim in info.shape]))
        self.key = key


def print_weight(printer: Printer, weight: Weight) -> None:
    if not weight.is_inline or isinstance(weight, ElidedWeight):
        printer.print_string_literal(weight.key)
        return
    numbers = weight.array.view(dtypes.storage(weight.array.dtype)).ravel()
    if numbers.dtype.kind == "f":  # MLIR's floats have a point before any exponent.
        texts = [str(x) if "." in str(x) else str(x).replace("e", ".0e") for x in numbers]
    else:
        texts = [str(int(x)) for x in numbers]
    printer.print_string(f"[{', '.join(texts)}]")


def parse_weight(parser: AttrParser) -> Callable[[TensorInfo], Weight]:
    """The elements come before their type, so this gives a function of the type."""

    def number() -> Any:
        sign = -1 if parser.parse_optional_punctuation("-") else 1
        word = parser.parse_optional_keyword_in(("inf", "nan"))
        return sign * (float(word) if word else parser.parse_number())

    def typed(info: TensorInfo) -> Weight:
        if len(numbers) != symbolic.product(info.shape):
            parser.raise_error(f"{len(numbers)} elements do not fill {list(info.shape)}")
        array = np.array(numbers, dtypes.storage(info.dtype)).view(info.dtype)
        return Weight(array.reshape([int(dim) for dim in info.shape]))

    if (key := parser.parse_optional_str_literal()) is not None:
        return lambda info: ElidedWeight(key, info)
    numbers = parser.parse_comma_separated_list(parser.Delimiter.SQUARE, number)
    return typed


@irdl_attr_definition
class WeightAttr(Data[Weight]):
    name = "fl.weight"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Weight:
        with parser.in_angle_brackets():
            typed = parse_weight(parser)
            parser.parse_punctuation(":")
            return typed(TensorType.parse_parameter(parser))

    def print_parameter(self, printer: Printer) -> None:
        with printer.in_angle_brackets():
            print_weight(printer, self.data)
            printer.print_string(" : ")
            TensorType.of(self.data.array.shape, self.data.array.dtype).print_parameter(printer)
