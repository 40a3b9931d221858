"""Checkpoint files and dumps of flash: finding an output folder's record, and saying why one does not fit."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from gradlet.artifact import intel_hex
from gradlet.artifact.checkpoint import MODEL, WEIGHTS, Key, read_description
from gradlet.artifact.files import write_file
from gradlet.artifact.folder import Folder
from gradlet.artifact.names import Names, unpacked_names
from gradlet.artifact.records import FORMAT, Record, find_records
from gradlet.errors import GradletError
from gradlet.ir import Array, limits
from gradlet.link.extensions.checkpoint import layout_of
from gradlet.select.job import Job
from gradlet.select.parameters import find_parameters
from gradlet.tools.jobs import job_of, other_signature

_NAMED = 8
_MOST_BYTES = 4 * limits.MAX_FILE_BYTES


def require_checkpoints(folder: Folder) -> None:
    if not folder.weight_count:
        raise GradletError(f"{folder.path} trains nothing, so it has no checkpoints; compile it with another --train")


def read_checkpoint(path: Path, folder: Folder) -> tuple[Record, int]:
    """The record that a device would load, and how many newer ones of its identity are damaged."""
    identity, damaged = _identity(folder), 0
    is_any_damaged, other = False, None
    for record in find_records(read_dump(path)):
        if record.body is None:
            is_any_damaged, damaged = True, damaged + (record.identity == identity)
        # A dump of all flash may also hold a region of something else, such as a replay memory.
        elif record.format > FORMAT or WEIGHTS in record.sections():
            if record.format <= FORMAT and record.identity == identity:
                return record, damaged
            other = other or record
    if other and other.format > FORMAT:
        raise GradletError(f"{path} was written by a newer gradlet, in format {other.format}; upgrade")
    if other:
        raise GradletError(f"{path} does not fit {folder.path}: {_mismatch(other, job_of(folder))}")
    if is_any_damaged:
        raise GradletError(f"{path}: its checkpoint is damaged or cut short; copy it again, or dump the whole region")
    raise GradletError(
        f"{path} holds no checkpoint; give a file from `gradlet train --checkpoint`, "
        "or a dump of the region, raw or in Intel HEX"
    )


def write_record(path: Path, record: Record, names: bytes = b"") -> None:
    """Atomically. A file in Intel HEX stays so, and gets an address in the region that it was dumped from."""
    content = replace(record, sequence=1).packed() + names
    if path.is_file() and _is_hex(path, _read(path)):
        content = intel_hex.encode(content, _region_address(path, record.identity))
    write_file(path, content)


def _region_address(path: Path, identity: bytes) -> int:
    """The lowest erase unit that holds a record of this identity: the dump itself may start with the firmware."""
    image, units, first = read_image(path), [], None
    for record in sorted(find_records(image.content), key=lambda each: each.offset):
        first = first if record.index else record
        if record.identity == identity and first and first.sequence + record.index == record.sequence:
            units += [first.lowest] * (first.lowest >= 0)
    if not units or (address := image.address(min(units))) is None:
        raise GradletError(
            f"{path} is Intel HEX, and does not show where this record belongs, so it is left as it was; "
            "name another file"
        )
    return address


def stored_weights(record: Record, job: Job, path: Path) -> list[Array]:
    """Each variable's values, in the source file's layout and the variable's type."""
    layout, section = layout_of(job), record.sections()[WEIGHTS]
    if len(section) != layout.weights_bytes:
        raise unusable(path)
    arrays, offset = [], 0
    for key, variable in zip(layout.keys, job.variables, strict=True):
        values = np.frombuffer(section, np.dtype(key.dtype).newbyteorder("<"), key.size, offset)
        arrays.append(values.astype(key.dtype).reshape(variable.shape))
        offset += key.nbytes
    if not all(np.isfinite(array).all() for array in arrays):
        raise unusable(path)
    return arrays


def stored_names(record: Record, path: Path) -> Names:
    names = unpacked_names(record.behind)
    if names is None:
        raise GradletError(
            f"{path}: its class or column names are damaged or cut short; copy it again, "
            f"or keep only the checkpoint's own {len(record.packed()):,} bytes, which hold all else"
        )
    return names


