"""The op of docs/adding-an-op.md, added by its listings alone, trains, fuses and tiles."""

import numpy as np
import pytest

from gradlet import pipeline
from gradlet.formats.tflite.operators import OPERATORS
from gradlet.ir import Clamp
from gradlet.kernels import registry
from gradlet.schedule.calls import calls
from support import needs
from support.compiled import assert_matches_finite_differences, design_of, failures_of, trainer_for
from support.manual import blocks
from support.plans import SGD, plan_within, results_of, row_loops, smallest_ram
from support.tflite_files import Net

PAGE = "docs/adding-an-op.md"


@pytest.fixture
def prototype(tmp_path, monkeypatch):
    """The op's class."""
    needs.tool("gcc")
    (tmp_path / "generic").mkdir()
    (tmp_path / "generic" / "prototype.c.j2").write_text(*blocks(PAGE, "jinja"))
    monkeypatch.setattr(registry, "TEMPLATE_FOLDERS", [tmp_path])
    monkeypatch.setattr(registry, "KERNELS", list(registry.KERNELS))
    monkeypatch.setitem(OPERATORS, "CUSTOM 'Prototype'", None)
    names = {"__name__": __name__}
    exec("\n".join(blocks(PAGE, "python")), names)
    return names["Prototype"]


@pytest.fixture
def model(tmp_path):
    """Ops: 0 conv, 1 prototype, 2 its bias and ReLU, 3 average pool, 4 mean, 5 dense, 6 softmax."""
    net = Net()
    x = net.conv(net.input((1, 24, 6, 2)), 4, activation="relu")
    x = net.op("CUSTOM", [x, net.weight(12, 4, name="prototypes")], (*x.shape[:-1], 12))
    net.tree.operatorCodes[-1].customCode = "Prototype"
    x = net.add(x, net.constant(np.linspace(1, 5, 12, dtype=np.float32), name="radii"), "relu")
    return net.save(tmp_path / "model.tflite", net.softmax(net.dense(net.mean(net.average_pool(x)), 3)))


@pytest.mark.parametrize("train", ["all", "last:2", "1:out[2:7]", "1:in[1:3]"])
def test_its_gradients_are_right(prototype, model, tmp_path, train):
    options = {"train": train, "gradients": "exposed", "batch_size": 1}
    trainer = trainer_for(model, tmp_path / "out", **options)
    assert any(name.startswith("prototypes") for name in trainer.weights())
    x = np.random.default_rng(0).normal(size=(1, 24, 6, 2)).astype(np.float32)
    assert_matches_finite_differences(model, trainer, [x], [1], lambda y: -np.log(y[0][0, 1]), **options)
    assert not failures_of(tmp_path / "out")


def test_it_learns(prototype, model, tmp_path):
    y = np.arange(30) % 3
    x = np.random.default_rng(0).normal(0, 0.2, (30, 24, 6, 2)) + 0.5 * (y - 1).reshape(-1, 1, 1, 1)
    trainer = trainer_for(model, tmp_path / "out", train="1", lr=0.03, batch_size=5)
    before = trainer.evaluate(x, y)
    trainer.fit(x, y, epochs=30)
    assert trainer.evaluate(x, y).loss < before.loss / 2


def test_its_bias_and_relu_are_fused(prototype, model):
    plan = pipeline.place(design_of(model, train="all", **SGD))
    for routine in plan.routines.values():
        forward = [call.node for call, _ in calls(routine.steps) if call.node.is_forward]
        (node,) = (node for node in forward if isinstance(node.op, prototype))
        assert len(node.inputs) == 3 and node.epilogue.find(Clamp)
        assert not [node for node in forward if node.source and node.source.index == 2]


def test_it_is_tiled_by_rows_with_the_same_bits(prototype, model, tmp_path):
    design = design_of(model, train="last:1", **SGD)
    whole, tiled = pipeline.place(design), plan_within(design, smallest_ram(design))
    layers = [node for loop in row_loops(tiled, "train") for node in loop.node.op.layers.values()]
    assert any(isinstance(node.op, prototype) for node in layers)
    assert tiled.arena_bytes < whole.arena_bytes / 2
    assert results_of(design, tiled, model, tmp_path / "tiled") == results_of(design, whole, model, tmp_path / "whole")
