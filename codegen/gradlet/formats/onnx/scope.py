"""Translating the nodes of a graph or function, and of those nested in it."""

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto

from gradlet.errors import GradletError
from gradlet.formats.onnx import qoperator, schemas, storage
from gradlet.formats.onnx.call import Call, Stored, Value, tensor_of
from gradlet.formats.onnx.labels import label_tables
from gradlet.formats.onnx.operators import ON_STORED_VALUES, OPERATORS, TAKE_QUANTIZED
from gradlet.formats.onnx.schedule import schedule
from gradlet.ir import Builder, InvalidGraph, Site, Tensor, constant, limits, require

_MAX_DEPTH = 24


class Translation:
    """What all scopes of one model share."""

    def __init__(self, model: ModelProto) -> None:
        self.functions = {(each.domain, each.name, each.overload): each for each in model.functions}
        self.quantizes_activations = any(
            node.op_type == "QuantizeLinear" or schemas.kind_of(node) in qoperator.OPERATORS
            for node in model.graph.node
        )
        self.table_encodings = qoperator.table_encodings(model.graph)
        self.steps = 0
        self.index = self.spare_slot = 0

    def enter(self, index: int, node: NodeProto) -> None:
        self.index, self.spare_slot = index, len(node.input)

    def nested_site(self) -> Site:
        """A use inside a graph attribute counts as a further input of the main graph's node."""
        self.spare_slot += 1
        return 0, self.index, self.spare_slot - 1

    def function_of(self, node: NodeProto) -> FunctionProto | None:
        return self.functions.get((node.domain, node.op_type, node.overload))

    def unsupported(self, node: NodeProto) -> list[str]:
        """The op types without a translator, in a node and all that it contains."""
        found: dict[str, None] = {}
        pending, seen = [node], set()
        while pending:
            current = pending.pop()
            pending += (inner for graph in storage.subgraphs(current) for inner in graph.node)
            if function := self.function_of(current):
                if id(function) not in seen:
                    seen.add(id(function))
                    pending += function.node
            elif (kind := schemas.kind_of(current)) not in OPERATORS:
                found[kind] = None
        return list(found)


