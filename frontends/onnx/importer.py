"""Turns an ONNX graph into a function of the dialect, one node at a time."""

from collections import ChainMap
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeAlias

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, OperatorSetIdProto, defs
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Block, Region, SSAValue

import fuseline.frontends.onnx.operators  # noqa: F401
from fuseline.errors import ModelError, UnsupportedError
from fuseline.frontends.onnx import graphs, interface, limits, nodes, registry, schemas
from fuseline.frontends.onnx.deciding import Unspecialised, computed
from fuseline.frontends.onnx.interface import Shapes
from fuseline.frontends.onnx.loading import Loadable, Source, load
from fuseline.frontends.onnx.refusals import Site, Unknown, refusal
from fuseline.frontends.onnx.tensors import read_sparse, read_tensor
from fuseline.ir.attributes import TensorType
from fuseline.ir.builder import building
from fuseline.ir.dtypes import Array
from fuseline.ir.signature import Signature
from fuseline.ir.symbolic import Undecided
from fuseline.ir.tensor import NotConstant, Tensor

Value: TypeAlias = Tensor | Unknown | None
"""None is an omitted input."""

_MALFORMED = (ArithmeticError, AttributeError, LookupError, StopIteration, TypeError, ValueError)
"""How a formula fails on a node that breaks the specification in a way that no schema describes."""


def import_model(
    source: Source | Loadable,
    shapes: Shapes | None = None,
    values: Mapping[str, Array] | None = None,
    overridden: Collection[str] = (),
) -> ModuleOp:
    """A module that holds `@main`. Raises `Unspecialised` if more must be known about the inputs.

    The inputs in `values` stay arguments, but are taken to hold those elements. The inputs in `overridden`
    become arguments although they have initializers.
    """
    importer = _Importer(source if isinstance(source, Source) else load(source))
    return ModuleOp([importer.main(shapes or {}, values or {}, overridden)])


@dataclass(frozen=True)
class _Scope:
    """What the nodes of one graph or function can see."""

    opsets: Mapping[str, int]
    values: ChainMap[str, Value] = field(default_factory=ChainMap)
    attributes: Mapping[str, AttributeProto] = field(default_factory=dict)
    """Those of the node that called the function."""
    callers: tuple[str, ...] = ()


