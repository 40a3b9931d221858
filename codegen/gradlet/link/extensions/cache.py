"""Calls that run the frozen layers once, and then predict, evaluate and train from the stored features."""

import struct
from typing import Self

import numpy as np

from gradlet.artifact.manifest import FeaturesEntry, Manifest
from gradlet.artifact.samples import FeatureLayout, Part, digest
from gradlet.ir import Source, Tensor, rounded_up
from gradlet.link.constants import Constants
from gradlet.link.module import Core, Extension
from gradlet.memory.plan import Overheads
from gradlet.select.job import Job
from gradlet.train.programs import Design


class Cache(Extension):
    template = "cache"
    layout: FeatureLayout

    @staticmethod
    def needs(design: Design) -> Overheads | None:
        return Overheads() if design.cut else None

    @classmethod
    def link(cls, design: Design, core: Core, constants: Constants) -> Self:
        return cls(feature_layout(design))

    def describe(self, manifest: Manifest, sources: dict[str, bytes]) -> None:
        layout = self.layout
        manifest["features"] = FeaturesEntry(
            identity=layout.identity.hex(), former_identity=layout.former_identity.hex(), bytes=layout.nbytes
        )


def feature_layout(design: Design) -> FeatureLayout:
    """Every part is padded to the widest type, so that the struct is the same under every ABI."""
    assert design.cut
    model, prefix, tensors = design.job.model, design.cut.prefix, design.cut.features
    producers, widest = prefix.producers(), max(4, *(np.dtype(tensor.dtype).itemsize for tensor in tensors))
    parts, places, meanings = [], [], []
    for tensor, made in zip(tensors, prefix.outputs, strict=True):
        source = producers[made].source if made in producers else None
        parts.append(Part(tensor, source, rounded_up(tensor.nbytes, widest)))
        place = -1 - prefix.inputs.index(made) if made in prefix.inputs else source and source.index
        places.append([place, tensor.dtype, *map(int, tensor.shape)])
        meanings.append(_meaning(design.job, tensor, source))
    former = digest(model.fingerprint, places)
    return FeatureLayout(tuple(parts), digest(former, meanings), former)


def _meaning(job: Job, tensor: Tensor, source: Source | None) -> list[object]:
    """What decides a feature's values beside the constants, in the file's own terms."""
    encoding = struct.pack("<fi", *tensor.encoding).hex() if tensor.encoding else ""
    if not source:
        return ["", encoding, []]
    # The frozen channels of a sliced layer are cached too, so it matters which they are.
    parts = (each.slice for each in job.variables if source.index in each.parameter.ops)
    slices = [[part.axis, part.indices.start, part.indices.stop] for part in parts if part]
    return [job.model.op_digests[source.index].hex(), encoding, slices]
