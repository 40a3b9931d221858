"""Saving the state to flash, and loading it."""

from __future__ import annotations

import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

from gradlet.artifact.checkpoint import layout_of
from gradlet.artifact.records import HEADER_BYTES
from gradlet.link.extensions import Feature
from gradlet.link.module import Module
from gradlet.train.design import Design

LARGEST_PROGRAM_UNIT = 512


class Checkpoints(Feature):
    template = "checkpoint"
    headers = ("gradlet_records.h", "gradlet_store.h", "gradlet_checkpoint.h")

    def applies(self, design: Design) -> bool:
        return bool(design.state.slots)

    def least_arena_bytes(self, design: Design) -> int:
        return LARGEST_PROGRAM_UNIT

    def values(self, unit: Module) -> Mapping[str, Any]:
        layout = layout_of(unit.design.job)
        return {
            "layout": layout,
            "header_bytes": HEADER_BYTES,
            "description": np.frombuffer(layout.description, np.uint8),
            "optimizer_identity": struct.unpack("<2I", layout.optimizer_identity),
        }

    def manifest(self, unit: Module) -> Mapping[str, Any]:
        layout = layout_of(unit.design.job)
        full, weights = (HEADER_BYTES + layout.sections_bytes(with_optimizer) for with_optimizer in (True, False))
        return {"checkpoint": {"identity": layout.identity.hex(), "bytes": full, "weights_bytes": weights}}


FEATURE = Checkpoints()
