"""Circle's training metadata, as recipe keys. `circle_schema` has no bindings for this small schema."""

import itertools
import math
import struct
from collections.abc import Container, Mapping
from typing import Any

import numpy as np
from flatbuffers import number_types
from flatbuffers.table import Table

from gradlet.formats.tflite.file import reading_flatbuffer
from gradlet.ir import require

NAME = "CIRCLE_TRAINING"
_OPTIMIZERS = ("sgd", "adam")
_LOSSES = ("cross_entropy", "soft_cross_entropy", "mse")
_REDUCTIONS = ("mean", "sum")
_OPTIMIZER, _OPTIONS_TAG, _OPTIONS, _LOSS, _BATCH_SIZE, _REDUCTION, _TRAINED_OPS = 1, 2, 3, 4, 8, 9, 10
_DAMAGED = f"its {NAME} metadata are damaged; write them again, or remove them"


def training_defaults(content: bytes, op_count: int, weighted_ops: Container[int], outputs: int) -> dict[str, Any]:
    """A rate, batch size or list of ops that the file leaves at 0 or empty is left to the usual default."""
    require(content[4:8] == b"CTR0", _DAMAGED)
    with reading_flatbuffer(_DAMAGED):
        root = _root(content)
        loss = {"kind": _choice(root, _LOSS, _LOSSES), "reduction": _choice(root, _REDUCTION, _REDUCTIONS)}
        defaults: dict[str, Any] = {
            "optimizer": _optimizer(root),
            "loss": [loss] if outputs == 1 else [{**loss, "output": index} for index in range(outputs)],
        }
        if batch_size := root.GetSlot(_entry(_BATCH_SIZE), 0, number_types.Int32Flags):
            require(batch_size > 0, _DAMAGED)
            defaults["batch_size"] = batch_size
        offset = root.Offset(_entry(_TRAINED_OPS))
        if offset and len(ops := root.GetVectorAsNumpy(number_types.Int32Flags, offset)):
            require(0 <= ops.min() <= ops.max() < op_count, f"its {NAME} metadata train an op that does not exist")
            defaults["train"] = _selection(np.unique(ops).tolist(), weighted_ops)
    return defaults


def with_trained_ops_moved(content: bytes, new_index: Mapping[int, int | None]) -> bytes:
    """The new list goes behind the metadata, whose other fields stay as they are, known to us or not."""
    root = _root(content)
    if not (offset := root.Offset(_entry(_TRAINED_OPS))):
        return content
    before = root.GetVectorAsNumpy(number_types.Int32Flags, offset).tolist()
    after = [new_index[op] for op in before if new_index[op] is not None]
    aligned = bytearray(content + bytes(-len(content) % 4))
    struct.pack_into("<I", aligned, root.Pos + offset, len(aligned) - root.Pos - offset)
    return bytes(aligned) + struct.pack(f"<I{len(after)}i", len(after), *after)


def _root(content: bytes) -> Table:
    return Table(content, struct.unpack_from("<I", content)[0])


def _entry(slot: int) -> int:
    """Where a vtable keeps a slot."""
    return 4 + 2 * slot


def _choice(root: Table, slot: int, names: tuple[str, ...]) -> str:
    code: int = root.GetSlot(_entry(slot), 0, number_types.Uint8Flags)
    return names[code]


def _optimizer(root: Table) -> dict[str, Any]:
    kind = _choice(root, _OPTIMIZER, _OPTIMIZERS)
    keys: dict[str, Any] = {"kind": kind} if kind == "sgd" else {"kind": kind, "epsilon_mode": "keras"}
    if not (offset := root.Offset(_entry(_OPTIONS))):
        return keys
    require(root.GetSlot(_entry(_OPTIONS_TAG), 0, number_types.Uint8Flags) == _OPTIMIZERS.index(kind) + 1, _DAMAGED)
    options = Table(root.Bytes, root.Indirect(root.Pos + offset))
    for slot, key in enumerate(["lr"] if kind == "sgd" else ["lr", "beta1", "beta2", "epsilon"]):
        # By way of the shortest decimal, so that the recipe shows 0.01 and not 0.009999999776.
        value = float(str(np.float32(options.GetSlot(_entry(slot), 0.0, number_types.Float32Flags))))
        is_beta = key.startswith("beta")
        require(0 <= value < (1 if is_beta else math.inf), f"its {NAME} metadata set {key} to {value}")
        if value or is_beta:
            keys[key] = value
    return keys


def _selection(ops: list[int], weighted_ops: Container[int]) -> str:
    """Runs of ops as ranges. The file may list ops without weights, but a term that selects nothing is an error."""
    runs = ([op for _, op in run] for _, run in itertools.groupby(enumerate(ops), lambda pair: pair[1] - pair[0]))
    kept = [run for run in runs if any(op in weighted_ops for op in run)]
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in kept) or "none"
