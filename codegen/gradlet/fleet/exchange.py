"""Weights as Flower carries them: one float32 array, the flat vector, under the model's identity as its key."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord, Error, Message, MetricRecord, RecordDict
from numpy.typing import ArrayLike, NDArray

from gradlet.errors import GradletError
from gradlet.tools.trainer import Trainer

ARRAYS, METRICS, SAMPLES = "arrays", "metrics", "num-examples"
_CLIENT_RAISED = 2  # the error code that Flower's own runtime gives


def get_weights(trainer: Trainer) -> ArrayRecord:
    identity = identity_of(trainer.manifest)
    return ArrayRecord({identity: Array(np.concatenate([array.ravel() for array in trainer.weights().values()]))})


def set_weights(trainer: Trainer, arrays: ArrayRecord | None) -> None:
    """Nothing changes unless they are this model's, whole and finite."""
    vector = checked_vector(trainer.manifest, arrays)
    trainer.set_weights({p["name"]: vector[p["offset"] :][: p["size"]] for p in trainer.manifest["parameters"]})


def update(identity: str, weights: bytes | ArrayLike, samples: int) -> RecordDict:
    """The content of a reply, from what a device sent. Bytes are little-endian floats. The server judges the values."""
    if not isinstance(identity, str):
        raise GradletError(f"identity must be the text of the header's IDENTITY macro, not {identity!r}")
    if not isinstance(samples, int | np.integer) or isinstance(samples, bool):
        raise GradletError(f"samples must be a whole number, not {samples!r}")
    try:
        with np.errstate(over="ignore"):
            is_raw = isinstance(weights, bytes | bytearray | memoryview)
            vector = np.array(np.frombuffer(weights, "<f4") if is_raw else weights, np.float32)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        raise GradletError("weights must be a flat vector of numbers, or its bytes, four for each") from None
    return RecordDict({ARRAYS: ArrayRecord({identity: Array(vector)}), METRICS: MetricRecord({SAMPLES: int(samples)})})


def error_reply(message: Message, reason: str) -> Message:
    return Message(Error(_CLIENT_RAISED, reason), reply_to=message)


def identity_of(manifest: Mapping[str, Any]) -> str:
    if not any(parameter["trained"] for parameter in manifest["parameters"]):
        raise GradletError(f"{manifest['name']} trains nothing; compile it with another --train")
    return str(manifest["checkpoint"]["identity"])


def checked_vector(manifest: Mapping[str, Any], arrays: ArrayRecord | None) -> NDArray[np.float32]:
    identity, count = identity_of(manifest), sum(parameter["size"] for parameter in manifest["parameters"])
    if not isinstance(arrays, ArrayRecord) or not arrays:
        raise GradletError("there are no weights; a run's result has none if no update was accepted")
    if list(arrays) != [identity]:
        raise GradletError(
            f"the weights are of another model or trained set: {', '.join(arrays)!r:.80}, not {identity!r}; "
            "compile the same file with the same --train, --freeze and --classes"
        )
    try:
        vector = np.asarray(arrays[identity].numpy())
    except Exception:  # NumPy's parser raises many kinds on damaged bytes.
        raise GradletError("the weights are not a readable array") from None
    if vector.dtype != np.float32 or vector.shape != (count,):
        raise GradletError(f"the weights are {vector.dtype} of shape {list(vector.shape)}, not {count} float32 values")
    if not np.isfinite(vector).all():
        raise GradletError("the weights are not finite")
    return vector
