"""Removes the transposes that a channels-first model has around each channels-last layer.

One walk through the graph keeps every Transpose and Reshape pending, as a LazyLayout. Ops that can work in any order of
axes do so on the data as it lies; a view is carried out, once, only when some op needs its elements in order.
"""

import math
from dataclasses import replace

from gradlet.ir import Builder, Graph, Node, Op, Order, Shape, Tensor, constants, limits
from gradlet.ops import Dense, Map, MatMul, Reduce, Reshape, Transpose
from gradlet.ops.compose import reshape, transpose
from gradlet.ops.movement import inverse
from gradlet.passes.layout_rules import arranged_inputs, is_pointwise, preferences, working_rank
from gradlet.passes.layout_view import LazyLayout, Run, long_axes, same_layout, without_units
from gradlet.passes.rewrite import graph_pass


@graph_pass
def settle_layout(graph: Graph) -> Graph:
    """An equal graph with the same input and output tensors. Constants with an origin only gain nodes on top."""
    walk = _Walk(graph)
    for node in graph.nodes:
        walk.visit(node)
    return walk.finish(graph)


class _Walk:
    def __init__(self, graph: Graph) -> None:
        self.builder = Builder()
        self.preferences = preferences(graph)
        self.views: dict[Tensor, LazyLayout] = {}
        self.constants = constants(graph.nodes)
        self.rearranged: dict[tuple[Tensor, tuple[Run, ...]], Tensor] = {}
        self.reshaped: dict[tuple[Tensor, Shape], Tensor] = {}

    def visit(self, node: Node) -> None:
        self.builder.source, self.builder.phase = node.source, node.phase
        if node.reads and all(map(self._is_constant, node.reads)):
            self.builder.nodes.append(node)
        elif self._is_pinned(node):
            self._keep(node)
        elif isinstance(node.op, Reshape):
            view = self._view(node.inputs[0])
            self.views[node.output] = replace(view, shape=node.op.to, source=view.source or node.source)
        elif isinstance(node.op, Transpose):
            moved = self._transposed(self._view(node.inputs[0]), node.op.order)
            self.views[node.output] = replace(moved, source=node.source)
        elif is_pointwise(node):
            view = self._view(node.inputs[0])
            self.views[node.output] = replace(view, base=self._emit(node, node.op, view.base))
        elif node.op.is_reorderable:
            self._sink(node)
        elif isinstance(node.op, Dense):
            self._dense(node)
        elif isinstance(node.op, MatMul):
            self._matmul(node, node.op)
        else:
            self._keep(node)

    def finish(self, graph: Graph) -> Graph:
        """Has the graph's own output tensors computed, whatever stood in for them."""
        results = {output: self._fetch(self._view(output)) for output in graph.outputs}
        computed = {tensor for node in self.builder.nodes for tensor in node.outputs}
        renamed: dict[Tensor, Tensor] = {}
        for output, result in results.items():
            if result is output:
                continue
            if result in computed and result not in renamed and result not in results:
                renamed[result] = output
            else:
                self.builder.nodes.append(Node(Reshape(output.shape), (result,), (output,), self.views[output].source))
        nodes = (
            replace(node.reading(renamed), outputs=tuple(renamed.get(tensor, tensor) for tensor in node.outputs))
            for node in self.builder.nodes
        )
        return replace(graph, nodes=tuple(nodes)).pruned()

    def _is_constant(self, tensor: Tensor) -> bool:
        return tensor.data is not None or tensor in self.constants

    def _is_pinned(self, node: Node) -> bool:
        """Per-channel scales and fused work refer to the axes as they are, and an empty tensor has no strides."""
        tensors = [*node.inputs, *node.outputs]
        per_channel = any(t.is_per_channel and not self._is_weight(node, t) for t in tensors)
        return bool(node.epilogue) or per_channel or not all(tensor.size for tensor in tensors)

    def _is_weight(self, node: Node, tensor: Tensor) -> bool:
        by_row = tensor.quant is None or tensor.quant.axis in (None, 0)
        return isinstance(node.op, Dense) and tensor in node.inputs[1:] and by_row and self._is_constant(tensor)

    def _view(self, tensor: Tensor) -> LazyLayout:
        return self.views.get(tensor) or LazyLayout.of(tensor)

    def _transposed(self, view: LazyLayout, order: Order) -> LazyLayout:
        moved = view.transposed(order) or LazyLayout.of(self._fetch(view)).transposed(order)
        assert moved, "a plain view can always be transposed"
        return moved

    def _fetch(self, view: LazyLayout) -> Tensor:
        """Carries a view out."""
        reader = self.builder.source
        self.builder.source = view.source or reader
        if (view.base, view.runs) not in self.rearranged:
            self.rearranged[view.base, view.runs] = view.rearrange(self.builder)
        ordered = self.rearranged[view.base, view.runs]
        if (ordered, view.shape) not in self.reshaped:
            self.reshaped[ordered, view.shape] = reshape(self.builder, ordered, view.shape)
        self.builder.source = reader
        return self.reshaped[ordered, view.shape]

    def _cost(self, view: LazyLayout, order: Order) -> int:
        """How many elements must be moved at run time to have a view transposed."""
        if self._is_constant(view.base):
            return 0
        moved = view.transposed(order)
        if moved is None:
            return 2 * view.base.size
        return 0 if moved.is_plain or (moved.base, moved.runs) in self.rearranged else view.base.size

    def _emit(self, node: Node, op: Op, *inputs: Tensor) -> Tensor:
        output = replace(node.output, shape=op.shape(*inputs))
        self.builder.nodes.append(replace(node, op=op, inputs=inputs, outputs=(output,)))
        return output

    def _keep(self, node: Node) -> None:
        self.builder.nodes.append(node.reading({t: self._fetch(self.views[t]) for t in node.reads if t in self.views}))

    def _sink(self, node: Node) -> None:
        """Runs an op in the order of axes that moves the fewest elements, now and for its readers."""
        rank, arranged = working_rank(node), arranged_inputs(node)
        views = [self._view(tensor).reshaped((1,) * (rank - tensor.rank) + tensor.shape) for tensor in arranged]
        if isinstance(node.op, Map | Reduce) and self._sink_with_split_axes(node, node.op, views):
            return
        order = self._cheapest_order(node, views)
        op, output_order = node.op.reordered(node, order)
        shape = tuple(node.output.shape[axis] for axis in output_order)
        if isinstance(op, Map):
            result = self._map(node, [self._transposed(view, order) for view in views], shape)
        elif order == tuple(range(rank)):
            self._keep(node)
            return
        else:
            inputs = [self._fetch(self._transposed(view, order)) for view in views]
            result = self._emit(node, op, *inputs, *(self._fetch(self._view(t)) for t in node.inputs[len(arranged) :]))
        restored = self._transposed(LazyLayout.of(result).reshaped(shape), inverse(output_order))
        self.views[node.output] = replace(restored, source=next((v.source for v in views if v.source), node.source))

    def _sink_with_split_axes(self, node: Node, op: Map | Reduce, views: list[LazyLayout]) -> bool:
        """Where an axis merges several that lie apart in memory, as in a group norm, works on those instead."""
        full = node.output.shape if isinstance(op, Map) else views[0].shape
        axes = next((view.runs_by_axis() for view in views if view.shape == full and not view.is_plain), None)
        parts = [[count for count, _ in runs] or [1] for runs in axes or []]
        owners = [axis for axis, counts in enumerate(parts) for _ in counts]
        if not len(full) < len(owners) <= limits.MAX_RANK:
            return False
        inputs = []
        for tensor, view in zip(node.inputs, views, strict=True):
            shape = tuple(min(count, n) for counts, n in zip(parts, view.shape, strict=True) for count in counts)
            inputs.append(Tensor(tensor.name, shape, tensor.dtype, tensor.quant))
            self.views[inputs[-1]] = view.reshaped(shape)
        if isinstance(op, Reduce):
            op = replace(op, axes=tuple(axis for axis, owner in enumerate(owners) if owner in op.axes))
        output = replace(node.output, shape=op.shape(*inputs))
        self._sink(replace(node, op=op, inputs=tuple(inputs), outputs=(output,)))
        self.views[node.output] = self._view(output).reshaped(node.output.shape)
        return True

    def _cheapest_order(self, node: Node, views: list[LazyLayout]) -> Order:
        rank, preference = working_rank(node), self.preferences.get(node.output)
        wanted = preference.order if preference and preference.shape == node.output.shape else None
        candidates = [view.stored_order() for view in views if not view.is_plain][:4]
        candidates.append(tuple(range(rank)))
        if wanted and len(wanted) == rank:
            candidates.append(wanted)

        def cost(order: Order) -> int:
            suits = not wanted or same_layout(node.output.shape, node.op.reordered(node, order)[1], wanted)
            return sum(self._cost(view, order) for view in views) + (0 if suits else node.output.size)

        return min(candidates, key=cost)

    def _map(self, node: Node, views: list[LazyLayout], shape: Shape) -> Tensor:
        """Takes the unit axes from an operand as it is stored, so that no Reshape parts a layer from its bias."""
        stored = (view.base.shape for view in views if view.is_plain and not self._is_constant(view.base))
        frame = next((each for each in stored if without_units(each) == without_units(shape)), shape)
        inputs = []
        for view in views:
            extents = iter(view.shape[axis] for axis in long_axes(shape))
            fitted = tuple(1 if extent == 1 else next(extents) for extent in frame)
            broadcasts_as_is = view.is_plain and (1,) * (len(frame) - view.base.rank) + view.base.shape == fitted
            inputs.append(view.base if broadcasts_as_is else self._fetch(view.reshaped(fitted)))
        return self._emit(node, node.op, *inputs)

    def _dense(self, node: Node) -> None:
        """Leaves the rows in the order that they have, and reorders a constant weight rather than the features."""
        view = self._view(node.inputs[0])
        weight, *bias = (self._fetch(self._view(tensor)) for tensor in node.inputs[1:])
        if self._is_weight(node, weight):
            view, weight = self._absorb_feature_order(view, weight)
        order = view.stored_order()
        if view.is_plain or order[-1] != len(order) - 1 or self._cost(view, order):
            order = tuple(range(len(order)))
        x = self._fetch(self._transposed(view, order))
        if order != tuple(range(len(order))) or not self._dense_as_preferred(node, x, [weight, *bias]):
            result = LazyLayout.of(self._emit(node, node.op, x, weight, *bias))
            self.views[node.output] = replace(self._transposed(result, inverse(order)), source=view.source)

    def _absorb_feature_order(self, view: LazyLayout, weight: Tensor) -> tuple[LazyLayout, Tensor]:
        axes, (units, features) = view.runs_by_axis(), weight.shape
        if not axes or not 1 < len(axes[-1]) < limits.MAX_RANK or any(n * step > features for n, step in axes[-1]):
            return view, weight
        runs = axes[-1]
        stored = sorted(runs, key=lambda run: -run[1])
        grouped = reshape(self.builder, weight, [units, *(count for count, _ in runs)])
        moved = transpose(self.builder, grouped, [0, *(1 + runs.index(run) for run in stored)])
        rows = [run for axis in axes[:-1] for run in axis]
        return view.with_runs([*rows, (features, 1)]), reshape(self.builder, moved, weight.shape)

    def _dense_as_preferred(self, node: Node, x: Tensor, weights: list[Tensor]) -> bool:
        """Where the units become an image, as in a decoder, computes them in the order that the next layer reads."""
        preference, units = self.preferences.get(node.output), weights[0].shape[0]
        if (
            not preference
            or len(preference.shape) >= limits.MAX_RANK
            or not all(map(self._is_constant, node.inputs[1:]))
        ):
            return False
        starts = [axis for axis in range(len(preference.shape)) if math.prod(preference.shape[axis:]) == units]
        if not starts or any(tensor.is_per_channel for tensor in weights):
            return False
        first, identity = starts[0], tuple(range(len(preference.order)))
        if preference.order[:first] != identity[:first] or same_layout(preference.shape, preference.order, identity):
            return False
        order = [*(axis - first for axis in preference.order[first:]), len(preference.order) - first]
        moved = [
            transpose(self.builder, reshape(self.builder, w, [*preference.shape[first:], -1]), order) for w in weights
        ]
        moved = [reshape(self.builder, new, old.shape) for new, old in zip(moved, weights, strict=True)]
        result = LazyLayout.of(self._emit(node, node.op, x, *moved)).reshaped(
            tuple(preference.shape[a] for a in preference.order)
        )
        restored = self._transposed(result, inverse(preference.order))
        self.views[node.output] = replace(restored, shape=node.output.shape, source=node.source)
        return True

    def _matmul(self, node: Node, op: MatMul) -> None:
        """Reads an operand transposed where that saves moving it."""
        inputs, flags = [], [op.transpose_a, op.transpose_b]
        for position, tensor in enumerate(node.inputs):
            view, identity = self._view(tensor), tuple(range(tensor.rank))
            swapped = (*identity[:-2], identity[-1], identity[-2])
            if self._cost(view, swapped) < self._cost(view, identity):
                view, flags[position] = self._transposed(view, swapped), not flags[position]
            inputs.append(self._fetch(view))
        self.views[node.output] = LazyLayout.of(self._emit(node, MatMul(*flags), *inputs))
