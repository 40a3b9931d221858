"""`compile --upgrade-from`: what of an earlier firmware's learning a new one will load."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gradlet.artifact.checkpoint import CheckpointLayout, read_description
from gradlet.artifact.folder import open_folder
from gradlet.artifact.manifest import Manifest, identities
from gradlet.artifact.routes import Heir, Legacy, is_aside, spell
from gradlet.errors import GradletError
from gradlet.link.extensions.checkpoint import layout_of
from gradlet.link.extensions.compatible import Compatible
from gradlet.link.extensions.replay import Replay
from gradlet.link.module import Module
from gradlet.link.replay_layout import notes_of
from gradlet.recipe import Recipe
from gradlet.select.grammar import spell_ops
from gradlet.select.head import LIVE_KEY
from gradlet.select.job import Job
from gradlet.tools.jobs import job_of, other_signature

Line = tuple[str, str]
"""A subject, and what becomes of it."""
_KEPT = ("kept", "partly kept")


@dataclass(frozen=True)
class Firmware:
    """Read before compiling, since the new folder may take the old one's place."""

    manifest: Manifest
    job: Job
    layout: CheckpointLayout

    @property
    def recipe(self) -> Recipe:
        return self.job.recipe


def read_firmware(path: Path) -> Firmware:
    try:
        job = job_of(folder := open_folder(path))
    except GradletError as error:
        raise GradletError(f"--upgrade-from: {error}") from None
    return Firmware(folder.manifest, job, layout_of(job))


def forecast(old: Firmware, new: Module) -> list[Line]:
    lines = list(_checkpoint(old, new)) if "checkpoint" in old.manifest else [("checkpoint", "there was none")]
    if "replay" in old.manifest:
        lines.append(("replay", fate := _replay(old, new)))
        if (
            old.recipe.spare_classes
            and new.recipe.spare_classes
            and "classes" not in dict(lines)
            and fate.startswith(_KEPT)
        ):
            lines.append(("classes", f"those that a device added are spare again; set {LIVE_KEY} to relearn them"))
    before, after = (_classes(each.recipe, each.manifest) for each in (old, new))
    if before != after and any(fate.startswith(_KEPT) for _, fate in lines):
        advice = "a device cannot tell, so erase its regions unless each label still means the same"
        lines.append(("warning", f"the classes were {before}, and are {after}; {advice}"))
    if "features" in old.manifest:
        is_kept = "features" in new.manifest and old.manifest["features"]["identity"] in identities(
            new.manifest["features"]
        )
        lines.append(("features", "kept" if is_kept else "lost: any that you stored must be extracted again"))
    lines += _region(old, new, "checkpoint", "bytes", "REGION_BYTES")
    return [*lines, *_region(old, new, "replay", "record_bytes", "REPLAY_REGION_BYTES")]


def _classes(recipe: Recipe, manifest: Manifest) -> str:
    counts = [target["classes"] - (recipe.spare_classes or 0) for target in manifest["targets"] if "classes" in target]
    return ("the recipe's " if recipe.classes else "the file's ") + (" and ".join(map(str, counts)) or "own")


def _checkpoint(old: Firmware, new: Module) -> Iterator[Line]:
    heir, was = next((each.heir for each in new.extensions if isinstance(each, Compatible)), None), old.layout
    if not heir:
        yield "checkpoint", "lost: this firmware trains nothing"
        return
    if was.identity == heir.layout.identity:
        legacy, function = Legacy(tuple(key.size for key in was.keys)), "load"
        is_whole = was.optimizer_identity == heir.layout.optimizer_identity
    else:
        legacy = heir.legacy(was.identity, read_description(was.description), was.optimizer_identity)
        function, is_whole = "load_compatible", bool(heir.statistics)
    if legacy.refusal:
        reason = other_signature(old.job.model.content, was.fingerprint, heir.layout.fingerprint)
        yield "checkpoint", f"lost, with GRADLET_WRONG_MODEL: {reason or legacy.refusal}"
        return
    call = f"call {new.name}_{function}, which returns GRADLET_{'OK' if is_whole else 'WEIGHTS_ONLY'}"
    yield "checkpoint", f"{'partly kept' if legacy.loss else 'kept'}: {call}"
    yield from _tensors(old, heir, legacy)
    subject = "statistics" if new.recipe.is_one_pass else "optimizer"
    restarts = "starts afresh, with the step and the schedule" + ", as do the statistics" * bool(was.statistics)
    forgets = "lost, so the next flush forgets the head"
    yield subject, "kept" if is_whole else forgets if new.recipe.is_one_pass else restarts
    if old.recipe.spare_classes:
        yield "classes", "those that a device added stay"


def _tensors(old: Firmware, heir: Heir, legacy: Legacy) -> Iterator[Line]:
    tensors = list(zip(old.layout.keys, old.job.variables, legacy.taken, strict=True))
    if kept := [key for key, _, count in tensors if count == key.size]:
        yield "weights", f"kept: {sum(key.size for key in kept):,} in ops {spell_ops({key.op for key in kept})}"
    for key, variable, count in tensors:
        if count < key.size:
            fate = f"partly kept: {count:,} of {key.size:,} in" if count else "lost:"
            is_behind = legacy.loss and heir.routes_for(key) and key != legacy.loss and not count
            cause = f", since it rests on {spell(legacy.loss)}" if legacy.loss and is_behind else ""
            yield "measure" if is_aside(key) else "weights", f"{fate} {spell(key)} ({variable.name!r}){cause}"
    if legacy.loss:
        yield "outputs", f"will differ, since this firmware does not train all of {spell(legacy.loss)}"


def _replay(old: Firmware, new: Module) -> str:
    was, replay = old.manifest["replay"], next((each for each in new.extensions if isinstance(each, Replay)), None)
    if not replay or not old.recipe.replay:
        return "lost: this firmware has no [replay]"
    memory, before = replay.memory, old.recipe.replay.keep
    if bytes.fromhex(was["identity"]) not in memory.identities:
        if not memory.is_raw and before == "features":
            return 'lost: its features, classes or bits differ; keep = "inputs" outlasts a change of model or selection'
        if not memory.is_raw or before == "features":
            return f"lost: it keeps {before}, and this firmware does not"
        return "lost: its inputs, classes or bits differ"
    if memory.is_raw:
        for what, *notes in zip(("the classes' names", "the front ends"), notes_of(old.job), memory.notes, strict=True):
            if all(notes) and notes[0] != notes[1]:
                return f"lost: {what} differ"
    limits = [f"{memory.capacity:,} of its {was['capacity']:,} samples fit"] * (memory.capacity < was["capacity"])
    limits += [f"classes from {memory.classes} on are dropped"] * (memory.classes < was["classes"])
    return "; ".join([f"{'partly kept' if limits else 'kept'}: call {new.name}_replay_load", *limits])


def _region(old: Firmware, new: Module, entry: str, key: str, macro: str) -> Iterator[Line]:
    manifests: list[Any] = [old.manifest, new.manifest]
    if all(entry in manifest for manifest in manifests):
        before, after = (manifest[entry][key] for manifest in manifests)
        advice = f"if the region is below {new.macro}_{macro}, grow it at its end"
        grown = f"a record grows from {before:,} to {after:,} B; {advice}"
        yield f"{entry} region", grown if after > before else "large enough"
