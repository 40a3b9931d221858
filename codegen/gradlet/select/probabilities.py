"""Tells probabilities and log-probabilities from logits, by running the ops behind the last layers on made-up scores.

Models spell a probability in too many ways to list: a mean of softmaxes, exp over sum, a hard sigmoid, a gated mix of
two heads. What they share is that no scores take them out of 0 to 1.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Literal

import numpy as np

from gradlet.ir import Array, Graph, Loop, Node, Tensor, constants
from gradlet.ir.execute import execute
from gradlet.ops import Gather, Layer, Map, MatMul, Softmax

Scale = Literal["logits", "probabilities", "log-probabilities"]
_SLACK = 1e-3
"""For rounding, and for the epsilons that models add."""
_SUM_SLACK = 0.02
_SPREADS, _CENTERS = (1, 30, 10_000), (0, 4, -4)
_LOGARITHMS = (Softmax(log=True), Map("log"), Map("softplus"))


class Tail:
    """The ops that lead from the last layers to a tensor, and the values that they can give."""

    def __init__(self, graph: Graph, tensor: Tensor) -> None:
        self.tensor = tensor
        self.constants = constants(graph.nodes)
        needed, nodes = {tensor: None}, []
        for node in reversed(graph.nodes):
            if any(y in needed for y in node.outputs) and not self._has_weight(node):
                needed.update(dict.fromkeys(node.inputs))
                nodes.append(node)
        self.graph = Graph((), (tensor,), tuple(reversed(nodes)))
        self.producers = self.graph.producers()
        free = [x for x in needed if x not in self.producers and x.data is None]
        self.scores = [x for x in free if x.is_real and x not in graph.inputs] or [x for x in free if x.is_real]
        # An input that joins the scores this late is a mask, a length or an index.
        self._given = {x: np.ones(x.shape, float if x.is_real else x.dtype) for x in free}
        self._given |= {x: x.decode(x.data) for x in needed if x.data is not None}
        self._ranges: dict[Tensor, tuple[float, float]] = {}
        for values in self._trials():
            for each, array in values.items():
                finite = array[np.isfinite(array)].astype(float)
                low, high = self._ranges.get(each, (math.inf, -math.inf))
                self._ranges[each] = finite.min(initial=low), finite.max(initial=high)
            if self._is_signed(tensor):
                break

    @property
    def scale(self) -> Scale:
        low, high = self._ranges[self.tensor]
        if low < high and self.is_probability(self.tensor):
            return "probabilities"
        has_logarithm = any(node.op in _LOGARITHMS for node in self.graph.walk())
        return "log-probabilities" if has_logarithm and high <= _SLACK else "logits"

    def is_nonnegative(self, tensor: Tensor) -> bool:
        return self._ranges[tensor][0] >= 0

    def is_probability(self, tensor: Tensor) -> bool:
        return self.is_nonnegative(tensor) and self._ranges[tensor][1] <= 1 + _SLACK

    def has_softmax(self) -> bool:
        """Written out or not."""
        return any(isinstance(node.op, Softmax) or node.op == Map("exp") for node in self.graph.walk())

    def class_axis(self) -> int | None:
        """The axis along which it sums to 1 when every position has the same scores, as it does even after a max."""
        rng = np.random.default_rng(0)
        rows = {x: np.broadcast_to(rng.normal(size=x.shape[-1:]), x.shape) for x in self.scores}
        return next((axis for axis in reversed(range(self.tensor.rank)) if self._sums_to_one(rows, axis)), None)

    def is_distribution(self, axis: int) -> bool:
        rng = np.random.default_rng(0)
        return self._sums_to_one({x: rng.normal(size=x.shape) for x in self.scores}, axis)

    def _sums_to_one(self, scores: Mapping[Tensor, Array], axis: int) -> bool:
        if self.tensor.shape[axis] < 2:
            return False
        # Two sigmoids may sum to 1 by chance, but not for scores of two sizes.
        outputs = (self._run({x: factor * each for x, each in scores.items()})[self.tensor] for factor in (1, -3, 9))
        shares = (np.exp(output) if self.scale == "log-probabilities" else output for output in outputs)
        return all(np.allclose(each.sum(axis), 1, rtol=0, atol=_SUM_SLACK) for each in shares)

    def _has_weight(self, node: Node) -> bool:
        is_weighted_product = isinstance(node.op, MatMul) and any(x.origin for x in node.inputs)
        return (isinstance(node.op, Layer) or is_weighted_product) and node.output not in self.constants

    def _is_signed(self, tensor: Tensor) -> bool:
        low, high = self._ranges[tensor]
        return low < -_SLACK and high > _SLACK

    def _trials(self) -> Iterator[dict[Tensor, Array]]:
        rng = np.random.default_rng(0)
        for spread in _SPREADS:
            for center in _CENTERS:
                yield self._run({x: spread * rng.normal(center, size=x.shape) for x in self.scores})

    def _run(self, scores: Mapping[Tensor, Array]) -> dict[Tensor, Array]:
        """On real values, since an int8 range would bound logits too."""
        values = self._given | {x: np.asarray(each) for x, each in scores.items()}
        with np.errstate(all="ignore"):
            for node in self.graph.nodes:
                if isinstance(node.op, Loop):
                    feed = {x: x.encode(values[x]) for x in node.inputs}
                    stored = execute(Graph((), node.outputs, (node,)), feed)
                    values.update({y: y.decode(stored[y]) for y in node.outputs})
                elif isinstance(node.op, Gather):
                    table, indices = (values[x] for x in node.inputs)
                    values[node.output] = node.op.evaluate(table, indices % np.int64(table.shape[node.op.axis]))
                else:
                    values[node.output] = np.asarray(node.op.evaluate(*(values[x] for x in node.inputs)))
        return values
