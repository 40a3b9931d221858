"""The wiring of a file's subgraphs, checked once so that translators can rely on it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable
from dataclasses import dataclass
from functools import cached_property

from gradlet.formats.tflite import sparse, tensors
from gradlet.formats.tflite.file import File, Table, callees, text
from gradlet.ir import Array, Source, Tensor, limits, require

ABSENT = -1
"""In place of a tensor's index: an optional input that is left out."""
Variable = tuple[bytes, bytes]
"""A resource variable's container and name."""
_UNPACKING = ("DENSIFY", "DEQUANTIZE")
_MAX_PORTS = 512
_MAX_NAME_BYTES = 1 << 16
_MAX_WORK = 10 * limits.MAX_NODES


@dataclass(frozen=True, eq=False)
class Operator:
    index: int
    kind: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    intermediates: tuple[int, ...]
    options: Table
    custom_options: Array | None = None


class Document:
    """A file, its subgraphs as they are asked for, and a bound on the work that reading it may cause."""

    def __init__(self, file: File) -> None:
        self.file = file
        self._subgraphs: dict[int, Subgraph] = {}
        self._work = 0
        self._nbytes = 0

    def subgraph(self, index: int) -> Subgraph:
        require(0 <= index < len(self.file.tree.subgraphs), f"subgraph {index} does not exist, so the file is damaged")
        if index not in self._subgraphs:
            self._subgraphs[index] = Subgraph(self, index)
        return self._subgraphs[index]

    def spend(self, steps: int = 0, nbytes: int = 0) -> None:
        """Tables can be shared and loops can be long, so a small file could otherwise ask for any time or memory."""
        self._work += steps
        self._nbytes += nbytes
        require(self._work <= _MAX_WORK, "the graph is absurdly large")
        require(self._nbytes <= limits.MAX_FILE_BYTES, "the constants are absurdly large")


