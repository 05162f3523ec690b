"""The operations that run as steps of a program, outside any kernel: branches, loops and late sizes.

A region may use what is defined above it, so that the first passes see weights as the constants they are.
Before fusion, `isolate-regions` makes those values further operands, and arguments of each region.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from xdsl.dialects.builtin import StringAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    var_operand_def,
    var_result_def,
)

from fuseline.ir.attributes import DimAttr, DimsAttr, TensorType
from fuseline.ir.dtypes import BOOL, I64
from fuseline.ir.late import is_late
from fuseline.ir.operation import Op, dtype_of, info_of, shape_of, sources_of
from fuseline.ir.ops import CheckOp
from fuseline.ir.symbolic import Dim, Shape, names


def yielded(block: Block) -> Sequence[SSAValue]:
    assert block.last_op is not None
    return block.last_op.operands


def is_planned(check: CheckOp) -> bool:
    """Whether it is made before anything runs. Any other check is made when its turn comes."""
    return isinstance(check.parent_op(), FuncOp) and not is_late(*check.nonnegative.data)


def bound_in(block: Block) -> frozenset[str]:
    return frozenset().union(*(op.bound for op in block.walk() if isinstance(op, Binder)))


class Binder(Op):
    """An operation that gives late symbols their values."""

    binds = opt_prop_def(DimsAttr)
    """Each stands for a dim of a result, and takes whatever size that has."""

    @property
    def bound(self) -> frozenset[str]:
        return names(*self.binds.data) if self.binds else frozenset()

    def matches(self, declared: Shape, actual: Sequence[Dim]) -> dict[str, Dim]:
        """The values that the symbols in a shape take."""
        return {str(dim): size for dim, size in zip(declared, actual, strict=True) if str(dim) in self.bound}

    @property
    def source(self) -> str:
        return ", ".join(sources_of(self)) or self.name

    def failure(self, message: str) -> str:
        return f"{self.source}: {message}"

    def require_fit(self, declared: Iterable[SSAValue], actual: Iterable[SSAValue], skip: int = 0) -> None:
        """The types must be the same, but for the dims that are bound and the first `skip` declared ones."""
        wanted, given = [(shape_of(x)[skip:], dtype_of(x)) for x in declared], list(map(info_of, actual))
        self.require(len(wanted) == len(given), f"needs {len(wanted)} values, and has {len(given)}")
        for (shape, dtype), info in zip(wanted, given, strict=True):
            dims = zip(shape, info.shape, strict=False)
            fits = len(shape) == len(info.shape) and all(a == b or str(a) in self.bound for a, b in dims)
            self.require(fits and dtype == info.dtype, f"{list(info.shape)} does not fit {list(shape)}")


@irdl_op_definition
class BindOp(Binder):
    """Gives its one symbol the value of a scalar. The run fails unless that is a possible size."""

    name = "fl.bind"
    size = operand_def(TensorType)
    most = opt_prop_def(DimAttr)
    """A size that it never exceeds, which lets the arena make room for it."""

    @property
    def impossible(self) -> str:
        return self.failure("a size that is computed from data is negative, or 2^31 or more")

    def verify_(self) -> None:
        self.require(info_of(self.size) == ((), I64), "needs an int64 scalar")
        self.require(len(self.bound) == 1, "binds one symbol")


@irdl_op_definition
class HostOp(Binder):
    """Calls one of the runtime's named NumPy functions. Its settings are a JSON object."""

    name = "fl.host"
    inputs = var_operand_def(TensorType)
    outputs = var_result_def(TensorType)
    function = prop_def(StringAttr)
    settings = prop_def(StringAttr)


class RegionOp(Binder):
    """Its regions end in `fl.yield`."""

    offsets = opt_prop_def(DimsAttr)
    """Where each result lies, as for a kernel."""

    @property
    def captured(self) -> Sequence[SSAValue]:
        """The last operands, which are the last arguments of each region."""
        raise NotImplementedError

    @property
    def blocks(self) -> list[Block]:
        return [region.block for region in self.regions]

    def captures(self, block: Block) -> Sequence[SSAValue]:
        return block.args[len(block.args) - len(self.captured) :]


@irdl_op_definition
class IfOp(RegionOp):
    """Runs its first region if the condition holds, and otherwise its second."""

    name = "fl.if"
    condition = operand_def(TensorType)
    inputs = var_operand_def(TensorType)
    outputs = var_result_def(TensorType)
    then = region_def("single_block")
    otherwise = region_def("single_block")

    @property
    def captured(self) -> Sequence[SSAValue]:
        return self.inputs

    def verify_(self) -> None:
        self.require(info_of(self.condition) == ((), BOOL), "needs a bool scalar")
        for block in self.blocks:
            self.require_fit(block.args, self.inputs)
            self.require_fit(self.results, yielded(block))


@irdl_op_definition
class LoopOp(RegionOp):
    """Runs its body for each value of `counter` below `limit`, and leaves it at the number of runs.

    The first operands are `carried`: the body takes them, and yields their next values. Whatever else it
    yields is stacked along a new first axis, and must have the same shape each time.
    """

    name = "fl.loop"
    inputs = var_operand_def(TensorType)
    outputs = var_result_def(TensorType)
    body = region_def("single_block")

    counter = prop_def(DimAttr)
    limit = prop_def(DimAttr)
    carried = prop_def(DimAttr)
    condition = opt_prop_def(DimAttr)
    """The position of a carried bool. The loop ends as soon as that is false."""
    spares = opt_prop_def(DimsAttr)
    """Where each carried value lies in the runs that must not write over the result."""

    @property
    def bound(self) -> frozenset[str]:
        return super().bound | names(self.counter.data)

    @property
    def block(self) -> Block:
        return self.body.block

    @property
    def width(self) -> int:
        """How many values are carried."""
        return int(self.carried.data)

    @property
    def captured(self) -> Sequence[SSAValue]:
        return self.inputs[self.width :]

    @property
    def ragged(self) -> str:
        return self.failure("a scan output changes its shape from one iteration to the next")

    def verify_(self) -> None:
        width, given = self.width, yielded(self.block)
        self.require_fit(self.block.args, self.inputs)
        self.require(self.block.arg_types[:width] == self.result_types[:width], "gives its carried types")
        self.require_fit(self.results[:width], given[:width])
        self.require_fit(self.results[width:], given[width:], skip=1)
        runs = self.counter.data if self.condition else self.limit.data
        self.require(all(shape_of(y)[0] == runs for y in self.results[width:]), f"stacks {runs} values")
        if self.condition:
            flags = self.results[:width][int(self.condition.data) :][:1]
            self.require([*map(info_of, flags)] == [((), BOOL)], "its condition is a carried bool scalar")


def ceilings(function: Operation) -> dict[str, Dim]:
    """The most that late symbols can be, where that is known."""
    return {
        name: op.most.data
        for op in function.walk()
        if isinstance(op, BindOp) and op.most
        for name in op.bound
    }
