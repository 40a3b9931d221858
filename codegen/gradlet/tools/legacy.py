"""Choosing, in a file or a dump of flash, the checkpoint that `load_compatible` takes."""

import warnings
from pathlib import Path

from gradlet.artifact.checkpoint import MODEL, OPTIMIZER, WEIGHTS, read_description
from gradlet.artifact.folder import Folder
from gradlet.artifact.records import FORMAT, Record, find_records
from gradlet.artifact.routes import Heir, Legacy, spell
from gradlet.errors import GradletError
from gradlet.link.extensions.checkpoint import layout_of
from gradlet.link.routes import heir_of
from gradlet.tools.checkpoint_files import read_checkpoint, read_dump, require_checkpoints
from gradlet.tools.jobs import job_of, other_signature
from gradlet.tools.prototypes import public_functions


def read_compatible(path: Path, folder: Folder) -> tuple[Record, str]:
    """The record, and the function that loads it. It warns if only a part of the record will be taken."""
    require_checkpoints(folder)
    job = job_of(folder)
    heir, others = heir_of(job, layout_of(job)), []
    for record in find_records(read_dump(path)):
        if record.format == FORMAT and WEIGHTS in record.sections():
            if record.identity == heir.layout.identity:
                return record, "load"
            others.append((record, legacy := legacy_of(record, heir)))
            if not legacy.refusal and not legacy.loss:
                break
    if not others:
        return read_checkpoint(path, folder)[0], "load"  # which says what is wrong
    if "load_compatible" not in public_functions(folder):
        raise GradletError(f"{folder.path} is from a gradlet that had no load_compatible; compile the model again")
    record, legacy = min(others, key=lambda pair: (bool(pair[1].refusal), bool(pair[1].loss)))
    if legacy.refusal:
        theirs = read_description(record.sections().get(MODEL, b"")).fingerprint
        reason = other_signature(job.model.content, theirs, job.model.fingerprint) or legacy.refusal
        raise GradletError(f"{folder.path} can take nothing from {path}: {reason}")
    if legacy.loss:
        warnings.warn(
            f"{folder.path} does not train all of {spell(legacy.loss)}, so it leaves out the rest of that, and all "
            f"behind it in {path}; it will not predict the same",
            stacklevel=4,
        )
    return record, "load_compatible"


def legacy_of(record: Record, heir: Heir) -> Legacy:
    sections = record.sections()
    return heir.legacy(record.identity, read_description(sections.get(MODEL, b"")), sections.get(OPTIMIZER, b""))
