"""LLVM's two services: turning its IR into an object file, and loading an object file into this process."""

import ctypes
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

from llvmlite import binding


@dataclass(frozen=True)
class Machine:
    """A processor, in LLVM's terms."""

    triple: str
    cpu: str
    features: str = ""

    @staticmethod
    @cache
    def host() -> "Machine":
        features = binding.get_host_cpu_features().flatten()
        return Machine(binding.get_process_triple(), binding.get_host_cpu_name(), features)

    def object_code(self, module: str) -> bytes:
        return bytes(_target_machine(self).emit_object(self._parse(module)))

    def assembly(self, module: str) -> str:
        return str(_target_machine(self).emit_assembly(self._parse(module)))

    def _parse(self, module: str) -> binding.ModuleRef:
        # A context of its own, so that its types and constants are freed with the module.
        parsed = binding.parse_assembly(module, binding.create_context())
        parsed.triple, parsed.data_layout = self.triple, str(_target_machine(self).target_data)
        parsed.verify()
        return parsed


@cache
def _target_machine(machine: Machine) -> binding.TargetMachine:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    return binding.Target.from_triple(machine.triple).create_target_machine(
        machine.cpu, machine.features, opt=2, reloc="pic", codemodel="small"
    )


class Library:
    """An object file, linked against this process. Its addresses hold for as long as it lives."""

    def __init__(self, code: bytes, exports: Iterable[str]) -> None:
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        builder = binding.JITLibraryBuilder().add_object_img(code).add_current_process()
        for name in exports:
            builder.export_symbol(name)
        jit = binding.create_lljit_compiler()
        self._symbols = builder.link(jit, "library")
        self._symbols.jit = jit  # The symbols must be released before the JIT that holds them.

    def __getitem__(self, name: str) -> int:
        return int(self._symbols[name])

    def keep_forever(self) -> "Library":
        """For code that may still be running while the interpreter frees its modules at exit."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        return self
