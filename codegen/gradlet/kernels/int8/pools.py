"""Pools, reductions and softmax on quantised tensors."""

from __future__ import annotations

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from gradlet.integer.forms import PoolingForm, pooling_form
from gradlet.integer.softmax import softmax_form
from gradlet.ir import Node, constant
from gradlet.kernels.int8.plain import HEADERS
from gradlet.kernels.int8.tiling import tuned_headers
from gradlet.kernels.kernel import USUAL_STEPS, Kernel, kernel_for
from gradlet.kernels.nest import nest, strides_in
from gradlet.ops.pool import AveragePool, MaxPool, MaxPoolIndex
from gradlet.ops.reduce import Reduce, Softmax
from gradlet.targets.cores import Target

_UNIT_CYCLES = 8000


def _kernel(template: str, node: Node, form: PoolingForm, params: dict[str, Any], units: int, cycles: int) -> Kernel:
    multiplier = form.multiplier and form.multiplier.pair
    params |= {"kind": form.kind, "x_zero": form.x_zero, "multiplier": multiplier, "stored": form.result}
    reads, writes, label = {"x": node.inputs[0]}, {"y": node.output}, f"int8_{form.kind}_{template}"
    return Kernel(f"int8/{template}", reads, writes, params, units=units, cycles=cycles, label=label, headers=HEADERS)


@kernel_for(MaxPool, MaxPoolIndex, AveragePool, priority=1, epilogue=USUAL_STEPS, quantized=True)
def pool(node: Node, op: MaxPool | MaxPoolIndex | AveragePool, target: Target) -> Kernel | None:
    """A unit is a block of one pixel's channels."""
    if not (form := pooling_form(node)):
        return None
    y, per_channel = node.output, 50 + 16 * op.window.size[0] + 12 * op.window.taps
    in_fours = target.dsp and form.kind == "max" and y.dtype == "int8" and y.shape[3] >= 4
    block = min(max(_UNIT_CYCLES // per_channel, 1) * (4 if in_fours else 1), y.shape[3])
    blocks, passes = -(-y.shape[3] // block), block // 4 + y.shape[3] % 4 if in_fours else block
    params = asdict(op.window) | {"image": node.inputs[0].shape, "result": y.shape}
    params |= {"block": block, "blocks": blocks, "in_fours": in_fours}
    kernel = _kernel("pool", node, form, params, y.size // y.shape[3] * blocks, 150 + passes * per_channel)
    return replace(kernel, headers=tuned_headers(target)) if in_fours else kernel


@kernel_for(Reduce, priority=1, epilogue=USUAL_STEPS, quantized=True)
def reduce(node: Node, op: Reduce, target: Target) -> Kernel | None:
    if not (form := pooling_form(node)):
        return None
    (x,), y, strides = node.inputs, node.output, strides_in(node.inputs[0].shape)
    kept = [axis for axis in range(x.rank) if axis not in op.axes]
    outputs, terms = (nest([x.shape[a] for a in axes], {"x": [strides[a] for a in axes]}) for axes in (kept, op.axes))
    return _kernel("reduce", node, form, {"outputs": outputs, "terms": terms}, y.size, 100 + 16 * x.size // y.size)


@kernel_for(Softmax, priority=1, epilogue=USUAL_STEPS, quantized=True)
def softmax(node: Node, op: Softmax, target: Target) -> Kernel | None:
    if not (form := softmax_form(node)):
        return None
    (x,), y, (factor, dropped) = node.inputs, node.output, form.rescaling
    width, reach = y.shape[-1], len(form.exponentials) - 1
    return Kernel(
        "int8/softmax",
        {"x": x, "exponentials": constant(form.exponentials.astype(np.int32), "exponentials")},
        {"y": y},
        {"width": width, "reach": reach, "factor": factor, "dropped": dropped, "stored": form.result},
        in_place=(x,),
        units=y.size // width,
        cycles=250 + 90 * width,
        headers=HEADERS,
    )
