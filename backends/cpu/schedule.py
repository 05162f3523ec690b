"""Chooses each stage's loop nest and each kernel's tiles. Emission only follows what is set here."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from fuseline.backends.cpu import winograd
from fuseline.backends.cpu.gemm import BLOCK_ROWS
from fuseline.backends.cpu.microkernel import tile_rows
from fuseline.backends.cpu.target import InstructionSet, Target
from fuseline.ir import ops, stages
from fuseline.ir.indexing import Index, apply, axes, estimate, unflatten
from fuseline.ir.kernels import THREADS, InsertOp, KernelOp, Stage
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
WINOGRAD_SQUARES = 18
"""Enough to hide the fetching of the weights, with the transformed patches still in the cache."""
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


def _contested_axes(stage: InsertOp) -> list[int]:
    """Along these, updates may go to the same place, and so must be made in order."""
    plain = {iota.value.data[0] for indices in stage.indices if isinstance(iota := indices.owner, ops.IotaOp)}
    return [axis for axis, dim in enumerate(axes(stage.domain)) if dim != 0 and dim not in plain]


def _schedule_stage(stage: Stage, rows: Dim, isa: InstructionSet) -> None:
    """`rows` are those that it shares with the other stages of its kernel."""
    anchor, domain = stages.anchor(stage), stage.domain
    if isinstance(stage, InsertOp) and stage.scatters:
        stage.set(schedule="columns", split=max(_contested_axes(stage), default=-1) + 1, unroll=[1, 1])
        return
    if isinstance(anchor, ops.ScanOp):
        stage.set(schedule="scan", split=anchor.axis.data, unroll=[1, 4])
        return
    if isinstance(anchor, ops.SortOp):
        stage.set(schedule="sort", split=len(domain) - 1, unroll=[1, 1])
        return
    if isinstance(anchor, ops.TiledProduct):
        vectors = min(int(shape_of(anchor.panels)[-1]) // isa.lanes(anchor.dtype), isa.tile_vectors)
        stage.set(
            schedule="winograd" if isinstance(anchor, ops.WinogradOp) else "gemm",
            unroll=[tile_rows(vectors, isa), vectors],
        )
        return
    nest = min(_nests(stage, _least_split(stage, rows), isa.lanes()), key=lambda nest: nest.cost)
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
    if isinstance(anchor := stages.anchor(stage), ops.WinogradOp):
        return shape_of(anchor.patches)[0], anchor.shape[2]
    if isinstance(anchor, ops.TiledProduct):
        return product(anchor.shape[:2]), anchor.shape[2]
    assert stage.split is not None
    # The axis at the split is neither, if the nest runs along it in some way of its own.
    split, skipped = int(stage.split.data), stage.unroll.data[0] != 1 or isinstance(anchor, stages.SOLITARY)
    return product(stage.domain[:split]), product(stage.domain[split + skipped :])


def _tile_product(kernel: KernelOp, op: ops.TiledProduct, height: int) -> None:
    (groups, rows, columns), (_, _, taps, depth, width) = op.shape, shape_of(op.panels)
    length = max(estimate(taps * depth), 1)
    least = round_up(ceildiv(TASK_WORK, length * max(estimate(columns), 1)), height)
    tall = maximum(
        PRODUCT_ROWS if estimate(bytes_of(op.panels) // groups) <= CACHED_WEIGHTS else BLOCK_ROWS, least
    )
    # A tile of few rows takes as long as its weights take to arrive.
    wide = round_up(ceildiv(TASK_WORK, max(min(estimate(rows), PRODUCT_ROWS), 8) * length), width)
    parts = ceildiv(TASKS_PER_THREAD * (THREADS - 1), ceildiv(max(estimate(columns), 1), wide))
    balance = [least, parts]
    kernel.set(rows=groups * rows, columns=columns, tile=[round_up(tall, least), wide], balance=balance)


def _tile_winograd(kernel: KernelOp, stage: Stage, op: ops.WinogradOp) -> None:
    """Each tile of columns transforms the patches anew, so columns are divided only among idle threads."""
    (squares, columns), width = matrix_of(stage), shape_of(op.panels)[-1]
    tall, needed = min(WINOGRAD_SQUARES, high(squares)), maximum(ceildiv(squares, WINOGRAD_SQUARES), 1)
    parts = round_up(needed, minimum(THREADS, needed))
    wide = round_up(ceildiv(columns, maximum(ceildiv(THREADS, parts), 1)), width)
    kernel.set(
        rows=squares, columns=columns, tile=[tall, maximum(wide // width, 1) * width], balance=[1, parts]
    )
    stage.set(scratch=[winograd.scratch_bytes(op, tall)])


def _tile_nest(kernel: KernelOp, stage: Stage, lanes: int) -> None:
    rows, columns = matrix_of(stage)
    elements = ceildiv(TASK_WORK, max(estimate(stages.work(stage)) // max(estimate(rows * columns), 1), 1))
    # Short runs of a row would leave the prefetcher nothing to follow.
    wide = round_up(maximum(elements, 256), 4 * lanes)
    tall = ceildiv(elements, maximum(columns, 1))
    if isinstance(stage, InsertOp) and stage.scatters and (contested := _contested_axes(stage)):
        tall = round_up(tall, maximum(product(stage.domain[contested[0] : contested[-1] + 1]), 1))
    if high(rows) <= 1 or high(stages.work(stage)) <= TASK_WORK:
        tall = max(high(rows), 1)
    kernel.set(rows=rows, columns=columns if high(columns) > wide else None, tile=[tall, wide])


def _tile_chain(kernel: KernelOp) -> None:
    chain, rows = kernel.stages, kernel.rows.data
    for stage in chain:  # One that takes several rows to a register tile has fewer, longer rows.
        if stage.split and stage.split.data < _least_split(stage, rows):
            rows = matrix_of(stage)[0]
    work = total(stages.work(stage) for stage in chain)
    least = ceildiv(TASK_WORK, maximum(work // rows, 1))
    products = [stage for stage in chain if isinstance(stages.anchor(stage), ops.TiledProduct)]
    if high(work) <= TASK_WORK or rows == 1:
        kernel.set(rows=rows, tile=[high(rows), 1])
    elif not products:
        held = maximum(total(bytes_of(stage.source) // rows for stage in chain), 1)
        kernel.set(rows=rows, tile=[maximum(minimum(least, TILE_BYTES // held), 1), 1])
    else:
        each = max(estimate(matrix_of(products[0])[0] // rows), 1)
        height = max(int(stage.unroll.data[0]) for stage in products if stage.unroll) if each == 1 else 1
        multiple = round_up(min(estimate(least), PRODUCT_ROWS), height)
        tall = round_up(ceildiv(PRODUCT_ROWS, each), multiple)
        kernel.set(rows=rows, tile=[tall, 1], balance=[multiple, THREADS])


def _least_split(stage: Stage, rows: Dim) -> int:
    """The leading axes that make up so many rows."""
    return next((i for i in range(len(stage.domain) + 1) if product(stage.domain[:i]) == rows), 0)


def _schedule(kernel: KernelOp, isa: InstructionSet) -> None:
    first, *others = chain = kernel.stages
    for stage in chain:
        _schedule_stage(stage, kernel.rows.data if others else 1, isa)
    if others:
        _tile_chain(kernel)
    elif isinstance(anchor := stages.anchor(first), ops.WinogradOp):
        _tile_winograd(kernel, first, anchor)
    elif isinstance(anchor, ops.TiledProduct) and first.unroll:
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
