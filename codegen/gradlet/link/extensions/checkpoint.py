"""Saving the state to flash, and loading it."""

import struct
from typing import Self

import numpy as np

from gradlet.artifact.checkpoint import CheckpointLayout, Key
from gradlet.artifact.manifest import CheckpointEntry, Manifest
from gradlet.artifact.records import HEADER_BYTES
from gradlet.ir import Array
from gradlet.link.constants import Constants
from gradlet.link.module import Core, Extension
from gradlet.memory.plan import Overheads
from gradlet.select.job import Job
from gradlet.select.recorded import record
from gradlet.train.programs import Design
from gradlet.train.statistics import plan_statistics

LARGEST_PROGRAM_UNIT = 512


class Checkpoints(Extension):
    template = "checkpoint"
    headers = ("gradlet_records.h", "gradlet_saver.h", "gradlet_store.h", "gradlet_checkpoint.h")
    layout: CheckpointLayout
    header_bytes: int
    description: Array
    optimizer_identity: tuple[int, ...]

    @staticmethod
    def needs(design: Design) -> Overheads | None:
        return Overheads(least_arena_bytes=LARGEST_PROGRAM_UNIT) if design.state.slots else None

    @classmethod
    def link(cls, design: Design, core: Core, constants: Constants) -> Self:
        layout = layout_of(design.job)
        description = np.frombuffer(layout.description, np.uint8)
        return cls(layout, HEADER_BYTES, description, struct.unpack("<2I", layout.optimizer_identity))

    def describe(self, manifest: Manifest, sources: dict[str, bytes]) -> None:
        full, weights = (HEADER_BYTES + self.layout.sections_bytes(with_optimizer) for with_optimizer in (True, False))
        manifest["checkpoint"] = CheckpointEntry(identity=self.layout.identity.hex(), bytes=full, weights_bytes=weights)


def layout_of(job: Job) -> CheckpointLayout:
    optimizers, taps = (variable.optimizer for variable in job.variables), job.edited.taps
    return CheckpointLayout(
        job.model.fingerprint,
        tuple(map(Key.of, record(job.model.graph, job.variables))),
        tuple((optimizer.kind, optimizer.moments) if optimizer else (None, 0) for optimizer in optimizers),
        taps.identity if taps and job.edited.head else b"",
        tuple((name, tensor.size) for name, tensor in plan_statistics(job).items()),
    )
