"""Taking work out of recurrent loops, at the price of tensors as long as the sequence.

None of this changes a bit of any result, so a RAM limit is free to do without it.
"""

from dataclasses import replace

from gradlet.ir import AddOnto, Epilogue, Graph, Node, Tensor, view_offset
from gradlet.ops import Convert, Dense, DenseBiasGrad, DenseInputGrad, DenseRow, DenseWeightGrad, Map, Reshape, Zeros
from gradlet.passes.open_loop import Carry, OpenLoop, is_recurrence
from gradlet.passes.rewrite import graph_pass

_CHEAP = (Map("add"), Map("sub"), Map("mul"))
"""These take no longer to compute again than to store and load."""


@graph_pass
def mark_projections(graph: Graph) -> Graph:
    """Makes each dense layer that could leave its loop sum as it would outside, in the loop's reversal too."""
    loops = {node: OpenLoop(node) for node in graph.nodes if is_recurrence(node)}
    projected = {inner.output for node, loop in loops.items() if node.is_forward for inner in _projections(loop)}
    for loop in loops.values():
        loop.nodes = [replace(n, op=DenseRow()) if projected.intersection(n.outputs) else n for n in loop.nodes]
    return replace(graph, nodes=tuple(loops[node].closed() if node in loops else node for node in graph.nodes))


@graph_pass
def shorten_recurrences(graph: Graph) -> Graph:
    """Leaves in each loop only what must wait for the trip before."""
    loops = {node: OpenLoop(node) for node in graph.nodes if is_recurrence(node)}
    makers = {y: loop for node, loop in loops.items() if node.is_forward for n in loop.nodes for y in n.outputs}
    for node, loop in loops.items():
        if not node.is_forward:
            _read_saved(loop, makers)
    zeros = {node.output for node in graph.nodes if isinstance(node.op, Zeros) and not node.epilogue}
    nodes: list[Node] = []
    for node in graph.nodes:
        if node not in loops:
            nodes.append(node)
        elif node.is_forward:
            nodes += [*_hoist_projections(loops[node]), loops[node].closed()]
        else:
            weight_gradients = _sink_weight_gradients(loops[node], zeros)
            input_gradients = _sink_input_gradients(loops[node])
            bias_gradients = _sink_bias_gradients(loops[node], zeros)
            nodes += [loops[node].closed(), *input_gradients, *weight_gradients, *bias_gradients]
    unread = zeros.difference(graph.outputs, (tensor for node in nodes for tensor in node.reads))
    return replace(graph, nodes=tuple(node for node in nodes if unread.isdisjoint(node.outputs)))


def _read_saved(backward: OpenLoop, makers: dict[Tensor, OpenLoop]) -> None:
    """The reversed loop scans the values that it would compute again, and the forward loop stacks them up."""
    wanted = {*backward.body.outputs, *(x for node in backward.nodes if not node.is_forward for x in node.reads)}
    known = wanted.union(backward.body.inputs)
    for node in list(backward.nodes):
        if len(node.outputs) != 1 or node.output not in wanted or node.output not in makers:
            continue
        is_cheap = node.op in _CHEAP or view_offset(node) is not None
        is_at_hand = all(x in known or x.data is not None for x in node.reads)
        if node.output.dtype == "float32" and not (is_cheap and is_at_hand):
            backward.nodes.remove(node)
            backward.scanned[node.output] = makers[node.output].whole(node.output)


def _projections(loop: OpenLoop) -> dict[Node, Tensor]:
    """The dense layers that apply fixed weights to a scanned row, each with the tensor that is scanned."""
    stacks, found = dict(loop.scanned), {}
    for node in loop.nodes:
        if not node.inputs or node.inputs[0] not in stacks:
            continue
        if isinstance(node.op, Reshape):
            stacks[node.output] = stacks[node.inputs[0]]
        elif isinstance(node.op, Dense) and all(map(loop.outer, node.inputs[1:])) and not node.epilogue.tensors:
            found[node] = stacks[node.inputs[0]]
    return found


def _hoist_projections(loop: OpenLoop) -> list[Node]:
    ahead = []
    for node, stack in _projections(loop).items():
        rows, projected = loop.new_stack(node.inputs[0]), loop.new_stack(node.output)
        ahead.append(Node(Reshape(rows.shape), (stack,), (rows,), node.source))
        weights = filter(None, map(loop.outer, node.inputs[1:]))
        ahead.append(replace(node, op=DenseRow(), inputs=(rows, *weights), outputs=(projected,)))
        loop.nodes.remove(node)
        loop.scanned[node.output] = projected
    return ahead


def _sums(loop: OpenLoop, zeros: set[Tensor]) -> list[tuple[Carry, Node]]:
    """The carries that start from zero and only add up one node's results, each with that node."""
    adders = ((carry, loop.sum_into(carry)) for carry in loop.carries if carry.initial in zeros)
    return [(carry, node) for carry, node in adders if node and node.epilogue == Epilogue([AddOnto(carry.before)])]


def _sink_weight_gradients(loop: OpenLoop, zeros: set[Tensor]) -> list[Node]:
    """A sum of one outer product for each trip is one matrix product, which takes the trips in the same order."""
    behind = []
    for carry, node in _sums(loop, zeros):
        if isinstance(node.op, DenseWeightGrad) and node.inputs[0].size == node.output.shape[1]:
            loop.carries.remove(carry)
            loop.nodes.remove(node)
            op, stacks = replace(node.op, reverse=loop.loop.reverse), tuple(map(loop.whole, node.inputs))
            behind.append(replace(node, op=op, inputs=stacks, outputs=(carry.final,), epilogue=Epilogue()))
    return behind


def _sink_bias_gradients(loop: OpenLoop, zeros: set[Tensor]) -> list[Node]:
    """Sums of rows that are stacked anyway. A gate's two biases share theirs."""
    reshaped = {node.output: node.inputs[0] for node in loop.nodes if isinstance(node.op, Reshape)}
    totals: dict[Tensor, Tensor] = {}
    behind = []
    for carry, node in _sums(loop, zeros):
        row = reshaped.get(node.inputs[0], node.inputs[0]) if isinstance(node.op, Convert) else None
        if row and row in loop.stacked.values():
            loop.carries.remove(carry)
            loop.nodes.remove(node)
            shape, known = carry.final.shape, totals.get(row)
            op = Reshape(shape) if known else DenseBiasGrad(shape, loop.loop.reverse)
            behind.append(Node(op, (known or loop.whole(row),), (carry.final,), node.source, phase=node.phase))
            totals[row] = carry.final
    return behind


def _sink_input_gradients(loop: OpenLoop) -> list[Node]:
    """The gradients of scanned rows, which no later trip needs."""
    behind: list[Node] = []
    for node in reversed(list(loop.nodes)):
        if not isinstance(node.op, DenseInputGrad) or not (weight := loop.outer(node.inputs[1])):
            continue
        body, onto = loop.body, node.epilogue.onto
        is_only_stacked = node.output in loop.stacked.values() and body.outputs.count(node.output) == 1
        is_plain = node.epilogue == Epilogue([AddOnto(onto)] if onto else [])
        if is_only_stacked and is_plain and node.output not in body.consumers():
            result = loop.whole(node.output)
            del loop.stacked[result]
            loop.nodes.remove(node)
            epilogue = Epilogue([AddOnto(loop.whole(onto))] if onto else [])
            inputs = loop.whole(node.inputs[0]), weight
            behind.insert(0, replace(node, inputs=inputs, outputs=(result,), epilogue=epilogue))
    return behind
