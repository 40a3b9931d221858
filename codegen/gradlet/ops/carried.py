"""What a model keeps from one call to the next. The select stage turns these into inputs and outputs of the graph."""

from gradlet.ir import Array, Graph, Op, Tensor, placeholder


class Recall(Op):
    """(x, initial): what the last call left in a slot. It reads the model's input x only so as to count as varying."""

    slot: int

    def results(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return (placeholder(inputs[1]),)

    def evaluate(self, *inputs: Array) -> Array:
        return inputs[1]


class Remember(Op):
    """Leaves a value in a slot for the next call."""

    slot: int
    has_effect = True

    def results(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return (placeholder(inputs[0]),)

    def evaluate(self, *inputs: Array) -> Array:
        return inputs[0]


def without_idle_slots(graph: Graph) -> Graph:
    """Pruned, also of the slots that no output of any later call depends on."""
    slots: set[int] = set()
    while True:
        nodes = (node for node in graph.nodes if not isinstance(node.op, Remember) or node.op.slot in slots)
        pruned = Graph(graph.inputs, graph.outputs, tuple(nodes)).pruned()
        recalled = {node.op.slot for node in pruned.nodes if isinstance(node.op, Recall)}
        if recalled == slots:
            return pruned
        slots = recalled


def carried_values(graph: Graph) -> list[Tensor]:
    """The first value of each slot, under the slot's name."""
    return [node.inputs[1] for node in graph.nodes if isinstance(node.op, Recall)]


def with_slots_as_ports(graph: Graph) -> tuple[Graph, list[Tensor]]:
    """Each slot becomes a last input and a last output. Also gives their first values."""
    if not any(isinstance(node.op, Recall | Remember) for node in graph.nodes):
        return graph, []
    graph = without_idle_slots(graph)
    recalled = {node.op.slot: node.output for node in graph.nodes if isinstance(node.op, Recall)}
    left = {node.op.slot: node.inputs[0] for node in graph.nodes if isinstance(node.op, Remember)}
    nodes = tuple(node for node in graph.nodes if not isinstance(node.op, Recall | Remember))
    inputs, outputs = (*graph.inputs, *recalled.values()), (*graph.outputs, *(left[slot] for slot in recalled))
    return Graph(inputs, outputs, nodes), carried_values(graph)
