"""Rewrites a graph until every node has a kernel, is a view of another tensor, or is a loop."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from gradlet.errors import GradletError
from gradlet.integer.curves import curve_form
from gradlet.integer.forms import binary_form
from gradlet.integer.unary import lone_operand
from gradlet.ir import Builder, Clamp, Epilogue, Graph, Loop, Node, SaveMask, Tensor, downstream, upstream, view_offset
from gradlet.kernels.int8.packing import pack_gradients
from gradlet.kernels.kernel import Kernel
from gradlet.kernels.registry import find_kernel
from gradlet.ops import Clip, Convert, Map, Mask, Pool
from gradlet.ops.compose import to_float
from gradlet.targets.cores import Target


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
    forward = [node for node in graph.nodes if node.is_forward and node.source]
    quantized = [x for node in forward for x in (*node.inputs, *node.outputs) if x.quant and x.data is None]
    behind = downstream(forward, quantized)
    ahead = upstream(forward, quantized)
    between = (node for node in forward if not behind.isdisjoint(node.inputs) and not ahead.isdisjoint(node.outputs))
    return frozenset(node.source.index for node in between if node.source and _is_in_float(node))


def _is_in_float(node: Node) -> bool:
    if isinstance(node.op, Convert) or (node.op.moves_data and not isinstance(node.op, Pool)):
        return False
    if isinstance(node.op, Map | Clip) and node.output.quant:
        return not (binary_form(node) or lone_operand(node) or curve_form(node))
    return node.output.dtype == "float32"


class _Legalizer:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.kernels: dict[Node, Kernel] = {}

    def graph(self, graph: Graph) -> Graph:
        return replace(graph, nodes=tuple(legal for node in pack_gradients(graph).nodes for legal in self.node(node)))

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
        is_quantized = any(tensor.quant for tensor in (*node.inputs, *node.outputs))
        # A quantised node keeps its clamp, which must come ahead of the rounding.
        can_split = any(not (is_quantized and isinstance(step, Clamp)) for step in node.epilogue)
        if not node.has_effect:
            if can_split and (node.op != Convert() or node.epilogue.find(SaveMask)):
                return _split_last_step(node)
            if is_quantized and node.op != Convert():
                return _in_float(node)
        types = ", ".join(dict.fromkeys(tensor.dtype for tensor in node.inputs))
        raise GradletError(
            f"{node.source or 'the model'} needs {type(node.op).__name__} on {types}, which has no kernel"
        )


def _split_last_step(node: Node) -> list[Node]:
    """One step at a time, since the kernel may be able to do the rest."""
    *kept, last = node.epilogue
    if isinstance(last, SaveMask):
        rest = replace(node, outputs=node.outputs[:-1], epilogue=Epilogue(kept))
        return [rest, Node(Mask(last.bounds), (node.output,), node.outputs[-1:], node.source, phase=node.phase)]
    result = Tensor(node.output.name, node.output.shape)
    return [
        replace(node, outputs=(result, *node.outputs[1:]), epilogue=Epilogue(kept)),
        Node(Convert(), (result,), (node.output,), node.source, Epilogue([last]), node.phase),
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
