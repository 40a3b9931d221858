"""Finding layer norms and RMS norms among the primitives, whether a reader wrote them or the file spells them out."""

from dataclasses import replace

from gradlet.ir import Graph, Node, Tensor
from gradlet.ops import Map, Reduce, Standardize
from gradlet.passes.rewrite import graph_pass

_WIDTHS = range(8, 1025)
"""Of the rows that gain by it, and that are short enough to be one unit of a kernel."""


@graph_pass
def fuse_norms(graph: Graph) -> Graph:
    """A norm whose parts are read elsewhere keeps those parts too."""
    producers = {y: node for y, node in graph.producers().items() if y.dtype == "float32" and not node.epilogue}
    nodes = tuple(_fused(node, producers) or node for node in graph.nodes)
    return graph if nodes == graph.nodes else replace(graph, nodes=nodes).pruned()


def _fused(node: Node, producers: dict[Tensor, Node]) -> Node | None:
    def operands(y: Tensor, function: str) -> tuple[Tensor, ...]:
        return producers[y].inputs if y in producers and producers[y].op == Map(function) else ()

    def averaged(y: Tensor) -> tuple[Tensor, int] | None:
        """What it is the mean of, and over how many last axes."""
        if y not in producers or not isinstance(op := producers[y].op, Reduce) or op.kind != "mean" or not op.keep:
            return None
        is_trailing = op.axes == tuple(range(y.rank - len(op.axes), y.rank))
        return (producers[y].inputs[0], len(op.axes)) if is_trailing else None

    if node.op not in (Map("mul"), Map("div")) or node.output not in producers:
        return None
    x, factor = node.inputs
    root = operands(factor, "rsqrt" if node.op == Map("mul") else "sqrt")
    if not (terms := root and operands(root[0], "add")) or not (found := averaged(terms[0])):
        return None
    (squares, axes), epsilon, power = found, _number(terms[1]), operands(found[0], "pow")
    is_square = operands(squares, "square") == (x,) or operands(squares, "mul") == (x, x)
    if not (is_square or (power[:1] == (x,) and _number(power[1]) == 2)) or not epsilon > 0:
        return None
    if x.dtype != "float32" or x.shape != node.output.shape or x.size // terms[0].size not in _WIDTHS:
        return None
    raw = operands(x, "sub")
    centers = bool(raw) and raw[0].dtype == "float32" and averaged(raw[1]) == (raw[0], axes)
    return replace(node, op=Standardize(axes, epsilon, centers), inputs=(raw[0] if centers else x,))


def _number(tensor: Tensor) -> float:
    """0 unless it is a constant of one element."""
    return float(tensor.decode(tensor.data).item()) if tensor.data is not None and tensor.size == 1 else 0.0
