"""log p and log (1 - p) of a model's probabilities, computed from its logits without ever forming p.

A float p is 0 or 1 for a confident answer, and an int8 one much sooner. Its logarithm would be infinite, and would
pass no gradient. So each op between the logits and p is repeated on logarithms.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

from gradlet.ir import Builder, Graph, Loop, Node, Source, Tensor
from gradlet.ops import AveragePool, Clip, Convert, Dropout, Map, MaxPool, Pad, Reduce, Softmax
from gradlet.ops.compose import apply, narrow, reshape, to_float
from gradlet.select.probabilities import Tail

_GUARD = 1.01e-5
"""An epsilon or a clip up to this size only keeps a logarithm finite. There is no need of it here."""
_LEAST_PROBABILITY = 1e-7
"""Where p itself is all there is. Keras has the same floor."""
_TINY, _LOG_OF_NOTHING = 1e-30, -1e9
Rule = Callable[[Tensor], Tensor]


def reduced_log(builder: Builder, op: Reduce, log: Tensor) -> Tensor:
    """The logarithm of a sum or mean, from those of its terms."""
    top = builder.add(Reduce("max", op.axes, keep=True), log)
    total = builder.add(op, apply(builder, "exp", apply(builder, "sub", log, top)))
    return apply(builder, "add", reshape(builder, top, total.shape), apply(builder, "log", total))


class Logarithms:
    """Adds nodes to a graph, for the tensors of one of its tails."""

    def __init__(self, graph: Graph, tensor: Tensor) -> None:
        self.tail = Tail(graph, tensor)
        self.flat_at: list[Source | None] = []
        """The ops that pass no gradient once they saturate."""
        self._graph = graph
        last = self.tail.producers.get(tensor)
        self._builder = Builder(last.source if last else None)
        self._map = partial(apply, self._builder)
        self._loops: dict[Node, Node] = {}
        self._log, self._gap, self._unrounded = cache(self._new_log), cache(self._new_gap), cache(self._new_unrounded)

    def graph(self) -> Graph:
        nodes = (self._loops.get(node, node) for node in self._graph.nodes)
        return replace(self._graph, nodes=(*nodes, *self._builder.nodes))

    def log(self) -> Tensor:
        """log p"""
        return (self._log if self.tail.scale == "probabilities" else self._unrounded)(self.tail.tensor)

    def log_of_rest(self) -> Tensor:
        """log (1 - p)"""
        if self.tail.scale == "probabilities":
            return self._rest(self.tail.tensor)
        return self._rest_from(self.log(), self.tail.tensor)

    def logit(self) -> Tensor:
        return self._map("sub", self.log(), self.log_of_rest())

    def _new_log(self, p: Tensor) -> Tensor:
        node = self.tail.producers.get(p)
        if node and p not in self.tail.constants and (found := self._log_through(node, p)):
            return found
        if p not in self.tail.constants:
            self.flat_at.append(node.source if node else None)
        floor = _TINY if p in self.tail.constants else _LEAST_PROBABILITY
        return self._map("log", self._map("maximum", to_float(self._builder, p), floor))

    def _log_through(self, node: Node, p: Tensor) -> Tensor | None:
        x = node.inputs[0]
        match node.op:
            case Map(function="sigmoid"):
                return self._map("neg", self._map("softplus", self._map("neg", self._unrounded(x))))
            case Softmax(log=False):
                return self._builder.add(Softmax(log=True), self._unrounded(x))
            case Map(function="exp"):
                return self._unrounded(x)
            case Map(function="sub") if self._is_one_minus(*node.inputs):
                return self._rest(node.inputs[1])
            case Loop():
                return self._through_loop(node, p, Logarithms.log)
        if not all(self.tail.is_nonnegative(each) for each in node.inputs if each.is_real):
            return None
        if passed := self._passed_on(node):
            return self._log(passed)
        match node.op:
            case Map(function="mul" | "div" as function):
                return self._map("add" if function == "mul" else "sub", *map(self._log, node.inputs))
            case Map(function="square"):
                return self._map("mul", self._log(x), 2)
            case Reduce(kind="prod"):
                return self._builder.add(replace(node.op, kind="sum"), self._log(x))
            case Reduce(kind="max" | "min") | MaxPool() | Map(function="maximum" | "minimum"):
                if not self.tail.constants.isdisjoint(node.inputs):
                    self.flat_at.append(node.source)
                return self._builder.add(node.op, *map(self._log, node.inputs))
            case Clip(bounds=(low, high)):
                self.flat_at.append(node.source)
                bounds = math.log(low) if low > 0 else -math.inf, math.log(max(high, _TINY))
                return self._builder.add(Clip(bounds), self._log(x))
        return self._linear(node, self._log)

    def _rest(self, p: Tensor) -> Tensor:
        return self._gap(p) if math.isclose(self._ceiling(p), 1, abs_tol=1e-6) else self._rest_from(self._log(p), p)

    def _new_gap(self, p: Tensor) -> Tensor:
        """log (ceiling - p), which goes through sums and scalings as log p does."""
        node = self.tail.producers.get(p)
        return (node and self._gap_through(node, p)) or self._rest_from(self._log(p), p)

    def _gap_through(self, node: Node, p: Tensor) -> Tensor | None:
        x = node.inputs[0]
        if passed := self._passed_on(node):
            return self._gap(passed)
        if scaling := self._scaling(node):
            return self._map("add", self._gap(scaling[0]), math.log(scaling[1]))
        if self._is_sum(node):
            return self._linear(node, self._gap)
        match node.op:
            case Map(function="sigmoid"):
                return self._map("neg", self._map("softplus", self._unrounded(x)))
            case Softmax(log=False):
                return self._rest_of_softmax(self._log(p))
            case Map(function="sub") if self._is_one_minus(*node.inputs):
                return self._log(node.inputs[1])
            case Loop():
                return self._through_loop(node, p, Logarithms.log_of_rest)
        if not all(self.tail.is_probability(each) for each in node.inputs if each.is_real):
            return None
        match node.op:
            case Reduce(kind="max" | "min" as kind):
                return self._builder.add(replace(node.op, kind="min" if kind == "max" else "max"), self._rest(x))
            case Map(function="maximum" | "minimum" as function):
                return self._map("minimum" if function == "maximum" else "maximum", *map(self._rest, node.inputs))
            case MaxPool():
                return self._map("neg", self._builder.add(node.op, self._map("neg", self._rest(x))))
            case AveragePool(counted=counted) if any(map(any, counted)):
                return None
        return self._linear(node, self._rest)

    def _ceiling(self, p: Tensor) -> float:
        """How many probabilities it is the sum of, by their weights. NaN if it is no such sum."""
        if node := self.tail.producers.get(p):
            if passed := self._passed_on(node):
                return self._ceiling(passed)
            if scaling := self._scaling(node):
                return self._ceiling(scaling[0]) * scaling[1]
            if self._is_sum(node):
                count = node.inputs[0].size // p.size if isinstance(node.op, Reduce) else 1
                return count * sum(map(self._ceiling, node.inputs))
        return 1 if self.tail.is_probability(p) else math.nan

    def _rest_from(self, log: Tensor, p: Tensor) -> Tensor:
        """As exact as log p is near 0. ELU is the one op that has expm1."""
        if p in self.tail.producers and p not in self.tail.constants:
            self.flat_at.append(self.tail.producers[p].source)
        rest = self._map("neg", self._builder.add(Map("elu", (1.0,)), log))
        return self._map("log", self._map("maximum", rest, _LEAST_PROBABILITY))

    def _rest_of_softmax(self, log: Tensor) -> Tensor:
        """1 - p cancels only for a class that has most of the whole, and there it is the sum of the others."""
        is_most = self._map("less", math.log(0.6), log)
        others = self._map("where", is_most, _LOG_OF_NOTHING, log)
        total = reduced_log(self._builder, Reduce("sum", (log.rank - 1,), keep=True), others)
        return self._map("where", is_most, total, self._map("log", self._map("sub", 1, self._map("exp", others))))

    def _linear(self, node: Node, of: Rule) -> Tensor | None:
        """The logarithm of what a node gives, from those of its inputs, if it adds, averages or moves them."""
        op, x = node.op, node.inputs[0]
        match op:
            case Map(function="add"):
                a, b = map(of, node.inputs)
                is_less = self._map("less", a, b)
                high, low = self._map("where", is_less, b, a), self._map("where", is_less, a, b)
                return self._map("add", high, self._map("softplus", self._map("sub", low, high)))
            case Reduce(kind="sum" | "mean"):
                return reduced_log(self._builder, op, of(x))
            case AveragePool():
                top = self._builder.add(Reduce("max", (1, 2), keep=True), of(x))
                mean = self._builder.add(op, self._map("exp", self._map("sub", of(x), top)))
                return self._map("add", top, self._map("log", self._map("maximum", mean, _TINY)))
        if op.moves_data and not isinstance(op, Pad):
            return self._builder.add(op, *(of(each) if each.is_real else each for each in node.inputs))
        return None

    def _new_unrounded(self, y: Tensor) -> Tensor:
        """The same values, but with each logarithm on the way taken from the logits, and in float from there on."""
        node = self.tail.producers.get(y)
        if node and node.op == Map("log") and self.tail.is_nonnegative(node.inputs[0]):
            return self._log(node.inputs[0])
        if not node or not self._follows_logarithm(node):
            return to_float(self._builder, y)
        if isinstance(node.op, Loop):
            return self._through_loop(node, y, Logarithms.log) or to_float(self._builder, y)
        return self._builder.add(node.op, *(self._unrounded(x) if x.is_real else x for x in node.inputs))

    def _follows_logarithm(self, node: Node) -> bool:
        ahead = replace(self.tail.graph, outputs=node.outputs).pruned()
        return any(each.op in (Map("log"), Softmax(log=True)) for each in ahead.walk())

    def _through_loop(self, node: Node, y: Tensor, rule: Callable[["Logarithms"], Tensor]) -> Tensor | None:
        """The loop gains an output, with a row for each trip."""
        grown, position = self._loops.get(node, node), node.outputs.index(y)
        loop = grown.op
        assert isinstance(loop, Loop)
        inner = Logarithms(loop.body, loop.body.outputs[position])
        if inner.tail.scale == "logits":
            return None
        row = rule(inner)
        self.flat_at += inner.flat_at
        loop = replace(loop, body=replace(inner.graph(), outputs=(*loop.body.outputs, row)))
        rows = loop.results(*node.inputs)[-1]
        self._loops[node] = replace(grown, op=loop, outputs=(*grown.outputs, rows))
        if position >= loop.carries:
            return rows
        last = 0 if loop.reverse else loop.trips - 1
        return reshape(self._builder, narrow(self._builder, rows, 0, last, last + 1), y.shape)

    def _passed_on(self, node: Node) -> Tensor | None:
        """The input of a node that only encodes it, or keeps it off 0 and 1."""
        if isinstance(node.op, Convert | Dropout) or (
            node.op == Map("abs") and self.tail.is_nonnegative(node.inputs[0])
        ):
            return node.inputs[0]
        if isinstance(node.op, Clip):
            low, high = node.op.bounds
            is_guard = low <= _GUARD and high >= 1 - _GUARD and self.tail.is_probability(node.inputs[0])
            return node.inputs[0] if is_guard else None
        for x, number in self._with_numbers(node.inputs):
            is_floor = node.op in (Map("add"), Map("maximum")) and abs(number) <= _GUARD
            step = x.quant.scales[0] if x.quant else 0  # The largest int8 probability is a step short of 1.
            is_cap = node.op == Map("minimum") and number >= 1 - _GUARD - step and self.tail.is_probability(x)
            if self.tail.is_nonnegative(x) and (is_floor or is_cap):
                return x
        return None

    def _scaling(self, node: Node) -> tuple[Tensor, float] | None:
        for x, number in self._with_numbers(node.inputs):
            if number > 0 and node.op == Map("mul"):
                return x, number
            if number > 0 and node.op == Map("div") and x is node.inputs[0]:
                return x, 1 / number
        return None

    def _is_one_minus(self, one: Tensor, p: Tensor) -> bool:
        return math.isclose(self._number(one) or 0, 1, abs_tol=1e-6) and self.tail.is_probability(p)

    def _is_sum(self, node: Node) -> bool:
        return node.op == Map("add") or (isinstance(node.op, Reduce) and node.op.kind == "sum")

    def _with_numbers(self, inputs: Sequence[Tensor]) -> list[tuple[Tensor, float]]:
        """Each of two operands whose partner is one fixed number, with that number."""
        pairs = zip(inputs, map(self._number, inputs[::-1]), strict=True) if len(inputs) == 2 else ()
        return [(x, number) for x, number in pairs if number is not None]

    def _number(self, x: Tensor) -> float | None:
        node = self.tail.producers.get(x)
        if node and (isinstance(node.op, Convert) or node.op.moves_data) and len(node.inputs) == 1:
            return self._number(node.inputs[0]) if x.size == 1 else None
        return float(np.asarray(x.decode(x.data)).item()) if x.data is not None and x.size == 1 else None
