"""The checker that runs between stages. A failure here is a fault in gradlet, not in the user's file."""

from gradlet.ir.epilogue import SaveMask
from gradlet.ir.graph import Graph, Loop
from gradlet.ir.tensor import Tensor


def check(graph: Graph) -> Graph:
    """Returns the graph, once sure that each tensor, in loops too, is defined once, before use, and with its shape."""
    inputs = set(graph.inputs)
    defined = set(inputs)
    spent: set[Tensor] = set()
    for node in graph.nodes:
        for tensor in node.reads:
            if tensor in spent or (tensor.data is None and tensor not in defined):
                raise AssertionError(f"{node.op} of {node.source} reads {tensor.name}, which does not exist then")
        if isinstance(node.op, Loop):
            check(node.op.body)
        expected = [result.shape for result in node.op.results(*node.inputs)]
        if node.epilogue.find(SaveMask):
            expected.append(expected[0])
        if expected != [output.shape for output in node.outputs] or defined.intersection(node.outputs):
            raise AssertionError(f"{node.op} of {node.source} has wrong outputs: {node.outputs}")
        defined.update(node.outputs)
        # Lowering copies any other tensor that is still needed.
        spent.update(inputs.intersection(node.overwritten))
    if missing := [tensor.name for tensor in graph.outputs if tensor.data is None and tensor not in defined]:
        raise AssertionError(f"nothing computes {missing}")
    return graph
