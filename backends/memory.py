"""Reading and writing tensors at symbolic offsets. No lane whose guard fails ever touches memory."""

from dataclasses import dataclass

from llvmlite import ir as llvm

from fuseline.backends.indices import Indices
from fuseline.ir.dtypes import BOOL, I32, U8, DType
from fuseline.ir.symbolic import Dim, Shape, nonnegative, stride, substitute
from fuseline.runtime.codegen import POINTER, Function, Value, llvm_type, mangled

ZERO_BYTES = 1 << 14


def zeros(code: Function) -> Value:
    """`ZERO_BYTES` of constant zeros, which stand in for padding."""
    if "zeros" not in code.module.globals:
        array = llvm.GlobalVariable(code.module, llvm.ArrayType(llvm_type(U8), ZERO_BYTES), "zeros")
        array.linkage, array.global_constant, array.align = "internal", True, 64
        array.initializer = llvm.Constant(array.value_type, None)
    return code.address("zeros")


@dataclass(frozen=True)
class Buffer:
    pointer: Value
    dtype: DType
    size: Dim


@dataclass(frozen=True)
class Memory:
    indices: Indices
    cheap_masks: bool
    """Whether a masked load costs no more than a plain one."""

    def _locate(self, buffer: Buffer, offset: Dim) -> tuple[Value, int]:
        """One address and the count of elements from there, or else an address for each lane."""
        vectors, dtype = self.indices.vectors_in(offset), _in_memory(buffer.dtype)
        if len(vectors) == 1 and vectors[0].startswith("lane.") and stride(offset, vectors[0]) == 1:
            first = substitute(offset, {vectors[0]: 0})
            return self.indices.address(buffer.pointer, first, dtype), self.indices.values[vectors[0]].lanes
        addresses = self.indices.address(buffer.pointer, offset, dtype)
        return addresses, addresses.lanes

    def load(self, buffer: Buffer, offset: Dim, guards: Shape) -> Value:
        """What a lane gets where a guard fails is arbitrary."""
        code, dtype = self.indices.code, _in_memory(buffer.dtype)
        pointer, lanes = self._locate(buffer, offset)
        harmless = nonnegative(offset) and nonnegative(buffer.size - 1 - offset)
        mask = None if harmless and not self.cheap_masks else self.indices.holds(guards)
        if lanes == 1 and mask is not None:
            mask = None if harmless else mask.any()
        if mask is not None and mask.lanes == pointer.lanes == 1 and (lanes == 1 or not self.cheap_masks):
            pointer, mask = mask.select(pointer, zeros(code)), None
        if mask is None and pointer.lanes == 1:
            text = f"load {llvm_type(dtype, lanes)}, {pointer}, align {dtype.itemsize}"
            return code.read(text, [pointer], dtype, lanes).to(buffer.dtype)
        name = f"llvm.masked.{'load' if pointer.lanes == 1 else 'gather'}"
        arguments = [*_masked(pointer, dtype, mask, lanes), code.constant(0, dtype).splat(lanes)]
        callee = code.declare(_overload(name, dtype, lanes, pointer), dtype, arguments, lanes)
        text = f"call {llvm_type(dtype, lanes)} {callee.name}({', '.join(map(str, arguments))})"
        return code.read(text, arguments, dtype, lanes).to(buffer.dtype)

    def store(self, buffer: Buffer, offset: Dim, guards: Shape, value: Value) -> None:
        code, dtype = self.indices.code, _in_memory(buffer.dtype)
        pointer, lanes = self._locate(buffer, offset)
        value, mask = value.to(dtype).splat(lanes), self.indices.holds(guards)
        if pointer.lanes == 1 and mask is None:
            code.store(pointer, value)
        elif lanes == 1 and mask is not None:
            with code.when(mask.any()):
                code.store(pointer, value)
        else:
            name = f"llvm.masked.{'store' if pointer.lanes == 1 else 'scatter'}"
            code.call(
                _overload(name, dtype, lanes, pointer), None, value, *_masked(pointer, dtype, mask, lanes)
            )


def _in_memory(dtype: DType) -> DType:
    return U8 if dtype == BOOL else dtype


def _overload(name: str, dtype: DType, lanes: int, pointer: Value) -> str:
    return f"{name}.{mangled(dtype, lanes)}.{mangled(POINTER, pointer.lanes)}"


def _masked(pointer: Value, dtype: DType, mask: Value | None, lanes: int) -> list[Value]:
    code = pointer.code
    return [pointer, code.constant(dtype.itemsize, I32), (mask or code.constant(True, BOOL)).splat(lanes)]
