"""Feature caching: the network split where a sample stops meaning the same at every step."""

from dataclasses import dataclass

from gradlet.errors import GradletError
from gradlet.ir import Graph, Node, Tensor, downstream
from gradlet.ops import Broadcast, Convert, Pad, Reshape, has_dropout


@dataclass(frozen=True, eq=False)
class FeatureCut:
    prefix: Graph
    """From the model's inputs to every tensor that crosses the cut."""
    features: tuple[Tensor, ...]
    """Those tensors as the caller's buffers, the widest type first so that a struct of them has no gaps."""
    suffix: Graph
    """The network with the features in place of the model's inputs."""


def cut_at_features(network: Graph, input_count: int) -> FeatureCut:
    """Dropout draws anew at each step, so the cut lies ahead of it, as it lies ahead of all that reads a variable."""
    inputs, variables = network.inputs[:input_count], network.inputs[input_count:]
    drawn = [y for node in network.nodes if has_dropout(node) for y in node.outputs]
    sampled, changing = downstream(network.nodes, inputs), downstream(network.nodes, [*variables, *drawn])
    cacheable = sampled - changing - {node.output for node in network.nodes if _is_better_repeated(node)}

    needed, later = set(network.outputs), []
    for node in reversed(network.nodes):
        if not (needed - cacheable).isdisjoint(node.outputs):
            needed.update(node.reads)
            later.append(node)
    made = (*inputs, *(tensor for node in network.nodes for tensor in node.outputs))
    crossing = sorted((t for t in made if t in needed and t in cacheable), key=lambda t: -t.nbytes // max(t.size, 1))
    if not crossing:
        raise GradletError("no output depends on the model's inputs, so there are no features to cache")
    features = tuple(Tensor(f"feature_{n}", t.shape, t.dtype, t.quant) for n, t in enumerate(crossing))
    suffix = Graph((*features, *variables), network.outputs, tuple(reversed(later)))
    prefix = Graph(inputs, tuple(crossing), network.nodes).pruned()
    return FeatureCut(prefix, features, suffix.reading(dict(zip(crossing, features, strict=True))))


def _is_better_repeated(node: Node) -> bool:
    """Work that only makes a tensor larger. A pad must also stay with its convolution, into which it is folded."""
    is_widening = isinstance(node.op, Convert) and node.output.nbytes > node.inputs[0].nbytes
    return is_widening or isinstance(node.op, Pad | Broadcast | Reshape)
