"""The job behind a compiled folder, for the tools that need its graph."""

import shlex

from gradlet import pipeline
from gradlet.artifact.folder import Folder
from gradlet.errors import GradletError
from gradlet.formats import read_content, signatures_of
from gradlet.ir import Model
from gradlet.link.extensions.checkpoint import layout_of
from gradlet.recipe import Recipe
from gradlet.select.job import Job, recorded_job, select_job
from gradlet.select.recorded import Mismatch


def job_of(folder: Folder) -> Job:
    """By what the manifest records. For a folder of the first release, which recorded less, by that release's rules.

    Its rules for parameters are still the compiler's own. tests/compatibility fails if they change without being kept.
    """
    manifest = folder.manifest
    model, recipe = _read(folder)
    try:
        if folder.parameters is None:
            job = select_job(model, recipe, as_first_released=True)
        else:
            dropout = {int(op): rate for op, rate in manifest["dropout"].items()}
            job = recorded_job(model, recipe, folder.parameters, dropout)
        if "checkpoint" in manifest and layout_of(job).identity.hex() != manifest["checkpoint"]["identity"]:
            raise Mismatch("identity")
    except Mismatch:
        raise GradletError(
            f"{folder.path}: its model or recipe has changed since it was compiled; compile it again"
        ) from None
    return job


def signature_of(folder: Folder) -> str | None:
    """The first release recorded none, and took the first subgraph."""
    return folder.recipe.get("signature") or next(iter(signatures_of(read_content(folder.model))), None)


def on_signature(folder: Folder) -> str:
    """A warning, if the folder has a signature that its recipe does not name."""
    if "signature" in folder.recipe or (name := signature_of(folder)) is None or name == "serving_default":
        return ""
    return (
        f"{folder.path} was compiled from the file's first signature, {name!r}; "
        f"to compile it again and keep its checkpoints, give --signature {shlex.quote(name)}"
    )


def other_signature(content: bytes, theirs: bytes, ours: bytes) -> str:
    """Why a checkpoint does not fit, if its fingerprint is that of another signature of the same file."""
    names = {fingerprint: name for name, fingerprint in signatures_of(content).items()}
    if theirs == ours or not names.keys() >= {theirs, ours}:
        return ""
    name = names[theirs]
    return f"it was trained on the file's signature {name!r}; compile with --signature {shlex.quote(name)}"


def _read(folder: Folder) -> tuple[Model, Recipe]:
    options = {"factory": folder.factory, "signature": signature_of(folder)}
    return pipeline.read(folder.model, folder.recipe, {key: value for key, value in options.items() if value})


def trains_wrongly(folder: Folder) -> bool:
    """Whether the first release gave it a loss or a head that today's would not."""
    if folder.parameters is not None:
        return False
    model, recipe = _read(folder)
    then = select_job(model, recipe, as_first_released=True)
    try:
        now = select_job(model, recipe)
    except GradletError:
        return True
    return [type(node.op) for node in then.graph.walk()] != [type(node.op) for node in now.graph.walk()]
