"""An epilogue's steps give the same results whether a kernel does them, or lowering splits them off."""

import numpy as np
import pytest

from gradlet.ir import AddOnto, Clamp, Epilogue, GateBy, Graph, Node, SaveMask, Tensor
from gradlet.ir.check import check
from gradlet.ir.execute import execute
from gradlet.kernels.legalize import legalize
from gradlet.ops.linear import Dense
from gradlet.targets.cores import TARGETS

X, WEIGHT = Tensor("x", (5, 7)), Tensor("weight", (8, 7))
ONTO, GATE = Tensor("onto", (5, 8)), Tensor("gate", (5, 8))
STEPS = {"add": AddOnto(ONTO), "clamp": Clamp((-1, 2)), "gate": GateBy(GATE, (0, 9)), "mask": SaveMask((0.5, 2.5))}


@pytest.mark.parametrize(
    ("order", "calls"),
    [("add clamp gate", 1), ("clamp add", 2), ("clamp mask", 2), ("mask clamp", 3), ("gate add mask clamp", 4)],
)
def test_steps_run_in_their_order(order, calls):
    rng, names = np.random.default_rng(0), order.split()
    feed = {tensor: rng.normal(size=tensor.shape) for tensor in (X, WEIGHT, ONTO, GATE)}
    value, masks = feed[X] @ feed[WEIGHT].T, []
    for name in names:
        masks += [(value > 0.5) & (value < 2.5)] if name == "mask" else []
        value = {"add": value + feed[ONTO], "clamp": value.clip(-1, 2), "gate": value * (feed[GATE] > 0)}.get(
            name, value
        )

    outputs = (Tensor("y", (5, 8)), *(Tensor("mask", (5, 8), "bits") for _ in masks))
    node = Node(Dense(), (X, WEIGHT), outputs, epilogue=Epilogue(map(STEPS.get, names)))
    fused = check(Graph(tuple(feed), outputs, (node,)))
    lowered = check(legalize(fused, TARGETS["portable"]).graph)
    assert len(lowered.nodes) == calls
    for graph in (fused, lowered):
        found = execute(graph, feed)
        for tensor, expected in zip(outputs, (value, *masks), strict=True):
            np.testing.assert_allclose(found[tensor], expected)
