"""Masks of quantised outputs, and updates of quantised weights."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gradlet.integer.forms import stored_bounds
from gradlet.ir import Node, Tensor, constant
from gradlet.kernels.kernel import Kernel, kernel_for
from gradlet.ops.elementwise import Convert, Mask
from gradlet.ops.optimizers import LARGEST_TRUST_RATIO
from gradlet.ops.rounding import Narrow, RoundedUpdate, Rounding
from gradlet.targets.cores import Target

_HEADER = "gradlet_rounding.h"


@kernel_for(Narrow, quantized=True)
def narrow(node: Node, op: Narrow, target: Target) -> Kernel:
    (x,), y = node.inputs, node.output
    low, high = stored_bounds(y, op.bounds)
    params = {"size": y.size, "low": low, "high": high}
    return Kernel(
        "int8_training/narrow",
        {"x": x},
        {"y": y},
        params,
        units=-(-y.size // 32),
        cycles=60 + 32 * 14,
        label="narrow",
        headers=(_HEADER,),
    )


@kernel_for(Mask, priority=1, quantized=True)
def mask(node: Node, op: Mask, target: Target) -> Kernel | None:
    (x,) = node.inputs
    if not x.quant or x.quant.axis is not None or np.dtype(x.dtype).itemsize > 2:
        return None
    stored = np.arange(np.iinfo(x.dtype).min, np.iinfo(x.dtype).max + 1)
    passing = stored[op.evaluate(x.decode(stored).reshape(-1))]
    if not passing.size:
        return None
    params = {"size": x.size, "low": int(passing[0]), "count": passing.size}
    units = -(-x.size // 32)
    return Kernel(
        "int8_training/mask",
        {"x": x},
        {"bits": node.output},
        params,
        units=units,
        cycles=400,
        label="mask",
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


def rounding_params(weight: Tensor, rounding: Rounding) -> dict[str, Any]:
    quant = rounding.quant
    return {
        "low": rounding.low,
        "high": rounding.high,
        "zero_point": quant.zero_points[0],
        "channels": len(quant.scales),
        "channel_stride": weight.size if quant.axis is None else math.prod(weight.shape[quant.axis + 1 :]),
    }


def rounding_constants(rounding: Rounding, *identity: int) -> dict[str, Tensor]:
    """What differs between layers of one shape, and so is passed to their shared kernel."""
    return {
        "step_sizes": constant(rounding.quant.scales, "scales"),
        "identity": constant(np.array([rounding.stream, *identity], np.uint32), "identity"),
    }


@kernel_for(RoundedUpdate, quantized=True)
def update(node: Node, op: RoundedUpdate, target: Target) -> Kernel:
    """LAMB goes over the weights twice: first for the moments and norms, then for the step."""
    optimizer, clears, weight = op.update.optimizer, op.update.clears, node.output
    gradient, factor, rates, key = node.inputs[-4:]
    names = [*("w", "m", "v")[: 1 + optimizer.moments], *["g"] * clears]
    reads = ({} if clears else {"g": gradient}) | {"factor": factor, "coefficients": rates, "key": key}
    params = {"o": optimizer, "clears": clears, "size": weight.size, "largest_ratio": LARGEST_TRUST_RATIO}
    is_lamb = optimizer.kind == "lamb"
    return Kernel(
        "int8_training/update",
        reads | rounding_constants(op.rounding),
        dict(zip(names, node.outputs, strict=True)),
        params | {"r": rounding_params(weight, op.rounding)},
        {"norms": Tensor("norms", (3,))} if is_lamb else {},
        units=weight.size * (1 + is_lamb),
        cycles=200 if optimizer.kind == "sgd" else 280,
        status="DIVERGED",
        label=f"rounded_{optimizer.kind}",
        headers=(_HEADER,),
    )
