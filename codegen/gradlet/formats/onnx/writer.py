"""Writes trained weights back into an ONNX file."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from onnx import AttributeProto, GraphProto, NodeProto, TensorProto, helper, numpy_helper

from gradlet.errors import GradletError
from gradlet.formats.changes import Changes, NewBias, Rewrite, Written, cannot_separate
from gradlet.formats.onnx import dynamic, ml, storage
from gradlet.formats.onnx.bias import write_bias
from gradlet.formats.onnx.editor import Editor
from gradlet.formats.onnx.head import write_head, write_prelude
from gradlet.formats.onnx.labels import write_labels
from gradlet.formats.onnx.schedule import captures
from gradlet.ir import Array

_PASS_THROUGH = ("Identity", "Cast", "CastLike", "DequantizeLinear")
"""What the reader looks through, on the way from a constant to its use."""
Holder = TensorProto | NodeProto


def write_onnx(content: bytes, folder: Path, changes: Changes) -> Written:
    model = storage.parse(content)
    notes = ["its external data is now inside the file"] if storage.load_external_data(model, folder) else []
    floated = dynamic.make_float(model.graph, _changed_ops(changes))
    editor = Editor(model)
    editor.is_restructured = bool(floated)
    writer = _Writer(editor)
    for rewrite in changes.rewrites:
        writer.write(rewrite)
    for bias in changes.biases:
        writer.add(bias)
    if floated:
        dynamic.split_biases(editor, floated)
        notes.append(f"{len(floated)} dynamically quantised layers are now float32, so no learning is lost")
    if head := changes.head:
        write_head(editor, head)
    for prelude in changes.preludes:
        write_prelude(editor, prelude)
    if leave_training_mode(editor):
        notes.append("BatchNormalization and Dropout are now in inference mode, as they are in predict")
    if writer.widened:
        notes.append(f"{writer.widened} trained tensors that were stored narrower are float32, so no learning is lost")
    if writer.rounded:
        notes.append(f"{writer.rounded} trained tensors are rounded to the 16 bits that this model computes in")
    notes += write_labels(model, changes.labels, head if head and head.is_fresh else None)
    editor.finish()
    return Written(model.SerializeToString(), tuple(notes), bool(writer.rounded))


def _changed_ops(changes: Changes) -> set[int]:
    layers = [*(bias.layer for bias in changes.biases), changes.head and changes.head.replaces]
    return {site[1] for each in changes.rewrites for site in each.sites} | {each.index for each in layers if each}


class _Writer:
    def __init__(self, editor: Editor) -> None:
        self.editor = editor
        self.graph = editor.graph
        self.holders = dict(_holders(self.graph, ""))
        self.stored = {key: _proto_of(holder).data_type for key, holder in self.holders.items()}
        self.producers = {name: node for node in self.graph.node for name in node.output}
        self.outputs = {output.name for output in self.graph.output}
        # A slot of None is every read inside the node's own graphs, which sites do not tell apart.
        self.readers: defaultdict[str, list[tuple[int, int | None]]] = defaultdict(list)
        for index, node in enumerate(self.graph.node):
            for slot, name in enumerate(node.input):
                self.readers[name].append((index, slot))
            for name in captures(node):
                self.readers[name].append((index, None))
        self.local = {*self.producers, *(proto.name for proto in self.graph.initializer)}
        self.in_attributes = {
            ml.attribute_key(node, name): (node, name)
            for node in self.graph.node
            for name in ml.attribute_weights(node)
        }
        self.claimed: set[tuple[str, int, int | None]] = set()
        self.widened = self.rounded = 0

    def write(self, rewrite: Rewrite) -> None:
        key, nodes = rewrite.key, self.graph.node
        if key in self.in_attributes:
            ml.store_weight(*self.in_attributes[key], rewrite.values)
            return
        sites = {(index, slot if slot < len(nodes[index].input) else None) for _, index, slot in rewrite.sites}
        if self.claimed.intersection(claims := {(key, *site) for site in sites}):
            raise cannot_separate(rewrite)
        self.claimed |= claims
        reads = list(self._reads(key, sites)) if key in self.local else []
        is_whole = all((index, slot) in sites for _, index, slot in reads)
        is_encoded = rewrite.values.dtype != np.float32
        if is_whole and (is_encoded or all(self._type(name) == self.stored[key] for name, _, _ in reads)):
            _store(self.holders[key], self._in_type(rewrite, self.stored[key]))
            return
        made: dict[str, str] = {}
        for name, index, slot in sorted((read for read in reads if read[1:] in sites), key=lambda read: read[1]):
            if name not in made:
                made[name] = self._encoded_copy(rewrite, name, index) if is_encoded else self._real_copy(rewrite, name)
            if slot is not None:
                nodes[index].input[slot] = made[name]
                continue
            for inner in storage.nodes_within(nodes[index]):
                inner.input[:] = [made[name] if read == name else read for read in inner.input]

    def add(self, bias: NewBias) -> None:
        kind = self._type(self.graph.node[bias.layer.index].input[1])
        write_bias(self.editor, replace(bias, values=self._in_type(bias, kind)))

    def _reads(self, name: str, sites: set[tuple[int, int | None]]) -> Iterator[tuple[str, int, int | None]]:
        """Where a constant's values are used, and under which name. The graph's outputs count as node -1."""
        if name in self.outputs:
            yield name, -1, None
        for index, slot in self.readers[name]:
            node = self.graph.node[index]
            if node.op_type in _PASS_THROUGH and slot == 0 and (index, slot) not in sites:
                yield from self._reads(node.output[0], sites)
            elif node.op_type not in ("Shape", "Size") and (node.op_type, slot) != ("CastLike", 1):
                yield name, index, slot

    def _type(self, name: str) -> int:
        """Of a constant, as it is handed on under this name."""
        if name in self.stored:
            return int(self.stored[name])
        node = self.producers.get(name)
        if node is None or node.op_type not in _PASS_THROUGH:
            inputs = (entry.type.tensor_type.elem_type for entry in self.graph.input)
            return int(next((kind for kind in inputs if kind in storage.REAL_TYPES), TensorProto.FLOAT))
        if kind := next((each.i for each in node.attribute if each.name in ("to", "output_dtype")), 0):
            return int(kind)
        return self._type(node.input[0 if node.op_type == "Identity" else 1])

    def _in_type(self, rewrite: Rewrite | NewBias, kind: int) -> Array:
        if rewrite.values.dtype != np.float32:
            return rewrite.values
        with np.errstate(over="ignore"):
            values = rewrite.values.astype(helper.tensor_dtype_to_np_dtype(kind))
        if kind not in storage.REAL_TYPES or not np.isfinite(values.astype(np.float32)).all():
            stored_as = TensorProto.DataType.Name(kind)
            raise GradletError(f"{rewrite.name!r} does not fit its type, {stored_as}; train a float32 export instead")
        if values.itemsize < 4:
            self.rounded += 1
        return values

    def _real_copy(self, rewrite: Rewrite, name: str) -> str:
        kind = self._type(name)
        if kind == TensorProto.FLOAT and self.stored[rewrite.key] not in (TensorProto.FLOAT, TensorProto.DOUBLE):
            self.widened += 1
        return self.editor.add_initializer(rewrite.name, self._in_type(rewrite, kind))

    def _encoded_copy(self, rewrite: Rewrite, name: str, before: int) -> str:
        """The new integers, behind copies of the nodes that dequantise the old."""
        if name == rewrite.key:
            return self.editor.add_initializer(rewrite.name, rewrite.values)
        node = NodeProto()
        node.CopyFrom(self.producers[name])
        node.input[0] = self._encoded_copy(rewrite, node.input[0], before)
        node.name = node.output[0] = self.editor.fresh_name(name)
        return self.editor.add_node(node, before)


def _holders(graph: GraphProto, prefix: str, main_index: int | None = None) -> Iterator[tuple[str, Holder]]:
    """Each constant, by the key that the reader gives it."""
    yield from ((prefix + proto.name, proto) for proto in graph.initializer)
    for index, node in enumerate(graph.node):
        if node.op_type == "Constant" and node.output and len(node.attribute) == 1:
            yield prefix + node.output[0], node
        outermost = index if main_index is None else main_index
        for attribute in (each for each in node.attribute if each.type == AttributeProto.GRAPH):
            branch = attribute.name if node.op_type == "If" else ""
            yield from _holders(attribute.g, f"{prefix}{outermost}/{branch}{attribute.g.name}/", outermost)


def _proto_of(holder: Holder) -> TensorProto:
    return holder if isinstance(holder, TensorProto) else storage.constant_of(holder)


def _store(holder: Holder, values: Array) -> None:
    if isinstance(holder, TensorProto):
        stored = numpy_helper.from_array(values, holder.name)
        stored.metadata_props.extend(holder.metadata_props)
        if holder.doc_string:
            stored.doc_string = holder.doc_string
        holder.CopyFrom(stored)
    else:
        holder.attribute[0].CopyFrom(helper.make_attribute("value", numpy_helper.from_array(values)))


def leave_training_mode(editor: Editor) -> bool:
    """A runtime would otherwise normalise by the batch and drop at random, and ignore the running averages."""
    was_training = False
    for node in storage.nodes_within(editor.graph):
        if node.op_type == "Dropout" and any(node.input[2:]):
            del node.input[2:]
            was_training = True
        elif node.op_type == "BatchNormalization":
            modes = [each for each in node.attribute if each.name == "training_mode" and each.i]
            was_training |= bool(modes or node.output[1:])
            del node.output[1:]
            for mode in modes:
                mode.i = 0
    editor.is_restructured |= was_training
    return was_training
