"""Reductions."""

import math

from gradlet.ir import Node
from gradlet.kernels.kernel import Kernel, Params, dims
from gradlet.kernels.nest import Nest, reduction
from gradlet.ops import ArgMax, Reduce
from gradlet.targets.cores import InstructionSet


class ReduceParams(Params):
    kind: str
    count: int
    outputs: Nest
    terms: Nest


def reduce(node: Node, op: Reduce, isa: InstructionSet) -> Kernel:
    (x,), y = node.inputs, node.output
    params = ReduceParams(op.kind, x.size // y.size, *reduction(x.shape, op.axes))
    cycles = 40 + 20 * len(params.outputs.extents)
    cycles += (12 + 4 * len(params.terms.extents)) * params.count if x.dtype == "float32" else 300 + 30 * params.count
    return Kernel("generic/reduce", {"x": x}, {"y": y}, params, y.size, cycles, dims(params.count), label=op.kind)


class ArgMaxParams(Params):
    extent: int
    inner: int


def argmax(node: Node, op: ArgMax, isa: InstructionSet) -> Kernel:
    (x,), y = node.inputs, node.output
    params = ArgMaxParams(x.shape[op.axis], math.prod(x.shape[op.axis + 1 :]))
    return Kernel("generic/argmax", {"x": x}, {"y": y}, params, y.size, 50 + 25 * params.extent, dims(params.extent))
