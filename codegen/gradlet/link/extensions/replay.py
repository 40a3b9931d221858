"""A class-balanced memory of samples, an epoch of training from it, and its record in flash."""

from typing import Self

from gradlet.artifact.folder import SOURCE
from gradlet.artifact.manifest import Manifest, ReplayEntry
from gradlet.artifact.records import HEADER_BYTES
from gradlet.artifact.samples import ReplayLayout
from gradlet.errors import GradletError
from gradlet.ir import constant
from gradlet.link.constants import Constants
from gradlet.link.extensions.cache import feature_layout
from gradlet.link.module import Core, Extension
from gradlet.link.replay_layout import class_count, replay_layout
from gradlet.link.replay_seeds import ReplaySeeds, make_seeds
from gradlet.memory.plan import Overheads
from gradlet.recipe.settings import SEEDS_FILE
from gradlet.train.programs import Design

_FRAME_BYTES = 160
_MOST_BYTES = 1 << 30


class Replay(Extension):
    template = "replay"
    headers = ("gradlet_records.h", "gradlet_store.h", "gradlet_replay.h")
    memory: ReplayLayout
    seeds: ReplaySeeds | None
    seed_symbols: list[str]

    @staticmethod
    def needs(design: Design) -> Overheads | None:
        if not (design.recipe.replay and class_count(design.job)):
            return None
        return Overheads(stack_bytes=_FRAME_BYTES + 8 * len(design.programs["train"].arguments.all))

    @classmethod
    def link(cls, design: Design, core: Core, constants: Constants) -> Self:
        layout = replay_layout(design, feature_layout(design))
        if layout.nbytes > _MOST_BYTES:
            raise GradletError(f"replay.capacity: the memory would take {layout.nbytes:,} B; lower it, or train less")
        seeds = make_seeds(design, layout)
        tables = {"replay_seed_starts": seeds.starts, "replay_seeds": seeds.packed} if seeds else {}
        return cls(layout, seeds, [constants.symbol(constant(table, name), name) for name, table in tables.items()])

    def describe(self, manifest: Manifest, sources: dict[str, bytes]) -> None:
        layout, (identity, former, *_) = self.memory, self.memory.identities
        manifest["replay"] = ReplayEntry(
            identity=identity.hex(),
            former_identity=former.hex(),
            classes=layout.classes,
            capacity=layout.capacity,
            bytes=layout.nbytes,
            sample_bytes=layout.sample_bytes,
            seeds=self.seeds.count if self.seeds else 0,
            record_bytes=HEADER_BYTES + layout.sections_bytes,
        )
        if self.seeds:
            sources[f"{SOURCE}/{SEEDS_FILE}"] = self.seeds.file