class _Importer:
    def __init__(self, source: Source) -> None:
        self.source, self.block = source, Block()
        self.functions = {(f.domain, f.name, f.overload): f for f in source.proto.functions}
        self.arguments: dict[SSAValue, str] = {}
        self.refused: list[tuple[Site | str, str]] = []
        self.wanted: list[Unspecialised] = []

    def main(self, shapes: Shapes, values: Mapping[str, Array], overridden: Collection[str]) -> FuncOp:
        model, symbols = self.source.proto, interface.Symbols()
        scope, sizes = _Scope(_opsets(model.opset_import)), interface.named_sizes(model.graph, shapes)
        for declared in interface.fed_inputs(model.graph, overridden):
            with self._defining(scope, "input", name := declared.name):
                _, dtype, dims = interface.pinned(interface.port(declared), shapes, sizes)
                if dims is None:
                    raise Unspecialised(f"input {name!r} has no shape")
                argument = self.block.insert_arg(
                    TensorType.of(symbols.shape(dims), dtype), len(self.arguments)
                )
                self.arguments[argument] = name
                scope.values[name] = Tensor(values.get(name, argument))

        results = self._graph(model.graph, scope)
        if self.refused:
            raise refusal(model, self.refused)
        if self.wanted:
            raise Unspecialised(str(self.wanted[0]), [name for want in self.wanted for name in want.values])

        with building(self.block.add_op):
            returned = [result.value for result in results if isinstance(result, Tensor)]
        self.block.add_op(ReturnOp(*returned))
        function = FuncOp("main", (self.block.arg_types, [y.type for y in returned]), Region(self.block))
        dim_names = {symbol: name for name, symbol in symbols.named.items()}
        Signature([*self.arguments.values()], [y.name for y in model.graph.output], dim_names).attach(
            function
        )
        return function

    @contextmanager
    def _defining(self, scope: _Scope, kind: str, name: str) -> Iterator[None]:
        scope.values[name] = Unknown(name)
        try:
            yield
        except Unspecialised as want:
            self.wanted.append(want)
        except UnsupportedError as error:
            self.refused.append((f"{kind} {name!r}", str(error)))
        except ModelError as error:
            raise ModelError(f"{kind.capitalize()} {name!r}: {error}.") from None

    def _graph(self, graph: GraphProto, scope: _Scope) -> list[Value]:
        """The scope holds the graph's inputs already."""
        fed = set(scope.values.maps[0])
        for dense in graph.initializer:
            if dense.name not in fed:
                with self._defining(scope, "initializer", dense.name):
                    scope.values[dense.name] = Tensor(read_tensor(dense, self.source))
        for sparse in graph.sparse_initializer:
            if sparse.values.name not in fed:
                with self._defining(scope, "initializer", sparse.values.name):
                    scope.values[sparse.values.name] = Tensor(read_sparse(sparse, self.source))
        return self._body(graph.node, [output.name for output in graph.output], scope)

    def _body(self, body: Sequence[NodeProto], outputs: Sequence[str], scope: _Scope) -> list[Value]:
        for node in graphs.schedule(body, scope.values, [name for name in outputs if name]):
            inputs = [scope.values[name] if name else None for name in node.input]
            while inputs and inputs[-1] is None:
                inputs.pop()
            name = "/".join([*scope.callers, graphs.name_of(node)])
            results = self._node(Site(name, node, scope.opsets.get(_domain(node.domain)), inputs), scope)
            for position, output in enumerate(node.output):
                scope.values[output] = Unknown(output) if results is None else results[position]
        return [scope.values[name] if name else None for name in outputs]

    def _node(self, site: Site, scope: _Scope) -> Sequence[Value] | None:
        """A value for each output, or None if they stay unknown."""
        try:
            with building(self.block.add_op, [site.name]):
                return self._results(site, scope)
        except Undecided as error:
            self.wanted.append(Unspecialised(f"at node {site.name!r}, {error}"))
        except Unspecialised as want:
            self.wanted.append(want)
        except UnsupportedError as error:
            self.refused.append((site, str(error)))
        except ModelError as error:
            raise ModelError(f"Node {site.describe()}: {str(error).rstrip('.')}.") from error.__cause__
        except _MALFORMED as error:
            raise ModelError(
                f"Node {site.describe()}: its inputs and attributes do not fit ({error})."
            ) from error
        return None

    def _results(self, site: Site, scope: _Scope) -> Sequence[Value] | None:
        node, domain, attributes = site.node, _domain(site.node.domain), _attributes(site.node, scope)
        if function := self.functions.get((node.domain, node.op_type, node.overload)):
            return self._call(
                function, site, {a.name: a for a in function.attribute_proto} | attributes, scope
            )
        if site.opset is None:
            raise ModelError(f"the model imports no opset for the domain {node.domain!r}")
        operator = registry.find(domain, node.op_type, site.opset)
        schema = schemas.find(domain, node.op_type, site.opset)
        if not operator and not (schema and schema.has_body):
            raise UnsupportedError("the operator is not supported")
        inputs = [x for x in site.inputs if not isinstance(x, Unknown)]
        if len(inputs) < len(site.inputs):
            return None
        count = max((position + 1 for position, name in enumerate(node.output) if name), default=0)
        if schema:
            schema.check(inputs, attributes, len(node.output))
            schema.check_types(inputs)
        if not operator:
            assert schema
            resolved = NodeProto(
                input=node.input[: len(inputs)], output=node.output, attribute=attributes.values()
            )
            return self._call(schema.body(resolved, inputs), site, schema.defaults | attributes, scope)
        keywords = nodes.keywords(
            operator.formula, attributes, schema, self.source, outputs=len(node.output), opset=site.opset
        )
        results = self._deciding(lambda inputs: nodes.apply(operator, schema, inputs, keywords), inputs, site)
        if len(results) < count:
            raise UnsupportedError(f"only its first {len(results)} outputs are supported")
        for result in filter(None, results):
            limits.check_shape(result.shape)
        return [*results, *[None] * (len(node.output) - len(results))]

    def _deciding(
        self, apply: Callable[[list[Tensor | None]], list[Tensor]], inputs: list[Tensor | None], site: Site
    ) -> list[Tensor]:
        """Tries again whenever the formula needs elements that follow from constants too large to fold."""
        while True:
            try:
                return apply(inputs)
            except NotConstant as error:
                inputs = computed(error.tensor, inputs, self.arguments, site.name)

    def _call(
        self, function: FunctionProto, site: Site, attributes: Mapping[str, AttributeProto], scope: _Scope
    ) -> list[Value]:
        if len(site.inputs) > len(function.input) or len(site.node.output) > len(function.output):
            raise ModelError(
                f"the function has {len(function.input)} inputs and {len(function.output)} outputs"
            )
        values: dict[str, Value] = dict.fromkeys(function.input) | dict(
            zip(function.input, site.inputs, strict=False)
        )
        opsets = {**scope.opsets, **_opsets(function.opset_import)}
        inner = _Scope(opsets, ChainMap(values), attributes, (*scope.callers, graphs.name_of(site.node)))
        outputs = [
            formal if name else "" for formal, name in zip(function.output, site.node.output, strict=False)
        ]
        return self._body(function.node, outputs, inner)


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _opsets(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    opsets = {_domain(entry.domain): entry.version for entry in imports}
    if opsets.get("", 0) > (newest := defs.onnx_opset_version()):
        raise UnsupportedError(f"The model has opset {opsets['']}, and the installed onnx knows {newest}.")
    return opsets


def _attributes(node: NodeProto, scope: _Scope) -> dict[str, AttributeProto]:
    """In a function, an attribute may refer to one of the caller's, and is left out if that is."""
    attributes = {}
    for attribute in node.attribute:
        if not attribute.ref_attr_name:
            attributes[attribute.name] = attribute
        elif attribute.ref_attr_name in scope.attributes:
            attributes[attribute.name] = renamed = AttributeProto()
            renamed.CopyFrom(scope.attributes[attribute.ref_attr_name])
            renamed.name = attribute.name
    return attributes
