"""The two functions of the ABI: `plan`, and `run`, which launches the kernels in turn."""

from collections.abc import Hashable, Sequence
from functools import singledispatchmethod

from llvmlite import ir as llvm
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import ReturnOp
from xdsl.ir import Operation, SSAValue

from fuseline.backends.cpu import kernel
from fuseline.backends.cpu.kernel import Closure
from fuseline.backends.cpu.target import Target
from fuseline.backends.indices import Indices
from fuseline.backends.weights import WeightTable
from fuseline.errors import ModelError
from fuseline.ir import ops, stages
from fuseline.ir.attributes import DimAttr
from fuseline.ir.dialect import functions
from fuseline.ir.dtypes import I32, I64, U8
from fuseline.ir.evaluate import out_of_range
from fuseline.ir.kernels import ARENA, ELSEWHERE, THREADS, EmptyOp, InsertOp, KernelOp
from fuseline.ir.operation import dtype_of, shape_of
from fuseline.ir.signature import Signature
from fuseline.ir.symbolic import LARGEST_SYMBOL, Dim, Expr, total
from fuseline.runtime import abi
from fuseline.runtime.abi import Axis, Context, Failure, Program, Size, TensorSpec
from fuseline.runtime.codegen import POINTER, Function, Value

MOST_WORK = 2.0**56
"""Beyond this, sizes and offsets could overflow, and no run would end."""


class ProgramBuilder:
    def __init__(self, module: ModuleOp) -> None:
        self.function, self.target = functions(module)[0], Target.of(module)
        if not isinstance(arena := self.function.attributes.get(ARENA), DimAttr):
            raise ModelError("Code can be generated only after the default passes, which end in plan-arena.")
        self.module, self.weights = llvm.Module(), WeightTable()
        self.failures: dict[Failure, int] = {}
        self.dims: dict[str, list[Axis]] = {}
        for position, argument in enumerate(self.function.args):
            for axis, dim in enumerate(shape_of(argument)):
                if isinstance(dim, Expr):
                    self.dims.setdefault(str(dim), []).append(Axis(position, axis))
        self._define_plan(arena.data)
        _Run(self)

    @property
    def results(self) -> Sequence[SSAValue]:
        end = self.function.body.block.last_op
        assert end is not None
        return end.operands

    def program(self) -> Program:
        signature = Signature.of(self.function)

        def specs(names: Sequence[str], values: Sequence[SSAValue]) -> tuple[TensorSpec, ...]:
            def shown(dim: Dim) -> int | str | None:
                return dim if isinstance(dim, int) else signature.dims.get(str(dim))

            pairs = zip(names, values, strict=True)
            return tuple(TensorSpec(name, dtype_of(x), tuple(map(shown, shape_of(x)))) for name, x in pairs)

        return Program(
            code=self.target.machine.object_code(str(self.module)),
            weights=self.weights.assemble(),
            inputs=specs(signature.inputs, self.function.args),
            outputs=specs(signature.outputs, self.results),
            dims=tuple(map(tuple, self.dims.values())),
            failures=tuple(self.failures),
        )

    def fail_if(self, condition: Value, failure: Failure) -> None:
        with condition.code.when(condition):
            condition.code.finish(self.failures.setdefault(failure, len(self.failures) + 1))

    def load_symbols(self, dims: Value, threads: Value) -> Indices:
        indices = Indices(code := dims.code)
        indices.values = {name: code.load(dims.at(word, I64), I64) for word, name in enumerate(self.dims)}
        indices.values[str(THREADS)] = threads
        return indices

    def _define_plan(self, arena: Dim) -> None:
        code = Function(self.module, abi.PLAN, I32, POINTER, I64, POINTER, export=True)
        dims, threads, sizes = code.arguments
        indices = self.load_symbols(dims, threads)
        for name in self.dims:
            too_long = Failure(f"An open dim can be at most {LARGEST_SYMBOL}", assumption=True)
            self.fail_if(indices.values[name] > LARGEST_SYMBOL, too_long)
        steps = list(self.function.body.block.ops)
        checks = {op.nonnegative.data: op for op in reversed(steps) if isinstance(op, ops.CheckOp)}
        for conditions, check in reversed(checks.items()):
            if (holds := indices.holds(conditions)) is not None:
                self.fail_if(~holds, Failure(check.message.data, assumption=True))
        work = total(stages.work(stage) for op in steps if isinstance(op, KernelOp) for stage in op.stages)
        with code.when(indices.magnitude(work) > MOST_WORK):
            code.finish(abi.OUT_OF_MEMORY)
        code.store(sizes.at(Size.WORKSPACE, I64), indices[arena])
        code.store(sizes.at(Size.WORK, I64), indices[work])
        for word, dim in enumerate(
            (dim for result in self.results for dim in shape_of(result)), Size.OUTPUT_DIMS
        ):
            code.store(sizes.at(word, I64), indices[dim])
        code.finish(abi.OK)


