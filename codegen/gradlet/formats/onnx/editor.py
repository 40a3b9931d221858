"""Changing the main graph of an ONNX file."""

import itertools
from collections.abc import Sequence
from typing import Any

from onnx import GraphProto, ModelProto, NodeProto, helper, numpy_helper

from gradlet.formats.onnx import schemas
from gradlet.formats.onnx.schedule import reads, schedule
from gradlet.formats.onnx.storage import nodes_within, walk
from gradlet.ir import Array

_FIRST_IR_WITH_FREE_INITIALIZERS = 4
_CODING = ("QuantizeLinear", "DequantizeLinear")


class Editor:
    """The file's own nodes keep their places until `finish`, so that op indices stay good."""

    def __init__(self, model: ModelProto) -> None:
        self.model = model
        self.graph = model.graph
        self.opset = schemas.opset_of(model)
        self.is_restructured = False
        self._added: dict[int, list[NodeProto]] = {}
        self._taken: set[str] = set()
        for graph in (part for part in walk(self.graph) if isinstance(part, GraphProto)):
            self._taken.update(entry.name for entry in (*graph.input, *graph.initializer))
            self._taken.update(name for node in graph.node for name in node.output)

    def fresh_name(self, stem: str) -> str:
        numbered = (f"{stem}_{number}" for number in itertools.count(1))
        name = next(each for each in itertools.chain([stem], numbered) if each not in self._taken)
        self._taken.add(name)
        return name

    def add_initializer(self, name: str, values: Array) -> str:
        proto = numpy_helper.from_array(values, self.fresh_name(name))
        self.graph.initializer.append(proto)
        if self.model.ir_version < _FIRST_IR_WITH_FREE_INITIALIZERS:
            self.graph.input.append(helper.make_tensor_value_info(proto.name, proto.data_type, values.shape))
        self.is_restructured = True
        return str(proto.name)

    def add_node(self, node: NodeProto, before: int | None = None) -> str:
        self._added.setdefault(len(self.graph.node) if before is None else before, []).append(node)
        self.is_restructured = True
        return str(node.output[0])

    def append(
        self, kind: str, inputs: Sequence[str], output: str | None = None, before: int | None = None, **attributes: Any
    ) -> str:
        name = self.fresh_name(f"classifier/{kind}")
        if kind in _CODING:
            # Below opset 21, only onnxruntime's own pair takes 16 bits.
            domains = (each.domain for each in self.graph.node if each.op_type in _CODING)
            attributes["domain"] = next(filter(None, domains), None)
        return self.add_node(helper.make_node(kind, inputs, [output or name], name, **attributes), before)

    def nodes(self) -> list[NodeProto]:
        """Those of the main graph, with the new ones in their places."""
        own = self.graph.node
        return [node for k in range(len(own) + 1) for node in (*self._added.get(k, []), *own[k : k + 1])]

    def append_sum(self, index: int, addend: str) -> None:
        """Adds to the result of one of the file's nodes, which hands its name on to the sum."""
        node = self.graph.node[index]
        product = self.fresh_name(f"{node.output[0]}/product")
        self.add_node(helper.make_node("Add", [product, addend], node.output), index + 1)
        node.output[0] = product

    def rename(self, old: str, new: str) -> None:
        """Wherever a node makes or reads it."""
        for node in itertools.chain(nodes_within(self.graph), *self._added.values()):
            for names in (node.input, node.output):
                names[:] = [new if name == old else name for name in names]

    def finish(self) -> None:
        """Puts the new nodes in, and drops what nothing reads any more."""
        if not self.is_restructured:
            return
        graph, imports = self.graph, self.model.opset_import
        if schemas.standard_opset(imports) != self.opset:
            others = [entry for entry in imports if entry.domain not in schemas.STANDARD_DOMAINS]
            _replace(imports, [*others, helper.make_opsetid("", self.opset)])
        nodes = self.nodes()
        outputs = {output.name for output in graph.output}
        kept = [nodes[index] for index in sorted(schedule(nodes, outputs))]
        needed = outputs.union(*map(reads, kept))
        unread = {proto.name for proto in graph.initializer} - needed
        inner = needed - outputs
        _replace(graph.node, kept)
        _replace(graph.initializer, [proto for proto in graph.initializer if proto.name in needed])
        _replace(graph.input, [entry for entry in graph.input if entry.name not in unread])
        _replace(graph.value_info, [entry for entry in graph.value_info if entry.name in inner])
        annotations = graph.quantization_annotation
        _replace(annotations, [entry for entry in annotations if entry.tensor_name in needed])


def _replace(field: Any, messages: Sequence[Any]) -> None:
    copies = [type(message).FromString(message.SerializeToString()) for message in messages]
    del field[:]
    field.extend(copies)
