"""The `TFLITE_METADATA` buffer, which describes a model's tensors and names the files that are zipped behind it.

Its schema is tflite-support's metadata_schema.fbs, whose bindings come only with that package's native libraries.
"""

import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import flatbuffers
from flatbuffers.number_types import Int8Flags
from flatbuffers.table import Table

from gradlet.formats.tflite.file import reading_flatbuffer, text
from gradlet.ir import require

NAME = "TFLITE_METADATA"
AXIS_LABELS, VALUE_LABELS, CALIBRATION = 2, 3, 4
_IDENTIFIER = b"M001"
_DAMAGED = f"its {NAME} are damaged"
# Each table's slots, and how many it has. In the first three, every slot holds an offset.
_SUBGRAPHS, _MODEL_FILES, _PARSER_VERSION, _MODEL_SLOTS = 3, 6, 7, 8
_INPUTS, _OUTPUTS, _SUBGRAPH_FILES, _SUBGRAPH_SLOTS = 2, 3, 4, 10
_NAME, _PROCESS_UNITS, _STATISTICS, _TENSOR_FILES, _TENSOR_SLOTS = 0, 4, 5, 6, 7
_TYPE, _FILE_SLOTS = 2, 3


@dataclass(frozen=True)
class AssociatedFile:
    name: str
    kind: int
    position: int | None = field(default=None, compare=False)
    """Of its table, if the metadata have it already."""


class ModelMetadata:
    def __init__(self, content: bytes) -> None:
        require(content[4:8] == _IDENTIFIER, _DAMAGED)
        self._content = content
        with reading_flatbuffer(_DAMAGED):
            self._root = Table(content, struct.unpack_from("<I", content)[0])
            self._graphs = _tables(self._root, _SUBGRAPHS)
            require(self._graphs, _DAMAGED)
            main = self._graphs[0]
            self._outputs = _tables(main, _OUTPUTS)
            self.output_files = [_files(output, _TENSOR_FILES) for output in self._outputs]
            self.other_files = _files(self._root, _MODEL_FILES) + _files(main, _SUBGRAPH_FILES)
            for tensor in _tables(main, _INPUTS):
                self.other_files += _files(tensor, _TENSOR_FILES)

    @staticmethod
    def blank(inputs: Sequence[str], outputs: Sequence[str]) -> "ModelMetadata":
        """Readers want an entry for every input and output."""
        builder, ports = flatbuffers.Builder(), {}
        for slot, names in ((_INPUTS, inputs), (_OUTPUTS, outputs)):
            tensors = [_table(builder, _TENSOR_SLOTS, {_NAME: builder.CreateString(name)}) for name in names]
            ports[slot] = _vector(builder, tensors)
        graphs = _vector(builder, [_table(builder, _SUBGRAPH_SLOTS, ports)])
        root = _table(builder, _MODEL_SLOTS, {_SUBGRAPHS: graphs, _PARSER_VERSION: builder.CreateString("1.0.0")})
        builder.Finish(root, _IDENTIFIER)
        return ModelMetadata(bytes(builder.Output()))

    def with_files(self, files: Mapping[int, Sequence[AssociatedFile]], renewed: Sequence[int]) -> bytes:
        """With other files for these outputs. The `renewed` ones also lose their processing steps and statistics.

        The old bytes stay whole, behind new tables that point into them, so every other field keeps its value.
        """
        builder = flatbuffers.Builder()
        builder.Prep(16, len(self._content))
        start = builder.CreateByteVector(self._content) - 4

        def fields_of(table: Table, slots: int) -> dict[int, int]:
            offsets = {slot: table.Offset(_entry(slot)) for slot in range(slots)}
            return {slot: start - table.Indirect(table.Pos + offset) for slot, offset in offsets.items() if offset}

        with reading_flatbuffer(_DAMAGED):
            outputs = [start - output.Pos for output in self._outputs]
            for position, listed in files.items():
                fields = fields_of(self._outputs[position], _TENSOR_SLOTS)
                if position in renewed:
                    fields = {slot: at for slot, at in fields.items() if slot not in (_PROCESS_UNITS, _STATISTICS)}
                entries = [start - file.position if file.position else _new_file(builder, file) for file in listed]
                outputs[position] = _table(builder, _TENSOR_SLOTS, fields | {_TENSOR_FILES: _vector(builder, entries)})
            main = fields_of(self._graphs[0], _SUBGRAPH_SLOTS) | {_OUTPUTS: _vector(builder, outputs)}
            graphs = [_table(builder, _SUBGRAPH_SLOTS, main), *(start - graph.Pos for graph in self._graphs[1:])]
            root = fields_of(self._root, _MODEL_SLOTS) | {_SUBGRAPHS: _vector(builder, graphs)}
            builder.Finish(_table(builder, _MODEL_SLOTS, root), _IDENTIFIER)
        return bytes(builder.Output())


def _entry(slot: int) -> int:
    """Where a vtable keeps a slot."""
    return 4 + 2 * slot


def _tables(table: Table, slot: int) -> list[Table]:
    if not (offset := table.Offset(_entry(slot))):
        return []
    first = table.Vector(offset)
    return [Table(table.Bytes, table.Indirect(first + 4 * index)) for index in range(table.VectorLen(offset))]


def _files(table: Table, slot: int) -> list[AssociatedFile]:
    files = []
    for file in _tables(table, slot):
        offset = file.Offset(_entry(_NAME))
        name = text(file.String(file.Pos + offset)) if offset else ""
        files.append(AssociatedFile(name, file.GetSlot(_entry(_TYPE), 0, Int8Flags), file.Pos))
    return files


def _new_file(builder: flatbuffers.Builder, file: AssociatedFile) -> int:
    name = builder.CreateString(file.name)
    builder.StartObject(_FILE_SLOTS)
    builder.PrependUOffsetTRelativeSlot(_NAME, name, 0)
    builder.PrependInt8Slot(_TYPE, file.kind, 0)
    return int(builder.EndObject())


def _table(builder: flatbuffers.Builder, slots: int, fields: Mapping[int, int]) -> int:
    builder.StartObject(slots)
    for slot, offset in fields.items():
        require(offset > 0, _DAMAGED)
        builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
    return int(builder.EndObject())


def _vector(builder: flatbuffers.Builder, tables: Sequence[int]) -> int:
    builder.StartVector(4, len(tables), 4)
    for table in reversed(tables):
        require(table > 0, _DAMAGED)
        builder.PrependUOffsetTRelative(table)
    return int(builder.EndVector())
