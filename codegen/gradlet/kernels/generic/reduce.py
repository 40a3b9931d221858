"""Reductions and softmax."""

from __future__ import annotations

import math

from gradlet.ir import Node
from gradlet.kernels.kernel import USUAL_STEPS, Kernel, kernel_for
from gradlet.kernels.nest import nest, strides_in
from gradlet.ops.reduce import ArgMax, Reduce, Softmax, SoftmaxGrad
from gradlet.targets.cores import Target


@kernel_for(Reduce, epilogue=USUAL_STEPS)
def reduce(node: Node, op: Reduce, target: Target) -> Kernel:
    (x,), y = node.inputs, node.output
    strides = strides_in(x.shape)
    kept = [axis for axis in range(x.rank) if axis not in op.axes]
    outputs = nest(y.shape if not op.keep else [x.shape[axis] for axis in kept], {"x": [strides[a] for a in kept]})
    terms = nest([x.shape[axis] for axis in op.axes], {"x": [strides[axis] for axis in op.axes]})
    count = x.size // y.size
    params = {"kind": op.kind, "outputs": outputs, "terms": terms, "count": count}
    template, per_term = ("reduce", 12 + 4 * len(terms.extents)) if x.dtype == "float32" else ("reduce_integers", 30)
    cycles = 40 + 20 * len(outputs.extents) + per_term * count + 300 * (x.dtype != "float32")
    return Kernel(template, {"x": x}, {"y": y}, params, units=y.size, cycles=cycles, label=op.kind)


@kernel_for(ArgMax)
def argmax(node: Node, op: ArgMax, target: Target) -> Kernel:
    (x,) = node.inputs
    params = {"extent": x.shape[op.axis], "inner": math.prod(x.shape[op.axis + 1 :])}
    return Kernel(
        "argmax", {"x": x}, {"y": node.output}, params, units=node.output.size, cycles=50 + 25 * params["extent"]
    )


@kernel_for(Softmax, SoftmaxGrad)
def softmax(node: Node, op: Softmax | SoftmaxGrad, target: Target) -> Kernel:
    width = node.output.shape[-1]
    template, names = ("softmax", ["x"]) if isinstance(op, Softmax) else ("softmax_grad", ["dy", "p"])
    return Kernel(
        template,
        dict(zip(names, node.inputs, strict=True)),
        {"y": node.output},
        {"width": width, "log": op.log},
        in_place=node.inputs,
        units=node.output.size // width,
        cycles=200 + 120 * width,
    )