@dataclass(frozen=True)
class Scope:
    translation: Translation
    builder: Builder
    opset: int
    values: ChainMap[str, Value | None]
    key_prefix: str | None = ""
    """What sets the keys of its constants apart. None in a function, whose constants belong to its definition."""
    depth: int = 0

    @property
    def quantizes_activations(self) -> bool:
        return self.translation.quantizes_activations

    @property
    def is_main_graph(self) -> bool:
        return not self.depth

    def keep(self, tensor: Tensor) -> Value:
        return tensor if self.key_prefix is None else Stored(tensor, self.key_prefix + tensor.name)

    def define_initializers(self, graph: GraphProto) -> None:
        texts = {proto.name for proto in label_tables(graph) if proto.string_data}
        for proto in graph.initializer:
            if proto.name in texts:
                self.values[proto.name] = constant(np.arange(len(proto.string_data), dtype=np.int64))
            else:
                self.values[proto.name] = self.keep(storage.decode(proto, proto.name))

    def lookup(self, name: str) -> Value | None:
        if name and name not in self.values:
            raise InvalidGraph(f"it reads {name!r}, which no supported output provides; export the model without it")
        return self.values[name] if name else None

    def result(self, name: str) -> Tensor:
        value = self.lookup(name)
        if value is None:
            raise InvalidGraph("an output has no name")
        return value.use(self.builder, self.translation.nested_site()) if isinstance(value, Stored) else value

    def translate(self, node: NodeProto) -> None:
        translation = self.translation
        translation.steps += 1
        require(translation.steps <= limits.MAX_NODES, f"it unfolds to more than {limits.MAX_NODES:,} nodes")
        values = [self.lookup(name) for name in node.input]
        sites = [translation.nested_site() if self.depth else (0, translation.index, k) for k in range(len(values))]
        if function := translation.function_of(node):
            results: Sequence[Value | None] = self._inline(function, node, values, sites)
        else:
            results = self._apply(node, values, sites)
        for name, result in zip(node.output, results, strict=False):
            # Integers are never trained, so those that come from constants, such as scaled sizes, are settled now.
            if isinstance(result, Tensor) and not result.is_real and self.builder.is_constant(result):
                result = replace(result, data=self.builder.value(result))
            self.values[name] = result

    def expand(self, call: Call) -> list[Value]:
        function = schemas.defining_function(call.node, self.opset, _descriptions(call.values))
        results = self._inline(function, call.node, call.values, call.sites)
        # An output that was not asked for is never read, so anything can hold its place.
        return [result or call.raw(0) for result in results]

    def apply(self, node: NodeProto, values: list[Value | None], site: Site, opset: int) -> Value:
        return replace(self, opset=opset)._apply(node, values, [site] * len(values))[0]

    def run_graph(
        self, builder: Builder, graph: GraphProto, inputs: Sequence[Tensor], branch: str = ""
    ) -> list[Tensor]:
        require(len(inputs) == len(graph.input), f"its graph takes {len(graph.input)} inputs, not {len(inputs)}")
        own = f"{self.translation.index}/{branch}{graph.name}/"
        prefix = None if self.key_prefix is None else self.key_prefix + own
        inner = replace(self, builder=builder, values=self.values.new_child(), key_prefix=prefix, depth=self.depth + 1)
        inner.define_initializers(graph)
        inner.values.update(zip((entry.name for entry in graph.input), inputs, strict=True))
        inner._run(graph.node, [output.name for output in graph.output])
        return [inner.result(output.name) for output in graph.output]

    def _apply(self, node: NodeProto, values: list[Value | None], sites: list[Site]) -> Sequence[Value]:
        kind = schemas.kind_of(node)
        require(kind in OPERATORS, f"its definition needs {kind}, which is not supported")
        version, translator = schemas.check_node(node, self.opset, _descriptions(values)), OPERATORS[kind]
        if kind not in TAKE_QUANTIZED and any(isinstance(value, Tensor) and value.quant for value in values):
            require(kind in ON_STORED_VALUES, "its quantised input needs a DequantizeLinear first")
            translator = partial(qoperator.on_stored_values, translator)
        elif kind == "Gather" and (encoding := self.translation.table_encodings.get(tuple(node.input))):
            translator = partial(qoperator.from_table, [*map(self.lookup, encoding)])
        try:
            with np.errstate(all="ignore"):
                results = translator(Call(self, self.builder, node, version, values, sites))
        except (ValueError, IndexError, ArithmeticError) as error:
            # NumPy and unpacking are the last line of defence against sizes and indices that do not fit together.
            raise InvalidGraph(f"its inputs and attributes do not fit together ({error})") from error
        return [results] if isinstance(results, Value) else results

    def _inline(
        self, function: FunctionProto, node: NodeProto, values: list[Value | None], sites: list[Site]
    ) -> list[Value | None]:
        require(len(values) <= len(function.input), f"it cannot have {len(values)} inputs")
        bound: dict[str, Value | None] = dict.fromkeys(function.input)
        for name, value, site in zip(function.input, values, sites, strict=False):
            bound[name] = replace(value, site=value.site or site) if isinstance(value, Stored) else value
        opset = schemas.check_opset(schemas.standard_opset(function.opset_import) or self.opset)
        inner = Scope(self.translation, self.builder, opset, ChainMap(bound), None, self.depth + 1)
        attributes = {attribute.name: attribute for attribute in (*function.attribute_proto, *node.attribute)}
        wanted = [name if outer else "" for name, outer in zip(function.output, node.output, strict=False)]
        inner._run(list(_with_attributes(function.node, attributes)), wanted)
        return [inner.lookup(name) for name in wanted]

    def _run(self, nodes: Sequence[NodeProto], outputs: Sequence[str]) -> None:
        require(self.depth <= _MAX_DEPTH, f"functions and graphs are nested more than {_MAX_DEPTH} deep")
        for index in schedule(nodes, outputs):
            try:
                self.translate(nodes[index])
            except GradletError as error:
                if self.depth > 2:
                    raise
                raise InvalidGraph(f"{nodes[index].op_type} within it: {error}") from error


def _descriptions(values: Iterable[Value | None]) -> list[Tensor | None]:
    return [tensor_of(value) if value else None for value in values]


def _with_attributes(nodes: Iterable[NodeProto], given: Mapping[str, AttributeProto]) -> Iterator[NodeProto]:
    """Copies of a function's nodes, with their references to its attributes filled in."""
    for node in nodes:
        copy = NodeProto()
        copy.CopyFrom(node)
        del copy.attribute[:]
        for attribute in node.attribute:
            if value := (given.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute):
                filled = copy.attribute.add()
                filled.CopyFrom(value)
                filled.name = attribute.name
                if value is attribute and attribute.type == AttributeProto.GRAPH:
                    del filled.g.node[:]
                    filled.g.node.extend(_with_attributes(attribute.g.node, given))
        yield copy
