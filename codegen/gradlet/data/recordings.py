"""Folders of WAV files, one for each class, as signals at a front end's rate."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gradlet.errors import GradletError
from gradlet.ir import Array


@dataclass(frozen=True, eq=False)
class Recording:
    path: Path
    label: str | None
    """The name of the folder that it lies in, unless that is the whole data's."""
    samples: Array
    """[samples, channels], from -1 to 1."""


def read_recordings(folder: Path, rate: float, channels: int, notes: Counter[str]) -> Iterator[Recording]:
    """In the order of their paths. `notes` counts the files that were changed or left out, by what happened."""
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    visible = [
        path for path in files if not any(part.startswith((".", "__")) for part in path.relative_to(folder).parts)
    ]
    waves = [path for path in visible if path.suffix.lower() in (".wav", ".wave")]
    if not waves:
        raise GradletError("the folder holds no .wav file; put those of each class in a folder of that name")
    notes.update(f"left out, as {path.suffix or 'such'} files are not read" for path in set(visible) - set(waves))
    for path in waves:
        parts = path.relative_to(folder).parts
        try:
            yield Recording(path, parts[0] if parts[1:] else None, _read(path, rate, channels, notes))
        except GradletError as error:
            raise GradletError(f"{Path(*parts)} {error}") from None


def _read(path: Path, rate: float, channels: int, notes: Counter[str]) -> Array:
    import soundfile
    import soxr

    try:
        with path.open("rb") as file, soundfile.SoundFile(file) as sound:
            samples, own_rate = sound.read(dtype="float32", always_2d=True), sound.samplerate
    except (RuntimeError, ValueError) as error:
        reason = str(getattr(error, "error_string", error)).rstrip(".")
        raise GradletError(f"is damaged, or not a WAV file ({reason}); record it again, or remove it") from None
    if not len(samples) or _is_cut_short(path) or not np.isfinite(samples).all():
        raise GradletError("is empty, cut short or holds NaN; record it again, or remove it")
    if samples.shape[1] != channels:
        if channels > 1:
            raise GradletError(f"has {samples.shape[1]} channels, but the front end takes {channels}; record it again")
        samples = samples.mean(1, keepdims=True)
        notes["mixed down to one channel"] += 1
    if own_rate != rate:
        samples = soxr.resample(samples, own_rate, rate)
        notes[f"resampled from {own_rate:,} Hz to {rate:,g} Hz"] += 1
    return np.asarray(samples.clip(-1, 1))


def _is_cut_short(path: Path) -> bool:
    """libsndfile reads what there is in silence. A recorder that cannot seek leaves a length of 0, or a huge one."""
    with path.open("rb") as file:
        start = file.read(8)
    declared = int.from_bytes(start[4:], "little")
    return start.startswith(b"RIFF") and path.stat().st_size < declared < 0x7FFF0000


def clips_of(samples: Array, span: int) -> Iterator[Array]:
    """A short recording is centred in silence, one of under two spans gives its loudest, and a long one is cut up."""
    if len(samples) >= 2 * span:
        yield from (samples[start : start + span] for start in range(0, len(samples) - span + 1, span))
    elif len(samples) > span:
        energy = np.concatenate([[0], np.cumsum(np.square(samples, dtype=float).sum(1))])
        within = energy[span:] - energy[:-span]
        start = int(np.median(np.flatnonzero(within >= 0.999 * within.max())))
        yield samples[start : start + span]
    else:
        missing = span - len(samples)
        yield np.pad(samples, [(missing // 2, missing - missing // 2), (0, 0)])
