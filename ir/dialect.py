"""The `fl` dialect, as xDSL registers it."""

from xdsl.context import Context
from xdsl.dialects.builtin import Builtin, ModuleOp
from xdsl.dialects.func import Func, FuncOp
from xdsl.ir import Dialect

from fuseline.ir import attributes, control, kernels, ops

FL = Dialect(
    "fl",
    [
        ops.ConstantOp,
        ops.IotaOp,
        ops.ViewOp,
        ops.PadOp,
        ops.ConcatOp,
        ops.MapOp,
        ops.GatherOp,
        ops.ScatterOp,
        ops.ReduceOp,
        ops.ScanOp,
        ops.SortOp,
        ops.ContractOp,
        ops.ConvOp,
        ops.GemmOp,
        ops.WinogradOp,
        ops.CheckOp,
        control.BindOp,
        control.HostOp,
        control.IfOp,
        control.LoopOp,
        kernels.StoreOp,
        kernels.InsertOp,
        kernels.EmptyOp,
        kernels.KernelOp,
        kernels.YieldOp,
    ],
    [attributes.TensorType, attributes.DimAttr, attributes.DimsAttr, attributes.WeightAttr],
)


def new_context() -> Context:
    context = Context()
    for dialect in Builtin, Func, FL:
        context.load_dialect(dialect)
    return context


def functions(module: ModuleOp) -> list[FuncOp]:
    return [op for op in module.ops if isinstance(op, FuncOp)]
