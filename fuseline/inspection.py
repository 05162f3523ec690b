"""What the passes made of a model, for whatever reports on it."""

from collections.abc import Iterator, Mapping

from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from fuseline.frontends.onnx.importer import import_model
from fuseline.frontends.onnx.interface import Shapes
from fuseline.frontends.onnx.loading import Loadable
from fuseline.ir import stages
from fuseline.ir.buffers import all_sizes
from fuseline.ir.dialect import functions
from fuseline.ir.dtypes import Array
from fuseline.ir.kernels import ELSEWHERE, THREADS, EmptyOp, KernelOp, Stage
from fuseline.ir.operation import bytes_of, shape_of, sources_of
from fuseline.ir.ops import ConstantOp
from fuseline.ir.signature import Signature
from fuseline.ir.symbolic import Dim, minimum, substitute
from fuseline.pipeline import target_for, transform


def planned(source: Loadable, shapes: Shapes | None = None, arch: str | None = None) -> FuncOp:
    """The model's function after the default passes."""
    module = import_model(source, shapes)
    transform(module, target_for(arch))
    return functions(module)[0]


def kernels(function: FuncOp) -> list[KernelOp]:
    return [op for op in function.walk() if isinstance(op, KernelOp)]


def nodes_in(stage: Stage) -> tuple[str, ...]:
    """The model's nodes that a stage computes, or computes a part of."""
    return sources_of(*(op for op in stages.body(stage) if not isinstance(op, ConstantOp)))


def peak_live_bytes(function: FuncOp, feeds: Mapping[str, Array], threads: int) -> int:
    """The most that the buffers alive at one step take together, in a function without branches or loops."""
    sizes = {str(THREADS): threads}
    for name, argument in zip(Signature.of(function).inputs, function.args, strict=True):
        dims = zip(shape_of(argument), feeds[name].shape, strict=True)
        sizes |= {str(dim): size for dim, size in dims if not isinstance(dim, int)}
    return max(_live_bytes(function, all_sizes(function, sizes)), default=0)


def _live_bytes(function: FuncOp, sizes: Mapping[str, int]) -> Iterator[int]:
    def number(dim: Dim) -> int:
        return int(substitute(dim, sizes))

    steps = [op for op in function.body.block.ops if isinstance(op, KernelOp | EmptyOp)]
    last_user = {operand: op for op in steps for operand in op.operands}
    alive: dict[SSAValue, Dim] = {}
    for op in steps:
        assert op.offsets is not None
        placed = zip(op.results, op.offsets.data, strict=True)
        alive |= {result: offset for result, offset in placed if offset != ELSEWHERE}
        # A result that overwrites an operand in place is one buffer with it.
        buffers = {(number(offset), number(bytes_of(value))) for value, offset in alive.items()}
        scratch: Dim = 0
        if isinstance(op, KernelOp) and op.scratch:
            scratch = op.scratch.data[1] * minimum(THREADS, op.tile_count)
        yield sum(size for _, size in buffers) + number(scratch)
        alive = {value: offset for value, offset in alive.items() if last_user.get(value, op) is not op}
