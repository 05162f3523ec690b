from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from fuseline.backends.cpu.microkernel import tile_rows
from fuseline.backends.cpu.target import InstructionSet, Target
from fuseline.ir.ops import ConstantOp, ContractOp
from fuseline.ir.products import MatrixProduct
from fuseline.ir.stages import resolve
from fuseline.ir.symbolic import Dim, ceildiv, high

ROWS_WORTH_PACKING = 4
"""With fewer rows, packing an operand at run time costs more than the product."""


def _panel_width(columns: Dim, lanes: int, isa: InstructionSet) -> int:
    """Wide tiles load less for each multiplication, but may be mostly padding."""
    if not isinstance(columns, int):
        return 2 * lanes

    def cost(vectors: int) -> float:
        loads = 1 / vectors + 1 / tile_rows(vectors, isa)
        return int(ceildiv(columns, vectors * lanes)) * vectors * (1 + loads / 4)

    return lanes * min(range(1, isa.registers // 8 + 1), key=cost)


@dataclass(frozen=True)
class TileProducts(ModulePass):
    """Chooses the contractions that run on register tiles, and the width of their panels."""

    name = "cpu-tile-products"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        isa = Target.of(op).isa
        for contraction in op.walk():
            if not isinstance(contraction, ContractOp) or contraction.dtype.itemsize < 4:
                continue
            product = MatrixProduct.of(contraction)
            is_constant = isinstance(resolve(product.rhs.value).value.owner, ConstantOp)
            if (
                product.columns
                and product.summed
                and (is_constant or high(product.extent(product.rows)) >= ROWS_WORTH_PACKING)
            ):
                contraction.set(
                    panel=_panel_width(product.extent(product.columns), isa.lanes(contraction.dtype), isa)
                )
