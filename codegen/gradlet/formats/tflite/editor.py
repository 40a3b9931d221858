"""Changing the object tree of a TFLite or Circle file, and packing it again."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import flatbuffers
import numpy as np
from circle_schema import circle

from gradlet.formats.tflite.file import File, Table, reorder_subgraphs, table, text
from gradlet.formats.tflite.signatures import reached_from, signatures
from gradlet.formats.tflite.subgraph import ABSENT
from gradlet.ir import Array, require

_BUFFER_ALIGNMENT = 16
_BY_NUMBER = (b"OfflineMemoryAllocation", b"model_control_dependencies")
"""Metadata that go by the numbers of tensors or ops: TFLite Micro's ready-made memory plan, and an order of ops."""


def type_code(dtype: str) -> int:
    return int(getattr(circle.TensorType.TensorType, dtype.upper()))


def indices(vector: Iterable[int] | None) -> list[int]:
    return [] if vector is None else [int(index) for index in vector]


class _AlignedBuffer:
    """The schema asks for an alignment that the generated bindings ignore. Runtimes use weights where they lie."""

    def __init__(self, content: bytes | memoryview) -> None:
        self.data = np.frombuffer(content, np.uint8)

    def Pack(self, builder: Any) -> int:
        if self.data.size:
            builder.Prep(_BUFFER_ALIGNMENT, self.data.size)
        return int(table("Buffer", data=self.data if self.data.size else None).Pack(builder))


