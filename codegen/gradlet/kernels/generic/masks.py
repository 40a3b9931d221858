"""Masks: a bit for each element, set where it lies strictly inside some bounds. A unit is one word of them."""

import numpy as np

from gradlet.integer.forms import is_bytes, is_operand, stored_bounds
from gradlet.ir import Bounds, Node, SaveMask, Tensor, inside
from gradlet.kernels.kernel import Kernel, Params
from gradlet.kernels.units import ceil_div
from gradlet.ops import Convert, Mask
from gradlet.targets.cores import InstructionSet

_HEADERS = ("gradlet_rounding.h", "gradlet_masks.h")


class MaskParams(Params):
    ragged_size: int | None
    """Only if the last word is not full, so that other tensors share the kernel."""
    unroll: int
    passing: range | None
    """The stored values inside the bounds. Without these, real values are compared."""
    narrowed: tuple[int, int] | None = None
    bounds: Bounds | None = None
    encoding: tuple[float, int] | None = None
    in_words: bool = False
    """Whether gradlet_narrow does the whole words."""


def _passing(x: Tensor, bounds: Bounds) -> range | None:
    if not x.quant or x.is_per_channel or np.dtype(x.dtype).itemsize > 2:
        return None
    stored = np.arange(np.iinfo(x.dtype).min, np.iinfo(x.dtype).max + 1)
    passing = stored[inside(x.decode(stored).reshape(-1), bounds)]
    return range(passing[0], passing[-1] + 1) if passing.size else None


def mask(node: Node, op: Mask, isa: InstructionSet) -> Kernel:
    (x,), writes = node.inputs, {"bits": node.output}
    ragged = x.size if x.size % 32 else None
    words = ceil_div(x.size, 32)
    if passing := _passing(x, op.bounds):
        return Kernel("generic/mask", {"x": x}, writes, MaskParams(ragged, 8, passing), words, 400, headers=_HEADERS)
    params = MaskParams(ragged, 4, None, bounds=op.bounds, encoding=x.encoding)
    return Kernel("generic/mask", {"x": x}, writes, params, words, 32 * (30 if x.quant else 14))


def narrow(node: Node, op: Convert, isa: InstructionSet) -> Kernel | None:
    """Clamps a layer's int16 output to bytes of the same scale and zero point, and saves where it had to.

    It also clamps without narrowing.
    """
    (x,), y, saving = node.inputs, node.output, node.epilogue.find(SaveMask)
    if not saving or x.quant != y.quant or not is_operand(y) or not (passing := _passing(x, saving.bounds)):
        return None
    low, high = stored_bounds(y, node.epilogue.clamp)
    in_words = x.dtype == "int16" and is_bytes(y) and passing == range(low, high + 1) and x.size >= 32
    params = MaskParams(x.size if x.size % 32 else None, 1 if in_words else 8, passing, (low, high), in_words=in_words)
    writes = {"y": y, "bits": node.outputs[1]}
    words, cycles = ceil_div(x.size, 32), 350 if in_words and not params.ragged_size else 700
    return Kernel("generic/mask", {"x": x}, writes, params, words, cycles, headers=_HEADERS, label="narrow")
