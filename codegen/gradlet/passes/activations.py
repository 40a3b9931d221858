"""Folding separate bias adds and activations into the layers that they follow."""

from dataclasses import replace

from gradlet.ir import Builder, Clamp, Epilogue, Graph, Node, Tensor, constants
from gradlet.ops import Clip, Layer, Map, MaxPool, Reshape
from gradlet.ops.compose import reshape
from gradlet.passes.rewrite import graph_pass


class _Chains:
    """Finds the node that feeds a tensor and nothing else, looking through reshapes."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.producers, self.consumers, self.outputs = graph.producers(), graph.consumers(), set(graph.outputs)
        self.replaced: dict[Node, list[Node]] = {}
        self.substitutes: dict[Tensor, Tensor] = {}

    def is_private(self, tensor: Tensor) -> bool:
        return len(self.consumers[tensor]) == 1 and tensor not in self.outputs

    def feeder(self, tensor: Tensor) -> Node | None:
        node = self.producers.get(tensor) if self.is_private(tensor) else None
        if node and isinstance(node.op, Reshape):
            return self.feeder(node.inputs[0])
        return None if node in self.replaced else node

    def bypass(self, node: Node, tensor: Tensor) -> None:
        self.replaced[node] = []
        self.substitutes[node.output] = self.substitutes.get(tensor, tensor)

    def result(self) -> Graph:
        nodes = tuple(new for node in self.graph.nodes for new in self.replaced.get(node, [node]))
        return replace(self.graph, nodes=nodes).reading(self.substitutes)


@graph_pass
def fuse_biases(graph: Graph) -> Graph:
    """Runs while parameters are still constants, so that the bias is sure to exist ahead of its layer."""
    known = constants(graph.nodes)
    first = [node for node in graph.nodes if known.issuperset(node.inputs)]
    rest = [node for node in graph.nodes if not known.issuperset(node.inputs)]
    chains = _Chains(replace(graph, nodes=(*first, *rest)))
    for node in rest:
        for x, bias in (node.inputs, node.inputs[::-1]) if node.op == Map("add") else ():
            layer = chains.feeder(x) if bias in known else None
            if not layer or not (isinstance(layer.op, Layer) and layer.op.takes_bias) or len(layer.inputs) > 2:
                continue
            channels = layer.output.shape[-1]
            is_vector = bias.size == channels and (channels == 1 or bias.shape[-1] == channels == x.shape[-1])
            if is_vector and x.shape == node.output.shape and not (x.quant or bias.quant or node.output.quant):
                builder = Builder(layer.source)
                vector = reshape(builder, bias, (channels,))
                chains.replaced[layer] = [*builder.nodes, replace(layer, inputs=(*layer.inputs, vector))]
                chains.bypass(node, x)
    return chains.result()


@graph_pass
def fuse_activations(graph: Graph) -> Graph:
    chains = _Chains(graph)
    for node in chains.graph.nodes:
        if not isinstance(node.op, Clip) or node.output.quant != node.inputs[0].quant:
            continue
        # Clamping commutes with a max pool, which leaves fewer elements to clamp, and fewer to remember.
        readers = chains.consumers[node.output]
        pools = chains.is_private(node.output) and isinstance(readers[0].op, MaxPool)
        host = readers[0] if pools else chains.feeder(node.inputs[0])
        if host and not host.epilogue and host.op.takes_clamp:
            chains.replaced[host] = [replace(host, epilogue=Epilogue([Clamp(node.op.bounds)]))]
            chains.bypass(node, node.inputs[0])
    return chains.result()
