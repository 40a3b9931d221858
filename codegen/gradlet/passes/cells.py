"""Turning the element-wise nodes of recurrent loops into cells.

A formula gives the same bits in any cell, so a RAM limit is free to choose between large cells and small ones.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from gradlet.ir import AddOnto, Clamp, GateBy, Graph, Node, Tensor, ViewRoots, placeholder, view_offset
from gradlet.ir.analyses import downstream, upstream
from gradlet.ops import CELL_FUNCTIONS, Cell, Clip, Convert, Formula, Gate, Map, Reshape
from gradlet.passes.open_loop import OpenLoop, is_recurrence
from gradlet.passes.rewrite import graph_pass


@graph_pass
def single_cells(graph: Graph) -> Graph:
    """A cell for each node. It needs no more room than the node did."""

    def converted(node: Node) -> Node:
        loop = OpenLoop(node)
        loop.nodes = [_cell([each], each.outputs, {}) if _width(each) else each for each in loop.nodes]
        return loop.closed()

    return replace(graph, nodes=tuple(converted(node) if is_recurrence(node) else node for node in graph.nodes))


def fuse_cells(graph: Graph, one_activation_each: bool) -> Graph:
    """As few cells as the other nodes allow. They write carries in place, and rows over rows that are done with."""

    @graph_pass
    def fuse(graph: Graph) -> Graph:
        reads = Counter([*graph.outputs, *(tensor for node in graph.nodes for tensor in node.reads)])
        private = {y for node in graph.nodes if view_offset(node) is None for y in node.outputs if reads[y] == 1}
        nodes = (_fused(OpenLoop(n), private, one_activation_each) if is_recurrence(n) else n for n in graph.nodes)
        return replace(graph, nodes=tuple(nodes))

    return fuse(graph)


def _width(node: Node) -> int | None:
    """Of the cells that can do this node."""
    op = node.op
    if isinstance(op, Cell):
        return None if node.epilogue else op.width
    is_known = isinstance(op, Clip | Gate | Convert) or (isinstance(op, Map) and op.function in CELL_FUNCTIONS)
    if not is_known or node.epilogue.factor or not all(isinstance(s, AddOnto | Clamp | GateBy) for s in node.epilogue):
        return None
    width = node.output.size
    fits = all(x.dtype == "float32" and x.size in (1, width) for x in node.reads)
    return width if fits and node.output.dtype == "float32" else None


def _fused(loop: OpenLoop, private: Collection[Tensor], one_activation_each: bool) -> Node:
    _give_rows_their_own_tensors(loop)
    body = loop.body.pruned()
    root = ViewRoots(body.nodes).root
    taken = {root(x) for node in body.nodes if not _width(node) for x in node.overwritten}
    needed, loop.nodes = set(body.outputs), []
    groups = _groups(body.nodes)
    if one_activation_each:
        groups = [part for group in groups for part in _parted(group)]
    for group in reversed(groups):
        if not _width(group[0]):
            kept = group
        else:
            views = [node for node in group if isinstance(node.op, Reshape)]
            for view in reversed(views):
                needed.update(view.inputs if view.output in needed else ())
            outputs = [node.output for node in group if node.output in needed and node not in views]
            read = [x for node in group for x in node.reads]
            busy = {*taken, *map(root, needed), *(root(x) for x in read if root(x) is not x)}
            rows = [x for x in dict.fromkeys(read) if loop.scanned.get(x) in private]
            hosts = _hosts(loop, [y for y in outputs if y.size == _width(group[0])], rows, busy)
            kept = [_cell(group, outputs, hosts), *(view for view in views if view.output in needed)]
        loop.nodes[:0] = kept
        needed.update(x for node in kept for x in node.reads)
    return loop.closed()


def _give_rows_their_own_tensors(loop: OpenLoop) -> None:
    """A row that a kernel writes for its stack alone is written in place. A cell makes the others by copying."""
    unused = {y for node in loop.nodes if view_offset(node) is None for y in node.outputs}
    unused.difference_update(carry.after for carry in loop.carries)
    for stack, row in loop.stacked.items():
        if row not in unused and row.dtype == "float32":
            loop.stacked[stack] = placeholder(row)
            loop.nodes.append(Node(Convert(), (row,), (loop.stacked[stack],), loop.node.source, phase=loop.node.phase))
        unused.discard(row)


def _groups(nodes: Sequence[Node]) -> list[list[Node]]:
    """The nodes of each cell, and each other node alone. A cell waits while anything else can run, and so grows."""
    root = ViewRoots(nodes).root
    waits = {node: {each for each in nodes[:at] if _must_precede(each, node, root)} for at, node in enumerate(nodes)}
    groups: list[list[Node]] = []
    done: set[Node] = set()
    while ready := [node for node in nodes if node not in done and waits[node] <= done]:
        group = [min(ready, key=lambda node: _width(node) is not None)]
        done.add(group[0])
        width = _width(group[0])
        made = set(group[0].outputs)
        for node in nodes if width else ():
            is_alias = isinstance(node.op, Reshape) and node.inputs[0] in made and node.output.size == width
            if node not in done and waits[node] <= done and (is_alias or _width(node) == width):
                group.append(node)
                done.add(node)
                made.update(node.outputs)
        groups.append(group)
    return groups


def _parted(group: list[Node]) -> Iterator[list[Node]]:
    """Each activation but the last goes ahead, with what it needs."""
    for activation in [node for node in group if node.op in (Map("sigmoid"), Map("tanh"))][:-1]:
        views = (node for node in group if isinstance(node.op, Reshape))
        ahead = downstream(views, upstream(group, activation.outputs))
        yield [node for node in group if node.output in ahead]
        group = [node for node in group if node.output not in ahead]
    yield group


def _must_precede(earlier: Node, later: Node, root: Callable[[Tensor], Tensor]) -> bool:
    destroyed = () if _width(later) else later.overwritten
    return (
        any(y in later.reads for y in earlier.outputs)
        or any(root(x) in map(root, earlier.reads) for x in destroyed)
        or (earlier.has_effect and later.has_effect)
    )


def _hosts(loop: OpenLoop, outputs: list[Tensor], rows: list[Tensor], busy: set[Tensor]) -> dict[Tensor, Tensor]:
    """What each output of a cell can overwrite. `loop.nodes` are those behind the cell, and need what is `busy`."""
    successors = {x: y for node in loop.nodes for x, y in zip(node.overwritten, node.outputs, strict=False)}
    hosts: dict[Tensor, Tensor] = {}
    for output in outputs:
        last = output
        while last in successors:
            last = successors[last]
        carried = [carry.before for carry in loop.carries if carry.after is last]
        for x in rows if output in loop.stacked.values() else carried:
            if x not in busy and x not in hosts.values() and x.size == output.size:
                hosts[output] = x
                break
    return hosts


def _cell(nodes: Sequence[Node], outputs: Sequence[Tensor], hosts: Mapping[Tensor, Tensor]) -> Node:
    made = {node.output for node in nodes}
    inputs = list(dict.fromkeys([*(x for node in nodes for x in node.reads if x not in made), *hosts.values()]))
    values: dict[Tensor, tuple[int, ...]] = {x: (number,) for number, x in enumerate(inputs)}
    formulas: list[Formula] = []

    def applied(op: Map | Clip | Gate, operands: tuple[int, ...]) -> tuple[int, ...]:
        formulas.append(Formula(op, operands))
        return (len(inputs) + len(formulas) - 1,)

    for node in nodes:
        # Any other op only copies or joins its inputs.
        value = tuple(number for x in node.inputs for number in values[x])
        if isinstance(node.op, Map | Clip | Gate):
            value = applied(node.op, value)
        for step in node.epilogue:
            if isinstance(step, AddOnto):
                value = applied(Map("add"), value + values[step.onto])
            elif isinstance(step, Clamp):
                value = applied(Clip(step.bounds), value)
            elif isinstance(step, GateBy):
                value = applied(Gate(step.bounds), value + values[step.gate])
        values[node.output] = value
    outputs = [*hosts, *(y for y in outputs if y not in hosts)]
    width = _width(nodes[0])
    assert width
    stored, shapes = tuple(values[y] for y in outputs), tuple(y.shape for y in outputs)
    op = Cell(width, tuple(formulas), stored, shapes, tuple(map(inputs.index, hosts.values())))
    return Node(op, tuple(inputs), tuple(outputs), nodes[-1].source, phase=nodes[-1].phase)
