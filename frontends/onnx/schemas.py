"""What the standard says of an operator: how a node of it is formed, and the body that defines it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

from onnx import AttributeProto, FunctionProto, NodeProto, TensorProto, TypeProto, defs, helper

from fuseline.errors import ModelError
from fuseline.frontends.onnx.containers import Datum
from fuseline.ir.dtypes import STRING, DType, long_name
from fuseline.ir.symbolic import Expr, Undecided
from fuseline.ir.tensor import Tensor

_Option = defs.OpSchema.FormalParameterOption


@dataclass(frozen=True)
class Parameter:
    """A formal input or output."""

    name: str
    required: bool
    variable: str | None
    """Parameters that have the same one have the same type."""
    types: frozenset[str]

    def takes(self, dtype: DType) -> bool:
        return not self.types.isdisjoint((name := _type_name(dtype), f"optional({name})"))

    @property
    def takes_containers(self) -> bool:
        return any(not name.startswith("tensor") for name in self.types)


class Schema:
    """An `OpSchema`, read once: each of its properties is built anew whenever it is asked for."""

    def __init__(self, schema: Any, opset: int) -> None:
        self._schema, self._opset = schema, opset
        self._inputs, self._outputs = _parameters(schema.inputs), _parameters(schema.outputs)
        self._counts = (schema.min_input, schema.max_input), (schema.min_output, schema.max_output)
        attributes = schema.attributes
        self._kinds = {name: int(attribute.type) for name, attribute in attributes.items()}
        self._required = [name for name, attribute in attributes.items() if attribute.required]
        self.defaults = {name: a.default_value for name, a in attributes.items() if a.default_value.type}
        self.has_body: bool = schema.has_function or schema.has_context_dependent_function

    def inputs(self, count: int) -> list[Parameter]:
        return _repeated(self._inputs, count)

    def outputs(self, count: int) -> list[Parameter]:
        return _repeated(self._outputs, count)

    def check(
        self, inputs: Sequence[Datum | None], attributes: Mapping[str, AttributeProto], node: NodeProto
    ) -> None:
        # Omitted inputs at the end count toward the least number, as Loop's condition does.
        inputs = [*inputs, *[None] * (min(len(node.input), self._counts[0][0]) - len(inputs))]
        counts = zip(("inputs", "outputs"), (len(inputs), len(node.output)), self._counts, strict=True)
        for what, count, (least, most) in counts:
            if not least <= count <= most:
                bound = f"at least {least}" if count < least else f"at most {most}"
                raise ModelError(f"it has {count} {what}, and must have {bound}")
        bound_types: dict[str, DType] = {}
        for parameter, x in zip(self.inputs(len(inputs)), inputs, strict=True):
            if x is None:
                if parameter.required:
                    raise ModelError(f"input {parameter.name} is missing")
            elif not isinstance(x, Tensor):
                if not parameter.takes_containers:
                    raise ModelError(f"input {parameter.name} must be a tensor")
            elif not parameter.takes(x.dtype):
                raise ModelError(f"input {parameter.name} cannot be {long_name(x.dtype)} in this opset")
            elif parameter.variable and bound_types.setdefault(parameter.variable, x.dtype) != x.dtype:
                raise ModelError(f"input {parameter.name} must be {bound_types[parameter.variable]} too")
        self._check_attributes(attributes)

    def _check_attributes(self, attributes: Mapping[str, AttributeProto]) -> None:
        if missing := [name for name in self._required if name not in attributes]:
            raise ModelError(f"attribute {missing[0]} is missing")
        for name, attribute in attributes.items():
            if name not in self._kinds:
                raise ModelError(f"the operator has no attribute {name} in this opset")
            if attribute.type != self._kinds[name]:
                wanted, given = map(AttributeProto.AttributeType.Name, (self._kinds[name], attribute.type))
                raise ModelError(f"attribute {name} must be {wanted.lower()}, not {given.lower()}")

    def body(
        self, node: NodeProto, inputs: Sequence[Datum | None], attributes: Mapping[str, AttributeProto]
    ) -> FunctionProto:
        """The newest that is no newer than the opset, or else the oldest. It imports its own opsets."""
        schema = self._schema
        versions = schema.function_opset_versions or schema.context_dependent_function_opset_versions
        version = max((v for v in versions if v <= self._opset), default=min(versions))
        function = FunctionProto()
        if schema.has_function:
            function.ParseFromString(schema.get_function_with_opset_version(version))
            return function
        # In a function, an input that has a name may have been omitted by the caller.
        names = [name if x else "" for name, x in zip(node.input, inputs, strict=False)]
        call = NodeProto(op_type=node.op_type, input=names, output=node.output, attribute=attributes.values())
        body = schema.get_context_dependent_function_with_opset_version(
            version, call.SerializeToString(), [_type_proto(x).SerializeToString() for x in inputs]
        )
        if function.ParseFromString(body):
            return function
        if open_dims := [
            dim for x in inputs if isinstance(x, Tensor) for dim in x.shape if isinstance(dim, Expr)
        ]:
            raise Undecided(open_dims[0])  # Some bodies are written only for known sizes.
        raise ModelError("the standard gives it no meaning for these inputs and attributes")


@lru_cache(maxsize=1024)
def find(domain: str, name: str, opset: int) -> Schema | None:
    return Schema(defs.get_schema(name, opset, domain), opset) if defs.has(name, opset, domain) else None


def _parameters(formals: Sequence[defs.OpSchema.FormalParameter]) -> list[Parameter]:
    return [
        Parameter(
            formal.name,
            formal.option != _Option.Optional,
            formal.type_str if formal.is_homogeneous and "(" not in formal.type_str else None,
            frozenset(formal.types),
        )
        for formal in formals
    ]


def _repeated(parameters: list[Parameter], count: int) -> list[Parameter]:
    """The last stands for any number."""
    return (parameters + parameters[-1:] * count)[:count]


@cache
def _type_name(dtype: DType) -> str:
    return f"tensor({TensorProto.DataType.Name(_type_code(dtype)).lower()})"


def _type_code(dtype: DType) -> int:
    return TensorProto.STRING if dtype == STRING else helper.np_dtype_to_tensor_dtype(dtype)


def _type_proto(x: Datum | None) -> TypeProto:
    if not isinstance(x, Tensor):
        return TypeProto()
    shape = [dim if isinstance(dim, int) else str(dim) for dim in x.shape]
    return helper.make_tensor_type_proto(_type_code(x.dtype), shape)
