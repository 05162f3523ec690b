"""Runs the code for a scalar function over arrays, with no pass in between."""

import ctypes

import numpy as np
import pytest
from llvmlite import ir as llvm

from fuseline.backends.cpu.target import HOST, Target
from fuseline.ir.dtypes import BOOL, I64, U8
from fuseline.runtime.codegen import POINTER, Function
from fuseline.runtime.machine import Library

TARGETS = [target for target in map(Target.named, (HOST, "x86-64-v3", "x86-64")) if target.runs_here]
on_each_target = pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)


def run_elementwise(function, operands, dtype, target, lanes):
    """The operands are vectors of one length, and the result has the given type."""

    def stored(dtype):
        return U8 if dtype == BOOL else dtype

    code = Function(
        module := llvm.Module(), "apply", None, I64, *[POINTER] * (len(operands) + 1), export=True
    )
    count, destination, *sources = code.arguments
    with code.loop(0, count, lanes) as loop:
        values = [
            code.load(source.at(loop.index, x.dtype), stored(x.dtype), lanes).to(x.dtype)
            for source, x in zip(sources, operands, strict=True)
        ]
        value = function(*values)
        assert value.dtype == dtype
        code.store(destination.at(loop.index, dtype), value.to(stored(dtype)))
    code.finish()

    library, size = Library(target.machine.object_code(str(module)), ["apply"]), len(operands[0])
    arrays = [np.zeros(size + lanes, dtype), *(np.resize(x, size + lanes) for x in operands)]
    signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * len(arrays))
    signature(library["apply"])(size, *(x.ctypes.data for x in arrays))
    return arrays[0][:size]
