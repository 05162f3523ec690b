"""Chooses each stage's loop nest and each kernel's tiles. Emission only follows what is set here."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from fuseline.backends.cpu.gemm import BLOCK_ROWS
from fuseline.backends.cpu.microkernel import tile_rows
from fuseline.backends.cpu.target import InstructionSet, Target
from fuseline.ir import ops, stages
from fuseline.ir.indexing import Index, apply, axes, estimate, unflatten
from fuseline.ir.kernels import THREADS, KernelOp, Stage
from fuseline.ir.operation import bytes_of, shape_of
from fuseline.ir.scalars import SCALARS
from fuseline.ir.stages import Read
from fuseline.ir.symbolic import (
    Dim,
    Quotient,
    Shape,
    atoms,
    ceildiv,
    high,
    maximum,
    minimum,
    names,
    product,
    round_up,
    stride,
    total,
    variable,
)

TASK_WORK = 1 << 17
"""A few microseconds: less is not worth handing to another thread."""
TILE_BYTES = 1 << 15
"""Of a tile's intermediates, so that they stay in the first-level cache."""
PRODUCT_ROWS = 48
"""A tile of a matrix product whose weights stay in the second-level cache."""
CACHED_WEIGHTS = 1 << 18
TASKS_PER_THREAD = 4
"""So that a thread that is held up leaves little for the others to wait for."""


@dataclass(frozen=True)
class _Nest:
    schedule: str
    split: int
    lanes: int
    cost: float


def _read_cost(read: Read, lanes: int) -> float:
    """In cycles for one vector."""
    quotients = sum(isinstance(atom, Quotient) and "block" in atom.names for atom in atoms(read.offset))
    scattered = stride(read.offset, "lane") not in (0, 1)
    return (
        (3 * lanes * (1 + quotients) if scattered else 1)
        + 2 * quotients
        + 2 * ("lane" in names(*read.guards))
    )


