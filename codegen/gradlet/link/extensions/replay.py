"""A class-balanced memory of samples, an epoch of training from it, and its record in flash."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

from gradlet.artifact.folder import SOURCE
from gradlet.artifact.records import HEADER_BYTES
from gradlet.ir import constant
from gradlet.link.extensions import Feature
from gradlet.link.manifest import input_ports
from gradlet.link.module import Module
from gradlet.link.replay_seeds import Seeds, make_seeds
from gradlet.link.sample_layout import replay_classes, replay_layout
from gradlet.recipe.settings import SEEDS_FILE
from gradlet.train.design import Design

_FRAME_BYTES = 160


@functools.lru_cache(maxsize=1)
def _seeds(design: Design) -> Seeds | None:
    return make_seeds(design, replay_layout(design), input_ports(design))


class Replay(Feature):
    template = "replay"
    headers = ("gradlet_records.h", "gradlet_store.h", "gradlet_replay.h")

    def applies(self, design: Design) -> bool:
        return bool(design.recipe.replay and replay_classes(design))

    def stack_bytes(self, design: Design) -> int:
        return _FRAME_BYTES + 8 * len(design.programs["train"].arguments.all)

    def values(self, unit: Module) -> Mapping[str, Any]:
        seeds = _seeds(unit.design)
        tables = [constant(seeds.starts, "seed starts"), constant(seeds.packed, "replay seeds")] if seeds else []
        symbols = [unit.symbols.constant(table) for table in tables]
        return {"memory": replay_layout(unit.design), "seeds": seeds, "seed_symbols": symbols}

    def files(self, unit: Module) -> Mapping[str, bytes]:
        seeds = _seeds(unit.design)
        return {f"{SOURCE}/{SEEDS_FILE}": seeds.file} if seeds else {}

    def manifest(self, unit: Module) -> Mapping[str, Any]:
        layout, seeds = replay_layout(unit.design), _seeds(unit.design)
        entry = {
            "identity": layout.identity.hex(),
            "classes": layout.classes,
            "capacity": layout.capacity,
            "bytes": layout.nbytes,
            "sample_bytes": layout.sample_bytes,
            "seeds": seeds.count if seeds else 0,
            "record_bytes": HEADER_BYTES + layout.sections_bytes,
        }
        return {"replay": entry}


FEATURE = Replay()
