"""`Model.op_digests` of an ONNX file. Devices keep them in flash, so their definition never changes."""

from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, ValueInfoProto

from gradlet.errors import GradletError
from gradlet.formats.digests import digest
from gradlet.formats.onnx import schemas, storage
from gradlet.formats.onnx.schedule import schedule
from gradlet.ir import require

_MAX_DEPTH = 64


def op_digests(model: ModelProto, opset: int) -> tuple[bytes, ...]:
    constants = _constants(model.graph)
    values = ChainMap(constants | _inputs([entry for entry in model.graph.input if entry.name not in constants], 0))
    outputs = [output.name for output in model.graph.output]
    return _Digests(model).of_nodes(model.graph.node, outputs, values, opset, 0)


class _Digests:
    def __init__(self, model: ModelProto) -> None:
        self.functions = {(each.domain, each.name, each.overload): each for each in model.functions}
        self.known: dict[tuple[int, int], bytes] = {}

    def of_nodes(
        self, nodes: Sequence[NodeProto], outputs: Sequence[str], values: ChainMap[str, bytes], opset: int, depth: int
    ) -> tuple[bytes, ...]:
        """Also adds what the nodes compute to `values`."""
        require(depth <= _MAX_DEPTH, "its functions call each other in a cycle, or absurdly deep")
        found = {}
        # Nodes that no output needs come last, so that a fault among them refuses no file.
        for index in dict.fromkeys([*schedule(nodes, outputs), *range(len(nodes))]):
            node = nodes[index]
            if function := self.functions.get((node.domain, node.op_type, node.overload)):
                kind = self.of_function(function, opset, depth)
            else:
                kind = digest("" if node.domain in schemas.STANDARD_DOMAINS else node.domain, node.op_type, opset)
            attributes = self.of_attributes(node.attribute, values, opset, depth)
            found[index] = digest(kind, attributes, _read(node.input, values), [bool(name) for name in node.output])
            values.update({name: digest("output", k, found[index]) for k, name in enumerate(node.output) if name})
        return tuple(found[index] for index in range(len(nodes)))

    def of_function(self, function: FunctionProto, opset: int, depth: int) -> bytes:
        opset = schemas.standard_opset(function.opset_import) or opset
        key = id(function), opset
        if key not in self.known:
            values = ChainMap({name: digest("input", k) for k, name in enumerate(function.input)})
            defaults = self.of_attributes(function.attribute_proto, values, opset, depth + 1)
            self.of_nodes(function.node, function.output, values, opset, depth + 1)
            self.known[key] = digest(defaults, _read(function.output, values))
        return self.known[key]

    def of_attributes(
        self, attributes: Iterable[AttributeProto], values: ChainMap[str, bytes], opset: int, depth: int
    ) -> bytes:
        found = []
        for attribute in attributes:
            if attribute.type == AttributeProto.GRAPH and not attribute.ref_attr_name:
                graph = attribute.g
                inner = values.new_child(_constants(graph) | _inputs(graph.input, len(values.maps)))
                outputs = [output.name for output in graph.output]
                self.of_nodes(graph.node, outputs, inner, opset, depth + 1)
                setting = _read(outputs, inner)
            else:
                setting = _setting(attribute)
            found.append(digest(attribute.name, attribute.type, attribute.ref_attr_name, setting))
        return digest(*sorted(found))


def _read(names: Iterable[str], values: Mapping[str, bytes]) -> bytes:
    return digest(*(values.get(name, b"") for name in names))


def _inputs(entries: Iterable[ValueInfoProto], nesting: int) -> dict[str, bytes]:
    """`nesting` tells a body's inputs from those of the graphs around it."""
    return {each.name: digest("input", k, nesting, each.type.tensor_type.elem_type) for k, each in enumerate(entries)}


def _constants(graph: GraphProto) -> dict[str, bytes]:
    return {proto.name: digest("constant", storage.canonical_bytes(proto)) for proto in graph.initializer}


def _setting(attribute: AttributeProto) -> bytes:
    tensor = b""
    if attribute.type == AttributeProto.TENSOR:
        # A tensor that cannot be read has been refused already, unless its node never runs.
        with suppress(GradletError):
            tensor = storage.canonical_bytes(attribute.t)
    numbers = attribute.f, attribute.i, list(attribute.floats), list(attribute.ints)
    return digest(*numbers, attribute.s, digest(*attribute.strings), tensor)