class _Run:
    def __init__(self, builder: ProgramBuilder) -> None:
        self.builder = builder
        self.code = code = Function(builder.module, abi.RUN, I32, *[POINTER] * 5, export=True)
        self.context, self.weights, dims, inputs, outputs = code.arguments
        self.indices = builder.load_symbols(dims, code.load(self.context.at(Context.THREADS, I64), I64))
        self.arena = self._field(Context.WORKSPACE)
        self.tasks: dict[Hashable, str] = {}
        self.pointers: dict[SSAValue, Value] = {}
        for table, values in (inputs, builder.function.args), (outputs, builder.results):
            for word, value in enumerate(values):
                self.pointers[_first_version(value)] = code.load(table.at(word, POINTER), POINTER)
        kernels = [op for op in builder.function.walk() if isinstance(op, KernelOp)]
        words = max(
            (len(kernel.symbols(op)) + len(op.operands) + len(op.results) for op in kernels), default=0
        )
        self.closure = code.stack(Closure.ARGUMENTS + words, I64, 64)
        code.store(self.closure.at(Closure.FAILED, I64), 0)
        for op in builder.function.body.block.ops:
            self._step(op)
        code.finish(abi.OK)

    def _field(self, field: Context) -> Value:
        return self.code.load(self.context.at(field, POINTER), POINTER)

    def _place(self, op: KernelOp | EmptyOp) -> None:
        assert op.offsets is not None
        for result, offset in zip(op.results, op.offsets.data, strict=True):
            if offset == ELSEWHERE:
                self.pointers[result] = self.pointers[_first_version(result)]
            else:
                self.pointers[result] = self.indices.address(self.arena, offset, U8)

    def _pointer(self, value: SSAValue) -> Value:
        if isinstance(constant := value.owner, ops.ConstantOp):
            return self.weights.at(self.builder.weights.offset(constant.value.data))
        return self.pointers[value]

    @singledispatchmethod
    def _step(self, op: Operation) -> None:
        assert isinstance(op, ops.ConstantOp | ops.CheckOp | ReturnOp), op.name

    @_step.register
    def _empty(self, op: EmptyOp) -> None:
        self._place(op)

    @_step.register
    def _kernel(self, op: KernelOp) -> None:
        code, indices, builder = self.code, self.indices, self.builder
        self._place(op)
        if op.tile_count == 0:
            return
        if (key := kernel.fingerprint(op)) not in self.tasks:
            self.tasks[key] = f"kernel.{len(self.tasks)}"
            kernel.define_task(builder.module, self.tasks[key], op, builder.target.isa)
        if op.scratch:
            code.store(
                self.closure.at(Closure.SCRATCH, I64), indices.address(self.arena, op.scratch.data[0], U8)
            )
        arguments = [
            *(indices.values[name] for name in kernel.symbols(op)),
            *map(self._pointer, (*op.inputs, *op.results)),
        ]
        for word, argument in enumerate(arguments, Closure.ARGUMENTS):
            code.store(self.closure.at(word, I64), argument)
        task = code.address(self.tasks[key])
        if op.tile_count == 1:
            code.call(task, None, self.closure, 0, 0)
        else:
            code.call(
                self._field(Context.PARALLEL_FOR),
                None,
                self.context,
                task,
                self.closure,
                indices[op.tile_count],
            )
        for position, culprit in enumerate(kernel.fallible(op), 1):
            failed = code.load(self.closure.at(Closure.FAILED, I64), I64)
            builder.fail_if(failed.equals(position), Failure(out_of_range(culprit)))


def _first_version(value: SSAValue) -> SSAValue:
    """The value whose buffer this is, before any inserts."""
    while isinstance(op := value.owner, KernelOp):
        stage = op.yielded[op.results.index(value)].owner  # type: ignore[arg-type]
        if not isinstance(stage, InsertOp):
            break
        value = op.inputs[op.block.args.index(stage.target)]  # type: ignore[arg-type]
    return value
