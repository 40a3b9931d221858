"""Masks of quantised outputs, and updates of quantised weights."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gradlet.integer.forms import is_bytes, stored_bounds
from gradlet.ir import Bounds, Clamp, Node, SaveMask, Tensor, constant
from gradlet.ir.epilogue import inside
from gradlet.kernels.kernel import Kernel, kernel_for
from gradlet.ops.elementwise import Convert, Mask
from gradlet.ops.optimizers import LARGEST_TRUST_RATIO, Update
from gradlet.ops.rounding import StoreRounded
from gradlet.targets.cores import Target

_HEADER = "gradlet_rounding.h"


@kernel_for(Mask, priority=1, quantized=True)
def mask(node: Node, op: Mask, target: Target) -> Kernel | None:
    return _masking(node.inputs[0], op.bounds, {"bits": node.output}, None)


@kernel_for(Convert, priority=4, epilogue=(SaveMask, Clamp), quantized=True)
def narrow(node: Node, op: Convert, target: Target) -> Kernel | None:
    """Clamps a layer's int16 output to bytes of the same scale and zero point, and saves where it had to."""
    (x,), y, saving = node.inputs, node.output, node.epilogue.find(SaveMask)
    if not saving or x.quant != y.quant or not is_bytes(y):
        return None
    return _masking(x, saving.bounds, {"y": y, "bits": node.outputs[1]}, stored_bounds(y, node.epilogue.clamp))


def _masking(x: Tensor, bounds: Bounds, writes: dict[str, Tensor], narrowed: tuple[int, int] | None) -> Kernel | None:
    if not x.quant or x.is_per_channel or np.dtype(x.dtype).itemsize > 2:
        return None
    stored = np.arange(np.iinfo(x.dtype).min, np.iinfo(x.dtype).max + 1)
    passing = stored[inside(x.decode(stored).reshape(-1), bounds)]
    if not passing.size:
        return None
    return Kernel(
        "int8_training/mask",
        {"x": x},
        writes,
        {"size": x.size, "low": int(passing[0]), "count": passing.size, "narrowed": narrowed},
        units=-(-x.size // 32),
        cycles=800 if narrowed else 400,
        label="narrow" if narrowed else "mask",
        headers=(_HEADER,),
    )


@kernel_for(Convert, quantized=True)
def per_channel(node: Node, op: Convert, target: Target) -> Kernel | None:
    """For a trained weight whose layer runs in float, or a trained float weight that the file quantises."""
    (x,), y = node.inputs, node.output
    coded, other = (x, y) if x.quant else (y, x)
    if not coded.quant or coded.quant.axis is None or other.dtype != "float32":
        return None
    quant, limits = coded.quant, np.iinfo(coded.dtype)
    reads = {"x": x, "scales": constant(quant.scales, "scales")}
    if any(quant.zero_points):
        reads["zeros"] = constant(np.array(quant.zero_points, np.int32), "zero_points")
    params = {
        "channels": len(quant.scales),
        "stride": math.prod(coded.shape[coded.quant.axis + 1 :]),
        "has_zeros": "zeros" in reads,
        "limits": (int(limits.min), int(limits.max)) if y.quant else None,
    }
    label = "quantize_channels" if y.quant else "dequantize_channels"
    return Kernel("int8_training/per_channel", reads, {"y": y}, params, units=y.size, cycles=90, label=label)


def rounding_params(weight: Tensor, rounding: StoreRounded) -> dict[str, Any]:
    quant = rounding.quant
    return {
        "low": rounding.low,
        "high": rounding.high,
        "zero_point": quant.zero_points[0],
        "channels": len(quant.scales),
        "channel_stride": weight.size if quant.axis is None else math.prod(weight.shape[quant.axis + 1 :]),
    }


def rounding_constants(rounding: StoreRounded, *identity: int) -> dict[str, Tensor]:
    """What differs between layers of one shape, and so is passed to their shared kernel."""
    return {
        "step_sizes": constant(rounding.quant.scales, "scales"),
        "identity": constant(np.array([rounding.salt, *identity], np.uint32), "identity"),
    }


@kernel_for(Update, epilogue=[StoreRounded], quantized=True)
def update(node: Node, op: Update, target: Target) -> Kernel | None:
    """LAMB goes over the weights twice: first for the moments and norms, then for the step."""
    if not (rounding := node.epilogue.find(StoreRounded)):
        return None
    optimizer, clears, weight = op.optimizer, op.clears, node.output
    gradient, factor, rates = node.inputs[-3:]
    names = [*("w", "m", "v")[: 1 + optimizer.moments], *["g"] * clears]
    reads = ({} if clears else {"g": gradient}) | {"factor": factor, "coefficients": rates}
    params = {"o": optimizer, "clears": clears, "size": weight.size, "largest_ratio": LARGEST_TRUST_RATIO}
    is_lamb = optimizer.kind == "lamb"
    return Kernel(
        "int8_training/update",
        reads | rounding_constants(rounding),
        dict(zip(names, node.outputs, strict=True)),
        params | {"r": rounding_params(weight, rounding)},
        {"norms": Tensor("norms", (3,))} if is_lamb else {},
        units=weight.size * (1 + is_lamb),
        cycles=200 if optimizer.kind == "sgd" else 280,
        status="DIVERGED",
        label=f"rounded_{optimizer.kind}",
        headers=(_HEADER,),
    )