def unusable(path: Path) -> GradletError:
    return GradletError(f"{path} has the right checksums but holds what gradlet never writes; use another checkpoint")


def _identity(folder: Folder) -> bytes:
    require_checkpoints(folder)
    try:
        return bytes.fromhex(folder.manifest["checkpoint"]["identity"])
    except (LookupError, ValueError):
        raise GradletError(f"{folder.path}: its manifest is damaged; compile the model again") from None


def read_dump(path: Path) -> bytes:
    return read_image(path).content


def read_image(path: Path) -> intel_hex.Image:
    content = _read(path)
    if not _is_hex(path, content):
        return intel_hex.Image(content)
    try:
        return intel_hex.decode(content, _MOST_BYTES)
    except GradletError as error:
        raise GradletError(f"{path} is damaged Intel HEX: {error}; dump the region again") from None


def _is_hex(path: Path, content: bytes) -> bool:
    """With its first line damaged, only the name says what it is."""
    is_text = content.isascii() and bool(content.strip(b"\0"))
    return intel_hex.is_hex(content) or (is_text and path.suffix.lower() in (".hex", ".ihex"))


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            chunks = [chunk for _ in range((_MOST_BYTES >> 24) + 1) if (chunk := file.read(1 << 24))]
    except OSError as error:
        raise GradletError(f"cannot read {path}: {error.strerror}; give a checkpoint or a dump of flash") from None
    if sum(map(len, chunks)) > _MOST_BYTES:
        raise GradletError(f"{path} is larger than the limit of {_MOST_BYTES >> 20} MiB; dump only the region")
    return b"".join(chunks)


def _mismatch(record: Record, job: Job) -> str:
    ours, theirs = layout_of(job), read_description(record.sections().get(MODEL, b""))
    if reason := other_signature(job.model.content, theirs.fingerprint, ours.fingerprint):
        return reason
    names = {_place(key): variable.name for key, variable in zip(ours.keys, job.variables, strict=True)}
    is_same_file = theirs.fingerprint == ours.fingerprint
    if is_same_file:
        names = {(p.op, p.role, p.ordinal, None): p.name for p in find_parameters(job.model.graph)} | names
    wanted, held = ({_place(key): key for key in keys} for keys in (ours.keys, theirs.keys))
    unlisted = theirs.count - len(theirs.keys)
    reach = theirs.keys[-1].op if unlisted and theirs.keys else float("inf")

    def label(key: Key, is_ours: bool = True) -> str:
        whole = names.get(_place(replace(key, cut=None)))
        name = names.get(_place(key), whole) if is_ours or is_same_file else None
        cut = " [{1}:{2}] of axis {0}".format(*key.cut) if key.cut else ""
        return f"op {key.op}'s {key.role}{cut}" + (f" ({name!r})" if name else "")

    problems = [] if is_same_file else ["it was made from another model file, whose constants differ"]
    problems += _listed("it lacks", [label(k) for place, k in wanted.items() if place not in held and k.op < reach])
    problems += _listed("it also holds", [label(key, False) for place, key in held.items() if place not in wanted])
    changed = [(key, held[place]) for place, key in wanted.items() if held.get(place, key) != key]
    problems += _listed("it has", [f"{label(key)} as {_form(other)} instead of {_form(key)}" for key, other in changed])
    if not problems and not unlisted:
        problems.append("its head reads another tap, or pools other axes")
    if unlisted:
        problems.append(f"it lists only the first {len(theirs.keys)} of its {theirs.count} tensors")
    problems.append("use the folder that it came from, or compile the same model with the same selection")
    if is_same_file:
        problems.append("to carry it over, use Trainer.load(path, compatible=True)")
    return "; ".join(problems)


def _place(key: Key) -> tuple[int, str, int, tuple[int, int, int] | None]:
    return key.op, key.role, key.ordinal, key.cut


def _form(key: Key) -> str:
    form = f"{key.size:,} {key.dtype}" + (" of a fresh classifier" if key.is_fresh else "")
    return f"{form}, tied" if key.is_tied else form


def _listed(opening: str, items: Sequence[str]) -> list[str]:
    more = f" and {len(items) - _NAMED} more" if len(items) > _NAMED else ""
    return [f"{opening} {', '.join(items[:_NAMED])}{more}"] if items else []
