"""Branches, loops, late sizes and host steps, as functions over `Tensor`."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, TypeAlias

from xdsl.ir import Block, Region

from fuseline.errors import ModelError
from fuseline.ir.attributes import TensorType
from fuseline.ir.builder import agree, building_into, emit
from fuseline.ir.control import BindOp, HostOp, IfOp, LoopOp, bound_in
from fuseline.ir.dtypes import I64, DType
from fuseline.ir.kernels import YieldOp
from fuseline.ir.late import late_symbol
from fuseline.ir.symbolic import LARGEST_SYMBOL, Dim, Shape, names
from fuseline.ir.tensor import Tensor

Body: TypeAlias = Callable[[Dim, list[Tensor]], Sequence[Tensor]]
"""Takes the counter and the carried values. Gives their next values, and then those to stack."""


class Irregular(ModelError):
    """Values that one result must stand for differ in rank or in type."""


def size_from(x: Tensor) -> Dim:
    """The one element of a tensor as a dim, which is late unless the element is known."""
    if (scalar := x.reshape().cast(I64)).known is not None:
        known: Dim = scalar.item()
        return known
    emit(BindOp.make([scalar.value], [], binds=[size := late_symbol("size")]))
    return size


def fitted(x: Tensor, shape: Sequence[Dim], what: str) -> Tensor:
    """The same tensor under these dims, which its own are required to equal."""
    message = f"{what} must have shape {list(shape)}, not {list(x.shape)}"
    agree(x.rank, len(shape), message)
    for own, wanted in zip(x.shape, shape, strict=True):
        agree(own, wanted, message)
    return x.view(shape, lambda *index: index)


def host(
    function: str,
    inputs: Sequence[Tensor],
    results: Sequence[tuple[Sequence[Dim], DType]],
    binds: Sequence[Dim] = (),
    **settings: Any,
) -> list[Tensor]:
    """Calls a function of `runtime/functions.py`. `binds` are the new symbols in the results' shapes."""
    types, text = [TensorType.of(*result) for result in results], json.dumps(settings)
    step = HostOp.make(
        [x.value for x in inputs], types, function=function, settings=text, binds=[*binds] or None
    )
    return list(map(Tensor, emit(step).results))


def branch(
    condition: Tensor, then: Callable[[], Sequence[Tensor]], otherwise: Callable[[], Sequence[Tensor]]
) -> list[Tensor]:
    """Where the two give different sizes, the result has a late one."""
    binds: dict[tuple[Dim, Dim], Dim] = {}

    def either(first: Dim, second: Dim) -> Dim:
        if first != second and (first, second) not in binds:
            binds[first, second] = late_symbol("size")
        return binds.get((first, second), first)

    with ExitStack() as drafts:
        blocks = [drafts.enter_context(_draft()) for _ in range(2)]
        firsts, seconds = _fill(blocks[0], then), _fill(blocks[1], otherwise)
        _require_alike(firsts, seconds)
        pairs = zip(firsts, seconds, strict=True)
        types = [TensorType.of(list(map(either, a.shape, b.shape)), a.dtype) for a, b in pairs]
        operands, regions = [condition.reshape().value], [Region(block) for block in blocks]
    return list(
        map(Tensor, emit(IfOp.make(operands, types, regions, binds=[*binds.values()] or None)).results)
    )


def loop(
    limit: Dim, initial: Sequence[Tensor], body: Body, *, conditional: bool = False
) -> tuple[Dim, list[Tensor]]:
    """Gives the number of iterations, and the last carried values followed by the stacked ones.
    If it is `conditional`, the loop ends once its first carried value is false."""
    counter, width = late_symbol("step"), len(initial)
    block, given, shapes, binds = _settled(counter, initial, body)
    # A condition that always holds needs no test, unless the loop would then stand for an endless tensor.
    if conditional and _is_true(initial[0]) and _is_true(given[0]):
        conditional = limit == LARGEST_SYMBOL
    runs, inner = counter if conditional else limit, bound_in(block) | names(counter, *binds)
    varying = dict.fromkeys(dim for y in given[width:] for dim in y.shape if names(dim) & inner)
    outer = {dim: late_symbol("size") for dim in varying}
    shapes += [(runs, *(outer.get(dim, dim) for dim in y.shape)) for y in given[width:]]
    op = LoopOp.make(
        [x.value for x in initial],
        [TensorType.of(shape, y.dtype) for shape, y in zip(shapes, given, strict=True)],
        [Region(block)],
        counter=counter,
        limit=limit,
        carried=width,
        condition=0 if conditional else None,
        binds=[*binds, *outer.values()] or None,
    )
    return runs, list(map(Tensor, emit(op).results))


def _settled(
    counter: Dim, initial: Sequence[Tensor], body: Body
) -> tuple[Block, Sequence[Tensor], list[Shape], list[Dim]]:
    """Builds the body until it keeps the carried shapes. Each dim that it changes is a symbol next time."""
    shapes, binds = [x.shape for x in initial], list[Dim]()

    def general(dim: Dim, following: Dim) -> Dim:
        if dim != following and dim not in binds:
            binds.append(dim := late_symbol("size"))
        return dim

    while True:
        types = [TensorType.of(shape, x.dtype) for shape, x in zip(shapes, initial, strict=True)]
        with _draft(types) as block:
            given = _fill(block, lambda: body(counter, list(map(Tensor, block.args))))
            _require_alike(initial, given[: len(initial)])
        wider = [tuple(map(general, shape, y.shape)) for shape, y in zip(shapes, given, strict=False)]
        if wider == shapes:
            return block, given, shapes, binds
        block.drop_all_references()
        shapes = wider


@contextmanager
def _draft(arguments: Sequence[TensorType] = ()) -> Iterator[Block]:
    """A new block. If building it fails, it does not stay among the users of the values above it."""
    block = Block(arg_types=arguments)
    try:
        yield block
    except BaseException:
        block.drop_all_references()
        raise


def _fill(block: Block, build: Callable[[], Sequence[Tensor]]) -> Sequence[Tensor]:
    with building_into(block):
        results = build()
        emit(YieldOp.make([y.value for y in results], []))
    return results


def _require_alike(firsts: Sequence[Tensor], seconds: Sequence[Tensor]) -> None:
    if [(x.rank, x.dtype) for x in firsts] != [(x.rank, x.dtype) for x in seconds]:
        raise Irregular(f"{list(firsts)} and {list(seconds)} differ in rank or in type")


def _is_true(flag: Tensor) -> bool:
    return flag.known is not None and flag.tolist() == [True]
