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


class Editor:
    """The file's own nodes keep their places until `finish`, so that op indices stay good."""

    def __init__(self, model: ModelProto) -> None:
        self.model = model
        self.graph = model.graph
        self.opset = schemas.check_opset(schemas.standard_opset(model.opset_import))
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
        return self.add_node(helper.make_node(kind, inputs, [output or name], name, **attributes), before)

    def rename(self, old: str, new: str) -> None:
        """Wherever a node makes or reads it."""
        for node in itertools.chain(nodes_within(self.graph), *self._added.values()):
            for names in (node.input, node.output):
                names[:] = [new if name == old else name for name in names]

    def finish(self) -> None:
        """Puts the new nodes in, and drops what nothing reads any more."""
        if not self.is_restructured:
            return
        graph = self.graph
        nodes = []
        for index in range(len(graph.node) + 1):
            nodes += [*self._added.get(index, []), *graph.node[index : index + 1]]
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
