"""Winograd's minimal filtering for 3x3 convolutions.

A square of m x m results comes from (m + 2)^2 products for each pair of channels, in place of 9 m^2: patch
and filter are each taken to their values at m + 2 points, multiplied there, and interpolated back.
"""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, reduce

import numpy as np
from numpy.polynomial.polynomial import polyfromroots, polyval

from fuseline.backends.cpu.gemm import Gemm
from fuseline.backends.cpu.microkernel import CACHE_LINE, Block, Multiplier
from fuseline.backends.cpu.nests import Tile
from fuseline.backends.cpu.target import InstructionSet
from fuseline.backends.elements import Elements
from fuseline.backends.memory import Buffer
from fuseline.ir import stages
from fuseline.ir.dtypes import F32, Array
from fuseline.ir.indexing import unflatten
from fuseline.ir.kernels import Stage
from fuseline.ir.operation import shape_of
from fuseline.ir.ops import WinogradOp
from fuseline.ir.symbolic import Dim, ceildiv, high, minimum
from fuseline.runtime.codegen import Value

POINTS = {2: (0, 1, -1), 4: (0, 0.625, -0.625, 1.5, -1.5)}
"""By m, beside infinity. Points whose powers stay near one lose fewer bits than the usual 1 and 2."""


@dataclass(frozen=True)
class Transforms:
    patch: Array
    filter: Array
    result: Array


@cache
def transforms(side: int) -> Transforms:
    points = np.array(POINTS[side], float)
    others = [polyfromroots(np.delete(points, i)) for i in range(len(points))]
    scales = [polyval(point, polynomial) for point, polynomial in zip(points, others, strict=True)]
    return Transforms(
        patch=np.array([*([*polynomial, 0] for polynomial in others), polyfromroots(points)]),
        filter=np.vstack([np.vander(points, 3, increasing=True) / np.c_[scales], [0, 0, 1]]),
        result=np.vstack([np.vander(points, side, increasing=True), np.eye(side)[-1]]).T,
    )


def _combination(weights: Sequence[float], values: Sequence[Value]) -> Value:
    """Terms of equal weight are added first, since opposite points then share those sums."""
    groups: dict[float, list[tuple[float, Value]]] = {}
    for weight, value in zip(weights, values, strict=True):
        if weight:
            groups.setdefault(abs(weight), []).append((weight, value))
    terms = []
    for (weight, total), *others in groups.values():
        for other, value in others:
            total = (operator.add if other == weight else operator.sub)(total, value)
        terms.append((weight, total))
    (weight, first), *rest = sorted(terms, key=lambda term: term[0] != 1)
    return reduce(
        lambda total, term: term[1].fma(term[0], total), rest, first if weight == 1 else first * weight
    )


def _on_both_axes(matrix: Array, values: Sequence[Value]) -> list[Value]:
    """Of a square of values, row by row."""
    size, rows = matrix.shape[1], matrix.tolist()
    halfway = [_combination(row, values[i : i + size]) for i in range(0, len(values), size) for row in rows]
    return [_combination(row, halfway[column :: len(rows)]) for row in rows for column in range(len(rows))]


def _planes(op: WinogradOp, squares: Dim) -> tuple[Dim, Dim]:
    """The elements from one point to the next, of the patches and of the products. Strides that are large
    powers of two would crowd into one set of the cache."""
    gap = CACHE_LINE // F32.itemsize
    return squares * shape_of(op.patches)[-1] + gap, squares * shape_of(op.panels)[-1] + gap


def scratch_bytes(op: WinogradOp, squares: int) -> Dim:
    return shape_of(op.spectra)[1] * sum(_planes(op, squares)) * F32.itemsize


def convolve(stage: Stage, elements: Elements, tile: Tile, isa: InstructionSet, scratch: Value) -> None:
    """The tile's rows are squares of results."""
    op = stages.anchor(stage)
    assert isinstance(op, WinogradOp)
    area, (first, last) = op.side**2, tile.rows
    direct = Gemm(
        stage,
        elements,
        Tile((first * area, minimum(last * area, op.shape[1])), tile.columns, tile.height * area),
        isa,
    )
    tame = elements.at(op.tame, ())
    with elements.code.when(tame):
        _transformed(op, direct, tile, scratch)
    with elements.code.when(~tame):
        direct.emit()


def _transformed(op: WinogradOp, gemm: Gemm, tile: Tile, scratch: Value) -> None:
    elements, indices, memory, lanes = gemm.elements, gemm.indices, gemm.elements.memory, gemm.kernel.lanes
    (squares, size, _, channels), (first, last), side = shape_of(op.patches), tile.rows, op.side
    plane, product_plane = _planes(op, high(tile.height))
    patches = Buffer(scratch, F32, size * size * plane)
    products = Buffer(indices.address(scratch, patches.size, F32), F32, size * size * product_plane)

    for square in indices.each(first, last, squares):
        for [run] in indices.sweep(channels, lanes, 1):
            patch = [
                elements.at(op.patches, (square, y, x, run.position))
                for y, x in np.ndindex(side + 2, side + 2)
            ]
            for point, value in enumerate(_on_both_axes(transforms(side).patch, patch)):
                memory.store(patches, point * plane + (square - first) * channels + run.position, (), value)

    multiplier = Multiplier(indices, gemm.kernel, range(1, min(gemm.height, high(tile.height)) + 1), squares)
    batch, height, width = op.image.data
    for panel in gemm.each_panel():
        for at in indices.each(0, size * size):

            def row(square: Dim, _: Dim, point: Dim = at) -> Value:
                return indices.address(patches.pointer, point * plane + (square - first) * channels, F32)

            def sums(square: Dim, point: Dim = at) -> Value:
                return indices.address(
                    products.pointer, point * product_plane + (square - first) * gemm.width, F32
                )

            weights, _ = elements.locate(op.spectra, (panel, at, 0, 0))
            for _ in multiplier.tiles(first, last, Block(weights, 1, channels, row), sums):
                pass
        span = gemm.columns_of(panel)
        with gemm.code.scope():
            for square in indices.each(first, last, squares):
                image, top, left = unflatten(square, (batch, ceildiv(height, side), ceildiv(width, side)))
                for [run] in indices.sweep(op.shape[-1], lanes, 1, span):
                    start = (square - first) * gemm.width + run.position - span[0]
                    values = [
                        memory.load(products, start + point * product_plane, ())
                        for point in range((side + 2) ** 2)
                    ]
                    results = _on_both_axes(transforms(side).result, values)
                    for (down, across), total in zip(np.ndindex(side, side), results, strict=True):
                        y, x = top * side + down, left * side + across
                        index = gemm.in_domain((0, (image * height + y) * width + x, run.position))
                        with indices.provided([height - 1 - y, width - 1 - x]):
                            elements.finish(gemm.stage, index, (), total)