def _vector_index(shape: Shape, split: int, lanes: int) -> Index:
    """A typical index of a loop that runs in vectors over all axes from the split on."""
    width = min(lanes, high(columns := product(shape[split:])))
    column = variable("block", columns // width) * width + variable("lane", width)
    return axes(shape)[:split] + unflatten(column, shape[split:])


def _nests(stage: Stage, least_split: int, lanes: int) -> Iterator[_Nest]:
    domain, anchor = stage.domain, stages.anchor(stage)
    extents = anchor.extents if isinstance(anchor, ops.ReduceOp) else ()
    arithmetic = sum(SCALARS[op.fn.data].cost for op in stages.body(stage) if isinstance(op, ops.MapOp)) / 2

    def cost(shape: Shape, split: int, lanes: int, reads: Sequence[Read]) -> float:
        rows, columns = estimate(product(shape[:split])), estimate(product(shape[split:]))
        vector = arithmetic + sum(_read_cost(read, min(lanes, columns)) for read in reads)
        return rows * (4 + int(ceildiv(columns, lanes)) * vector)

    for split in range(least_split, max(len(domain), least_split + 1)):
        for width in (lanes, 1) if split >= len(domain) - 1 else (lanes,):
            index = _vector_index(domain, split, width)
            accesses = [
                *stages.reads(stage.source, index),
                Read(stage.result, apply(stage.destination, index)),
            ]
            each = cost(domain, split, width, accesses)
            yield _Nest(
                "columns" if width > 1 else "scalars", split, width, each * estimate(product(extents))
            )
    if isinstance(anchor, ops.ReduceOp) and 0 not in extents:
        space = shape_of(anchor.source)
        for split in range(len(anchor.shape), len(space)):
            reads = stages.reads(anchor.source, _vector_index(space, split, lanes))
            finishing = 12 * estimate(product(domain))
            yield _Nest(
                "rows",
                split - len(anchor.shape) + len(domain),
                lanes,
                cost(space, split, lanes, reads) + finishing,
            )


def _window_rows(width: Dim, isa: InstructionSet) -> int:
    """Each takes two registers: its sum, and an element that its neighbour needs too."""
    most = min((isa.registers - 4) // 2, 8)
    if not isinstance(width, int):
        return most
    return next((rows for rows in range(most, most // 2, -1) if width % rows == 0), min(most, width))


def _schedule_stage(stage: Stage, rows: Dim | None, isa: InstructionSet) -> None:
    """`rows` is the kernel's, if the stage has to share them with others."""
    anchor, domain = stages.anchor(stage), stage.domain
    if isinstance(anchor, stages.SOLITARY):
        raise NotImplementedError(anchor.name)
    if isinstance(anchor, ops.GemmOp):
        vectors = int(shape_of(anchor.panels)[-1]) // isa.lanes(anchor.dtype)
        stage.set(schedule="gemm", unroll=[tile_rows(vectors, isa), vectors])
        return
    least_split = (
        0 if rows is None else next(i for i in range(len(domain) + 1) if product(domain[:i]) == rows)
    )
    nest = min(_nests(stage, least_split, isa.lanes()), key=lambda nest: nest.cost)
    arithmetic = sum(SCALARS[op.fn.data].cost for op in stages.body(stage) if isinstance(op, ops.MapOp))
    split, height, vectors = nest.split, 1, 4 if arithmetic <= 8 else 2 if arithmetic <= 40 else 1
    if nest.schedule == "rows":
        vectors = min(vectors, int(ceildiv(high(product((domain + anchor.extents)[split:])), nest.lanes)))  # type: ignore[union-attr]
    elif isinstance(anchor, ops.ReduceOp) and split and domain[split - 1] != 1 and _has_window(anchor):
        split, height, vectors = split - 1, _window_rows(domain[split - 1], isa), 1
    stage.set(schedule=nest.schedule, split=split, unroll=[height, vectors])


def _has_window(op: ops.ReduceOp) -> bool:
    """Whether neighbouring results share elements, or weights."""
    return high(product(op.extents)) <= 128 and any(
        isinstance(view := operand.owner, ops.ViewOp) and view.repeats
        for operand in (op.source, *getattr(op.source.owner, "inputs", ()))
    )


def matrix_of(stage: Stage) -> tuple[Dim, Dim]:
    """The rows and columns of a scheduled stage."""
    assert stage.schedule is not None and stage.unroll is not None
    if isinstance(anchor := stages.anchor(stage), ops.GemmOp):
        return product(anchor.shape[:2]), anchor.shape[2]
    assert stage.split is not None
    split, jammed = int(stage.split.data), stage.unroll.data[0] != 1
    return product(stage.domain[:split]), product(stage.domain[split + jammed :])


def _share(extent: Dim, most: Dim, parts: Dim, multiple: Dim) -> Dim:
    """The size of equal parts: at least so many, and none much over `most`."""
    return round_up(maximum(ceildiv(extent, maximum(ceildiv(extent, most), parts, 1)), 1), multiple)


def _tile_product(kernel: KernelOp, op: ops.GemmOp, height: int) -> None:
    (groups, rows, columns), (_, panels, taps, depth, width) = op.shape, shape_of(op.panels)
    cached = estimate(bytes_of(op.panels) // groups) <= CACHED_WEIGHTS
    parts = ceildiv(TASKS_PER_THREAD * (THREADS - 1), maximum(panels * groups, 1))
    tall = _share(rows, PRODUCT_ROWS if cached else BLOCK_ROWS, parts, height)
    # A tile of few rows takes as long as its weights take to arrive.
    column_work = max(min(estimate(rows), PRODUCT_ROWS), 8) * estimate(taps * depth)
    wide = round_up(ceildiv(TASK_WORK, max(column_work, 1)), width)
    least = round_up(ceildiv(TASK_WORK, max(estimate(taps * depth * columns), 1)), height)
    kernel.set(rows=groups * rows, columns=columns, tile=[maximum(tall, least), wide])


def _tile_nest(kernel: KernelOp, stage: Stage, lanes: int) -> None:
    rows, columns = matrix_of(stage)
    column_work = max(estimate(stages.work(stage)) // max(estimate(rows * columns), 1), 1)
    # Short runs of a row would leave the prefetcher nothing to follow.
    wide = round_up(max(TASK_WORK // column_work, 256), 4 * lanes)
    tall = ceildiv(TASK_WORK // column_work + 1, maximum(columns, 1))
    kernel.set(rows=rows, columns=columns if high(columns) > wide else None, tile=[tall, wide])


def _tile_chain(kernel: KernelOp) -> None:
    chain = kernel.stages
    rows = minimum(
        kernel.rows.data,
        *(
            matrix_of(stage)[0]
            for stage in chain
            if stage.unroll and stage.unroll.data[0] != 1 and stage.split
        ),
    )
    work = maximum(total(stages.work(stage) // rows for stage in chain), 1)
    products = [stage for stage in chain if isinstance(stages.anchor(stage), ops.GemmOp)]
    if not products:
        held = maximum(total(bytes_of(stage.source) // rows for stage in chain), 1)
        tall = maximum(minimum(ceildiv(TASK_WORK, work), TILE_BYTES // held), 1)
    else:
        each = matrix_of(products[0])[0] // rows
        multiple = max(int(stage.unroll.data[0]) for stage in products if stage.unroll) if each == 1 else 1
        tall = _share(rows, ceildiv(PRODUCT_ROWS, maximum(each, 1)), THREADS, multiple)
        tall = maximum(tall, round_up(ceildiv(TASK_WORK, work), multiple))
    kernel.set(rows=rows, tile=[rows if high(work * rows) <= TASK_WORK else tall, 1])


def _schedule(kernel: KernelOp, isa: InstructionSet) -> None:
    first, *others = chain = kernel.stages
    for stage in chain:
        _schedule_stage(stage, kernel.rows.data if others else None, isa)
    if others:
        _tile_chain(kernel)
    elif isinstance(anchor := stages.anchor(first), ops.GemmOp) and first.unroll:
        _tile_product(kernel, anchor, int(first.unroll.data[0]))
    else:
        _tile_nest(kernel, first, isa.lanes())


@dataclass(frozen=True)
class Schedule(ModulePass):
    """Chooses loop nests by the cost of their reads, and tiles that suit the caches and the threads."""

    name = "cpu-schedule"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        isa = Target.of(op).isa
        for kernel in op.walk():
            if isinstance(kernel, KernelOp):
                if all(product(stage.domain) == 0 for stage in kernel.stages):
                    kernel.set(rows=0, tile=[1, 1])
                else:
                    _schedule(kernel, isa)
