"""Running a folder's front end on the PC."""

import numpy as np
from numpy.typing import ArrayLike

from gradlet.errors import GradletError
from gradlet.ir import Array
from gradlet.tools.features import require_setting
from gradlet.tools.library import Library, Status


def prepare(library: Library, signal: ArrayLike) -> Array:
    folder = library.folder
    require_setting(folder, "front_end" in folder.manifest, "a [front_end] table")
    settings, entry, (port,) = folder.recipe["front_end"], folder.manifest["front_end"], folder.inputs
    samples = _as_samples(signal, settings["channels"], settings["sample_type"], settings["scale"])
    if len(samples) < entry["samples"]:
        raise GradletError(f"the signal has {len(samples):,} samples, but one input takes {entry['samples']:,}; pad it")
    inputs = np.empty((1 + (len(samples) - entry["samples"]) // entry["hop"], *port.shape), port.dtype)
    front_end, taken, start = np.empty(entry["bytes"] // 4, np.uint32), np.zeros(1, np.uint32), 0
    library.call("front_end_reset", front_end, returns="void")
    for index in range(len(inputs)):
        status = library.call(
            "front_end_feed", front_end, samples[start:], len(samples) - start, taken, inputs[index : index + 1]
        )
        start += int(taken[0])
        if status != Status.OK:
            raise GradletError(f"sample {start - 1} of the signal is not finite, or huge; correct or drop it")
    return inputs[:, 0] if port.shape[:1] == (1,) else inputs


def _as_samples(signal: ArrayLike, channels: int, dtype: str, scale: float) -> Array:
    """For a front end that takes counts, fractions are real values."""
    try:
        array = np.asarray(signal)
    except ValueError:
        array = np.asarray(None)
    if array.dtype.kind not in "fiu" or array.shape[1:] not in ((channels,), *[()] * (channels == 1)) or not array.ndim:
        wanted = "[samples]" if channels == 1 else f"[samples, {channels}]"
        raise GradletError(
            f"the signal must be numbers of shape {wanted}, not {array.dtype} of shape {list(array.shape)}"
        )
    if dtype == "int16":
        is_real = array.dtype.kind == "f" and (
            not np.array_equal(array, np.rint(array)) or np.abs(array).max(initial=0) <= 1
        )
        if scale == 1 and array.dtype.kind == "f" and not np.array_equal(array, np.rint(array), equal_nan=True):
            raise GradletError(
                "the signal has fractions, which a front end on 16-bit counts would round away; give counts, or "
                'compile with the value of one count as front_end.scale, or with sample_type = "float32"'
            )
        array = np.rint(array / scale) if is_real else array
        if not ((array >= -(2**15)) & (array <= 2**15)).all():
            raise GradletError(
                f"the signal must hold 16-bit counts, or real values within {2**15 * scale:g} of zero; scale it"
            )
        array = np.minimum(array, 2**15 - 1, dtype=float)
    with np.errstate(over="ignore"):
        return np.ascontiguousarray(array.reshape(-1, channels), dtype)
