"""A TFLite or Circle file as the object tree of `circle_schema`, which both formats fit."""

import hashlib
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from circle_schema import circle
from flatbuffers.number_types import Int8Flags

from gradlet.errors import GradletError
from gradlet.ir import limits, require

Table = Any
"""An object of the generated bindings, which have no type annotations."""

SAME, VALID = 0, 1
_MAX_TABLES = 4 * limits.MAX_NODES
_EXTENDED_OPCODE = 127
_DATA_FORMAT, _CHANNELS_FIRST = 14, 1


def table(kind: str, **fields: Any) -> Table:
    """A table of the schema, with defaults in its other fields."""
    made = getattr(getattr(circle, kind), f"{kind}T")()
    vars(made).update(fields)
    return made


def enum_names(enum: str) -> dict[int, str]:
    members = vars(getattr(getattr(circle, enum), enum))
    return {value: name for name, value in members.items() if not name.startswith("_")}


_OPERATOR_NAMES = enum_names("BuiltinOperator")


@dataclass(frozen=True)
class File:
    content: bytes
    tree: Table
    """A `ModelT`. Its arrays are read-only views of `content`; an absent vector is None."""
    main: int = 0
    """The subgraph of the file that has changed places with the first one in `tree`."""

    def order(self) -> list[int]:
        """The number that each subgraph of the file has in `tree`, and the other way round."""
        return [{0: self.main, self.main: 0}.get(index, index) for index in range(len(self.tree.subgraphs))]

    def buffer(self, index: int) -> memoryview:
        """A buffer's bytes, whether they lie inside the FlatBuffer or behind it."""
        buffers = self.tree.buffers or []
        if index == 0 and not buffers:
            return memoryview(b"")
        require(index < len(buffers), f"buffer {index} does not exist, so the file is damaged")
        buffer = buffers[index]
        if buffer.offset > 1:
            require(buffer.offset + buffer.size <= len(self.content), "the file is cut short; copy or export it again")
            return memoryview(self.content)[buffer.offset : buffer.offset + buffer.size]
        return memoryview(b"" if buffer.data is None else buffer.data)

    def metadata(self, name: str) -> bytes | None:
        found = (entry for entry in self.tree.metadata or [] if entry.name == name.encode())
        return next((bytes(self.buffer(entry.buffer)) for entry in found), None)

    def operator_name(self, opcode: int) -> str:
        codes = self.tree.operatorCodes or []
        require(opcode < len(codes), "an op has no operator code, so the file is damaged")
        entry = codes[opcode]
        # Old writers fill in only the byte, and a few new ones only the word. Circle's own codes are negative.
        short = entry.deprecatedBuiltinCode
        code = entry.builtinCode if short in (0, _EXTENDED_OPCODE) else short
        name = _OPERATOR_NAMES.get(code, f"BUILTIN_{code}")
        return f"CUSTOM {text(entry.customCode)[:80]!r}" if name == "CUSTOM" else name

    def fingerprint(self) -> bytes:
        """SHA-256 over the buffers that tensors refer to, in the file's order."""
        used = {tensor.buffer for graph in self.tree.subgraphs for tensor in graph.tensors or []}
        buffers = [self.buffer(index) for index in sorted(used)]
        require(sum(map(len, buffers)) <= 2 * limits.MAX_FILE_BYTES, "its buffers overlap, so the file is damaged")
        digest = hashlib.sha256()
        for buffer in buffers:
            digest.update(buffer)
        return digest.digest()


def callees(options: Table) -> dict[str, int]:
    """The subgraphs that an op's options name, by field."""
    return {name: index for name, index in vars(options).items() if name.endswith("SubgraphIndex")} if options else {}


def reorder_subgraphs(tree: Table, order: Sequence[int]) -> None:
    """Keeps these subgraphs, in this order."""
    new_index = {old: new for new, old in enumerate(order)}
    tree.subgraphs = [tree.subgraphs[old] for old in order]
    for signature in tree.signatureDefs or []:
        signature.subgraphIndex = new_index[signature.subgraphIndex]
    for operator in (operator for graph in tree.subgraphs for operator in graph.operators or []):
        options = operator.builtinOptions or operator.builtinOptions2
        for name, index in callees(options).items():
            setattr(options, name, new_index.get(index, index))


def text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="replace")


def parse(content: bytes) -> File:
    with reading_flatbuffer("the file is damaged or cut short; copy or export it again"):
        root = circle.Model.Model.GetRootAs(_MeteredBytes(content), 0)
        _check_table_counts(root)
        file = File(content, circle.Model.ModelT.InitFromObj(root))
        require(file.tree.subgraphs, "the file holds no graph; export it again")
        # Old Circle schemas keep a data format in the slot where TFLite has a debug index.
        if content[4:8] == b"CIR0" and root.Subgraphs(0)._tab.GetSlot(_DATA_FORMAT, 0, Int8Flags) == _CHANNELS_FIRST:
            raise GradletError("Circle's CHANNELS_FIRST data format is not supported; export it channels-last")
    return file


@contextmanager
def reading_flatbuffer(complaint: str) -> Iterator[None]:
    """The bindings verify nothing: a bad offset surfaces as whichever of these errors it happens to cause."""
    try:
        yield
    except (struct.error, TypeError, ValueError, IndexError, OverflowError):
        raise GradletError(complaint) from None


class _MeteredBytes(bytes):
    """The bindings copy each string by slicing. Many tables may point at one huge string, so the total is capped."""

    copied = 0

    def __getitem__(self, key: Any) -> Any:
        part = super().__getitem__(key)
        self.copied += len(part) if isinstance(part, bytes) else 0
        require(self.copied <= len(self) + (32 << 20), "its names are absurdly long, so the file is damaged")
        return part


def _check_table_counts(root: Table) -> None:
    """Unpacking makes an object per table, so a damaged vector length has to be caught before it."""
    total = 0

    def counted(length: int) -> range:
        nonlocal total
        total += length
        require(total <= _MAX_TABLES, f"it lists over {_MAX_TABLES:,} tensors, ops and buffers: damaged or too large")
        return range(length)

    counted(root.BuffersLength() + root.OperatorCodesLength() + root.MetadataLength())
    for signature in map(root.SignatureDefs, counted(root.SignatureDefsLength())):
        counted(signature.InputsLength() + signature.OutputsLength())
    for graph in map(root.Subgraphs, counted(root.SubgraphsLength())):
        counted(graph.OperatorsLength())
        for tensor in map(graph.Tensors, counted(graph.TensorsLength())):
            counted(tensor.VariantTensorsLength())
            if sparsity := tensor.Sparsity():
                counted(sparsity.DimMetadataLength())
