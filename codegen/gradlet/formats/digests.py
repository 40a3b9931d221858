"""The hash behind `Model.op_digests`. Devices keep its results in flash, so it never changes."""

import hashlib

import numpy as np


def digest(*items: object) -> bytes:
    """SHA-256 over each item's length and bytes. Text is UTF-8; numbers, alone or many, are int64 or float64."""
    state = hashlib.sha256()
    for item in items:
        if isinstance(item, str):
            item = item.encode()
        elif not isinstance(item, bytes | memoryview):
            numbers = np.asarray(item)
            with np.errstate(invalid="ignore"):
                item = numbers.astype("<f8" if numbers.dtype.kind == "f" else "<i8").tobytes()
        state.update(len(item).to_bytes(8, "little"))
        state.update(item)
    return state.digest()
