"""Rewrites a graph until every node has a kernel, is a view of another tensor, or is a loop."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

import gradlet.kernels.registry  # noqa: F401 (it fills the registry)
from gradlet.errors import GradletError
from gradlet.integer.forms import binary_form
from gradlet.integer.unary import lone_operand
from gradlet.ir import Builder, Epilogue, Graph, Node, Tensor
from gradlet.kernels.kernel import Kernel, find_kernel
from gradlet.ops.compose import to_float
from gradlet.ops.elementwise import Clip, Convert, Map
from gradlet.ops.loop import Loop
from gradlet.ops.movement import Reshape, Slice
from gradlet.ops.pool import Pool
from gradlet.targets.cores import Target

ALIGNMENT = 4


@dataclass(frozen=True, eq=False)
class Lowered:
    graph: Graph
    kernels: dict[Node, Kernel]
    """For the nodes of loop bodies too."""
    fallbacks: frozenset[int]
    """The quantised source ops whose forward pass runs in float, for want of an integer kernel."""


def legalize(graph: Graph, target: Target) -> Lowered:
    legalizer = _Legalizer(target)
    legal = legalizer.graph(graph)
    return Lowered(legal, legalizer.kernels, _fallbacks(legal))


def _fallbacks(graph: Graph) -> frozenset[int]:
    """The ops that compute in float on a path from one quantised activation to another."""
    forward = [node for node in graph.nodes if node.phase == "forward" and node.source]
    decoded: set[Tensor] = set()
    for node in forward:
        if any(x in decoded or (x.quant and x.data is None) for x in node.inputs):
            decoded.update(node.outputs)
    found: set[int] = set()
    encoded: set[Tensor] = set()
    for node in reversed(forward):
        if any(y in encoded or y.quant for y in node.outputs):
            encoded.update(node.inputs)
            computes = not (isinstance(node.op, Convert) or (node.op.moves_data and not isinstance(node.op, Pool)))
            if node.source and computes and decoded.intersection(node.outputs) and _is_in_float(node):
                found.add(node.source.index)
    return frozenset(found)


def _is_in_float(node: Node) -> bool:
    if isinstance(node.op, Map | Clip) and node.output.quant:
        return not (binary_form(node) or lone_operand(node))
    return node.output.dtype == "float32"


def view_offset(node: Node) -> int | None:
    """If the output is just a run of the input's bytes, where that run starts."""
    if node.epilogue or not isinstance(node.op, Reshape | Slice):
        return None
    if isinstance(node.op, Reshape):
        return 0
    x, ranges = node.inputs[0], node.op.ranges
    strides = [math.prod(x.shape[axis + 1 :]) for axis in range(x.rank)]
    first, last = (sum(r[end] * stride for r, stride in zip(ranges, strides, strict=True)) for end in (0, -1))
    is_run = last - first + 1 == node.output.size and all(r.step > 0 or len(r) == 1 for r in ranges)
    offset = first * np.dtype(x.dtype).itemsize
    return offset if is_run and offset % ALIGNMENT == 0 else None


class _Legalizer:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.kernels: dict[Node, Kernel] = {}

    def graph(self, graph: Graph) -> Graph:
        return replace(graph, nodes=tuple(legal for node in graph.nodes for legal in self.node(node)))

    def node(self, node: Node) -> Iterator[Node]:
        if empty := [tensor for tensor in node.outputs if not tensor.size]:
            raise GradletError(f"{node.source or 'the model'} gives an empty tensor, of shape {list(empty[0].shape)}")
        if isinstance(node.op, Loop):
            yield replace(node, op=replace(node.op, body=self.graph(node.op.body)))
        elif view_offset(node) is not None:
            yield node
        elif kernel := find_kernel(node, self.target):
            self.kernels[node] = kernel
            yield node
        else:
            for simpler in self.simplified(node):
                yield from self.node(simpler)

    def simplified(self, node: Node) -> list[Node]:
        if not isinstance(node.op, Convert):
            is_quantized = any(tensor.quant for tensor in (*node.inputs, *node.outputs))
            if node.epilogue.tensors or (node.epilogue and not is_quantized):
                return _split_epilogue(node)
            if is_quantized and not node.op.overwrites:
                return _in_float(node)
        types = ", ".join(dict.fromkeys(tensor.dtype for tensor in node.inputs))
        raise GradletError(
            f"{node.source or 'the model'} needs {type(node.op).__name__} on {types}, which has no kernel"
        )


def _split_epilogue(node: Node) -> list[Node]:
    """Takes the gate off first, since the kernel may be able to do the rest."""
    epilogue, result = node.epilogue, Tensor(node.output.name, node.output.shape)
    kept, moved = Epilogue(), epilogue
    if epilogue.gate and (epilogue.onto or epilogue.clamp):
        kept = replace(epilogue, gate=None, gate_bounds=None)
        moved = Epilogue(gate=epilogue.gate, gate_bounds=epilogue.gate_bounds)
    return [
        replace(node, outputs=(result,), epilogue=kept),
        replace(node, op=Convert(), inputs=(result,), epilogue=moved),
    ]


def _in_float(node: Node) -> list[Node]:
    builder = Builder(node.source, node.phase)
    inputs = tuple(to_float(builder, replace(x, origin=None) if x.origin else x) for x in node.inputs)
    results = tuple(Tensor(out.name, out.shape) if out.quant else out for out in node.outputs)
    builder.nodes.append(replace(node, inputs=inputs, outputs=results))
    for result, output in zip(results, node.outputs, strict=True):
        if result is not output:
            builder.nodes.append(Node(Convert(), (result,), (output,), node.source, phase=node.phase))
    return builder.nodes