class Subgraph:
    def __init__(self, document: Document, index: int) -> None:
        self.document = document
        self.index = index
        table = document.file.tree.subgraphs[index]
        self.tensors: list[Table] = table.tensors or []
        self.inputs = self._indices(table.inputs)
        self.outputs = self._indices(table.outputs)
        ports = max(len(self.inputs), len(self.outputs))
        require(ports <= _MAX_PORTS, f"a graph has over {_MAX_PORTS} inputs or outputs")
        self.operators = [
            Operator(
                position,
                document.file.operator_name(operator.opcodeIndex),
                self._indices(operator.inputs, lowest=ABSENT),
                self._indices(operator.outputs),
                self._indices(operator.intermediates),
                operator.builtinOptions or operator.builtinOptions2,
                operator.customOptions,
            )
            for position, operator in enumerate(table.operators or [])
        ]
        self.producers: dict[int, Operator] = {}
        self.readers: defaultdict[int, list[Operator]] = defaultdict(list)
        self._link()
        self._declared: dict[int, Tensor] = {}
        self._constants: dict[tuple[int, bool], Tensor] = {}

    def name(self, tensor: int) -> str:
        return text((self.tensors[tensor].name or b"")[:_MAX_NAME_BYTES]) or f"tensor_{tensor}"

    def source(self, operator: Operator) -> Source:
        return Source(operator.index, operator.kind, self.name(operator.outputs[0]) if operator.outputs else "")

    def declared(self, tensor: int) -> Tensor:
        if tensor not in self._declared:
            found = self._declared[tensor] = tensors.describe(self.tensors[tensor], self.name(tensor))
            self.document.spend(nbytes=16 * len(found.quant.scales) if found.quant else 0)
        return self._declared[tensor]

    def widen(self, tensor: int) -> None:
        """Has a tensor computed in float32, whatever the file declares."""
        self._declared[tensor] = Tensor(self.name(tensor), tensors.extents(self.tensors[tensor].shape, ""))

    def is_list(self, tensor: int) -> bool:
        return tensors.type_of(self.tensors[tensor]) == "variant"

    def constant(self, tensor: int, as_float: bool = False) -> Tensor:
        """A tensor that the file stores. `as_float` dequantises it."""
        declared = self.declared(tensor)
        key = (tensor, as_float and declared.quant is not None)
        if key not in self._constants:
            stored = self.document.file.buffer(self.tensors[tensor].buffer)
            if sparsity := self.tensors[tensor].sparsity:
                stored = sparse.densified(sparsity, declared, stored)
            require(len(stored) or not declared.size, f"nothing computes or stores tensor {declared.name!r}")
            found = tensors.with_data(declared, stored)
            found = self._constants[key] = tensors.dequantized(found) if as_float else found
            self.document.spend(nbytes=found.nbytes)
        return self._constants[key]

    def variable(self, tensor: int) -> Variable | None:
        """The one that a tensor is the handle of."""
        handle = self.producers.get(tensor)
        if not handle or handle.kind != "VAR_HANDLE" or not hasattr(handle.options, "sharedName"):
            return None
        return handle.options.container or b"", handle.options.sharedName or b""

    @cached_property
    def assignments(self) -> dict[Variable | None, Operator]:
        """The last of each variable."""
        return {self.variable(op.inputs[0]): op for op in self.operators if op.kind == "ASSIGN_VARIABLE" and op.inputs}

    @cached_property
    def initialisers(self) -> list[Operator]:
        return [operator for operator in self.operators if operator.kind == "CALL_ONCE"]

    def unpacked_from(self, tensor: int) -> int:
        while (producer := self.producers.get(tensor)) and producer.kind in _UNPACKING and producer.inputs:
            tensor = producer.inputs[0]
        return tensor

    def handed_on(self, reader: Operator, slot: int) -> list[tuple[Subgraph, int, int | None]]:
        """The tensors that stand for an op's input, if it only unpacks that or gives it to its subgraphs.

        A loop's body comes with the position at which it returns the input.
        """
        called = {name: self.document.subgraph(index) for name, index in callees(reader.options).items()}
        if reader.kind in _UNPACKING:
            return [(self, tensor, None) for tensor in reader.outputs]
        if reader.kind == "IF" and slot:
            return [(graph, tensor, None) for graph in called.values() for tensor in graph.inputs[slot - 1 : slot]]
        if reader.kind != "WHILE" or called.keys() != {"condSubgraphIndex", "bodySubgraphIndex"}:
            return []
        cond, body = called["condSubgraphIndex"], called["bodySubgraphIndex"]
        has_slot = all(slot < len(ports) for ports in (cond.inputs, body.inputs, body.outputs, reader.outputs))
        if not has_slot or body.inputs[slot] != body.outputs[slot]:
            return []
        return [(cond, cond.inputs[slot], None), (body, body.inputs[slot], slot), (self, reader.outputs[slot], None)]

    def sole_reader(self, tensor: int) -> Operator | None:
        readers = self.readers[tensor]
        return readers[0] if len(readers) == 1 and tensor not in self.outputs else None

    def needed_for(self, wanted: Iterable[int], known: Container[int] = ()) -> list[Operator]:
        """In order, the ops that compute the wanted tensors from the known ones."""
        found: set[Operator] = set()
        pending = list(wanted)
        while pending:
            tensor = pending.pop()
            operator = self.producers.get(tensor)
            if operator and tensor not in known and operator not in found:
                self.document.spend(len(operator.inputs))
                found.add(operator)
                pending += operator.inputs
        return sorted(found, key=lambda operator: operator.index)

    def _indices(self, vector: Array | None, lowest: int = 0) -> tuple[int, ...]:
        if vector is None:
            return ()
        self.document.spend(len(vector))
        indices = tuple(vector.tolist())
        valid = all(lowest <= index < len(self.tensors) for index in indices)
        require(valid, "it refers to a tensor that does not exist, so the file is damaged")
        return indices

    def _link(self) -> None:
        settled = set(self.inputs)
        require(len(settled) == len(self.inputs), "an input is listed twice, so the file is damaged")
        for operator in self.operators:
            settled.update(operator.inputs)
            for tensor in operator.inputs:
                self.readers[tensor].append(operator)
            for tensor in operator.outputs:
                clash = f"op {operator.index} ({operator.kind}) writes {self.name(tensor)!r}, which is already in use"
                require(tensor not in settled, f"{clash}: the graph has a cycle or the file is damaged")
                settled.add(tensor)
                self.producers[tensor] = operator