class Editor:
    def __init__(self, file: File) -> None:
        self.file = file
        self.tree = file.tree
        self.tree.buffers = [_AlignedBuffer(file.buffer(index)) for index in range(len(self.tree.buffers or [0]))]
        for graph in self.tree.subgraphs:
            graph.operators = graph.operators or []
            for holder in (graph, *graph.operators):
                holder.inputs, holder.outputs = indices(holder.inputs), indices(holder.outputs)
            for tensor in graph.tensors or []:
                # Some converters gave a bias the axis of its weight, which LiteRT now refuses.
                if tensor.quantization and len(indices(tensor.shape)) == 1:
                    tensor.quantization.quantizedDimension = 0
        self.is_restructured = False
        self._called = self._reached()

    def add_buffer(self, content: bytes) -> int:
        self.tree.buffers.append(_AlignedBuffer(content))
        return len(self.tree.buffers) - 1

    def store(self, tensor: Table, values: Array) -> None:
        """In a buffer of its own, since tensors with equal values may share one."""
        tensor.buffer = self.add_buffer(values.astype(values.dtype.newbyteorder("<")).tobytes())

    def add_tensor(self, graph: Table, name: str, shape: Sequence[int], dtype: str = "float32") -> int:
        graph.tensors.append(table("Tensor", name=name.encode(), shape=list(shape), type=type_code(dtype)))
        self.is_restructured = True
        return len(graph.tensors) - 1

    def add_constant(self, graph: Table, name: str, values: Array) -> int:
        index = self.add_tensor(graph, name, values.shape, values.dtype.name)
        self.store(graph.tensors[index], values)
        return index

    def opcode(self, kind: str, version: int = 1) -> int:
        """For a builtin whose code fits the old one-byte field."""
        codes = self.tree.operatorCodes
        for index, entry in enumerate(codes):
            if self.file.operator_name(index) == kind and entry.version == version:
                return index
        code = getattr(circle.BuiltinOperator.BuiltinOperator, kind)
        codes.append(table("OperatorCode", builtinCode=code, deprecatedBuiltinCode=code, version=version))
        return len(codes) - 1

    def prune(self) -> list[str]:
        """Drops the ops and tensors that nothing reads any more. Returns notes."""
        for number, graph in enumerate(self.tree.subgraphs):
            needed = {*graph.inputs, *graph.outputs}
            kept = []
            for operator in reversed(graph.operators):
                # An op without outputs, such as another signature's ASSIGN_VARIABLE, is there for its effect.
                if not operator.outputs or needed.intersection(operator.outputs):
                    needed.update(operator.inputs, operator.outputs, indices(operator.intermediates))
                    kept.append(operator)
            graph.operators = kept[::-1]
            self._keep_tensors(number, sorted(needed - {ABSENT}))
        entries = self.tree.metadata or []
        self.tree.metadata = [entry for entry in entries if entry.name not in _BY_NUMBER] or None
        stale = (text(entry.name) for entry in entries if entry.name in _BY_NUMBER)
        return [f"its {name} metadata are dropped, since tensors and ops have other numbers" for name in stale]

    def redirect_outputs(self, old: int, new: int) -> None:
        """In the signatures of the main subgraph."""
        for signature in self.tree.signatureDefs or []:
            for port in signature.outputs or [] if signature.subgraphIndex == 0 else []:
                port.tensorIndex = new if port.tensorIndex == old else port.tensorIndex

    def keep_outputs(self, kept: list[int]) -> None:
        self.tree.subgraphs[0].outputs = kept
        for signature in self.tree.signatureDefs or []:
            if signature.subgraphIndex == 0:
                signature.outputs = [port for port in signature.outputs or [] if port.tensorIndex in kept]

    def redirect_signatures(self, subgraph: int, new_index: Mapping[int, int]) -> None:
        for signature in self.tree.signatureDefs or []:
            if signature.subgraphIndex == subgraph:
                for port in (signature.inputs or []) + (signature.outputs or []):
                    port.tensorIndex = new_index.get(port.tensorIndex, port.tensorIndex)

    def packed(self) -> bytes:
        """With the subgraphs in the file's order again. That ends the editing."""
        tree, dead = self.tree, self._called - self._reached()
        reorder_subgraphs(tree, [index for index in self.file.order() if index not in dead])
        if self.is_restructured:
            self._drop_idle_opcodes()
        holders = [*(tensor for graph in tree.subgraphs for tensor in graph.tensors or []), *(tree.metadata or [])]
        used = sorted({0, *(holder.buffer for holder in holders), *indices(tree.metadataBuffer)})
        new_index = {old: new for new, old in enumerate(old for old in used if old < len(tree.buffers))}
        tree.buffers = [tree.buffers[old] for old in new_index]
        for holder in holders:
            holder.buffer = new_index.get(holder.buffer, 0)
        tree.metadataBuffer = [new_index.get(old, 0) for old in indices(tree.metadataBuffer)] or None
        builder = flatbuffers.Builder(len(self.file.content) + 1024)
        builder.Finish(tree.Pack(builder), self.file.content[4:8])
        return bytes(builder.Output())

    def _reached(self) -> set[int]:
        return {index for start in signatures(self.file).values() for index in reached_from(self.tree, start)}

    def _drop_idle_opcodes(self) -> None:
        """A runtime looks up every code that is listed, whether or not an op has it."""
        operators = [operator for graph in self.tree.subgraphs for operator in graph.operators]
        codes, used = self.tree.operatorCodes or [], sorted({operator.opcodeIndex for operator in operators})
        require(max(used, default=-1) < len(codes), "an op has no operator code, so the file is damaged")
        self.tree.operatorCodes = [codes[old] for old in used]
        for operator in operators:
            operator.opcodeIndex = used.index(operator.opcodeIndex)

    def _keep_tensors(self, number: int, kept: list[int]) -> None:
        graph = self.tree.subgraphs[number]
        new_index = {old: new for new, old in enumerate(kept)} | {ABSENT: ABSENT}
        graph.tensors = [graph.tensors[old] for old in kept]
        for holder in (graph, *graph.operators):
            holder.inputs = [new_index[old] for old in holder.inputs]
            holder.outputs = [new_index[old] for old in holder.outputs]
        for operator in graph.operators:
            operator.intermediates = [new_index[old] for old in indices(operator.intermediates)] or None
        self.redirect_signatures(number, new_index)
        taken: set[str] = set()
        for tensor in graph.tensors:
            while tensor.name and text(tensor.name) in taken:
                tensor.name += b"'"
            taken.add(text(tensor.name))
