"""Recurrent layers run in the quickest way that the RAM allows, and give the same bits in every way."""

import numpy as np
import onnx
import pytest

from gradlet import pipeline
from gradlet.link.extensions import overheads
from gradlet.memory.plan import plan_memory
from gradlet.ops import Cell
from gradlet.pipeline import Recurrence
from gradlet.schedule.calls import Repeat, calls
from gradlet.tools.players import qemu_player
from support import needs
from support.compiled import design_of
from support.onnx_files import build
from support.plans import SGD, plan_within, results_of, smallest_ram

STACKED = """(float[5,1,17] x) => (float[1,1,6] y) {
    both = LSTM<hidden_size = 9, direction = "bidirectional">(x, w1, r1, b1)
    rows = Reshape(both, shape)
    all, y = GRU<hidden_size = 6, linear_before_reset = 1>(rows, w2, r2, b2)
}"""
CLIPPED = """(float[4,2,3] x) => (float[4,1,2,5] y) {
    s = Mul(x, gain)
    y = GRU<hidden_size = 5, clip = 0.8, activations = ["HardSigmoid", "Relu"]>(s, w, r, b)
}"""
PEEPHOLES = """(float[3,1,2] x) => (float[1,1,1] y) {
    all, h, y = LSTM<hidden_size = 1, input_forget = 1>(x, w, r, b, "", "", "", p)
}"""
SWAPPING = """(float[4,1,8] x) => (float[4,1,8] y) {
    s = Mul(x, gain)
    a, b, y, same = Scan<num_scan_inputs = 1, body = trip (float[1,8] p, float[1,8] q, float[1,8] row)
            => (float[1,8] q1, float[1,8] p1, float[1,8] out, float[1,8] again) {
        t = MatMul(p, w)  u = MatMul(t, w)  v = Add(u, row)  p1 = Tanh(v)  q1 = Identity(q)
        e = Erf(p1)  out = Mul(e, q)  again = Identity(out)
    }>(start, start, s)
}"""
MODELS = {
    "stacked": lambda: build(
        STACKED, w1=(2, 36, 17), r1=(2, 36, 9), b1=(2, 72), shape=[5, 1, 18], w2=(1, 18, 18), r2=(1, 18, 6), b2=(1, 36)
    ),
    "clipped": lambda: build(CLIPPED, gain=(3,), w=(1, 15, 3), r=(1, 15, 5), b=(1, 30)),
    "peepholes": lambda: build(PEEPHOLES, w=(1, 4, 2), r=(1, 4, 1), b=(1, 8), p=(1, 3)),
    "swapping": lambda: build(SWAPPING, gain=(8,), w=(8, 8), start=np.full((1, 8), 0.5)),
}
FILES = ["keras_gru_keras3_default.tflite", "keras_lstm_keras3_default.tflite", "keras_lstm_fused_keras2.tflite"]


def model_and_design(name, folder, **options):
    if name in FILES:
        model = needs.corpus(f"exports/{name}")
    else:
        model, options = folder / "model.onnx", options | {"loss": "mse"}
        onnx.save(MODELS[name](), model)
    return model, design_of(model, **SGD, **options)


def plan_as(design, recurrence):
    schedulers = {program: pipeline.schedule(design, program, recurrence) for program in design.programs}
    return plan_memory(schedulers, design.state, overheads(design), None)


def trips(plan):
    """The ops of each loop of the training step."""
    loops = [step for step in plan.routines["train"].steps if isinstance(step, Repeat)]
    return [[type(call.node.op).__name__ for call, _ in calls(loop.steps)] for loop in loops]


@pytest.mark.parametrize("name", [*MODELS, *FILES])
def test_every_way_gives_the_same_bits(tmp_path, name):
    model, design = model_and_design(name, tmp_path)
    ways = Recurrence if name == "swapping" else (Recurrence.SAVED, Recurrence.UNFUSED)
    results = {tuple(results_of(design, plan_as(design, way), model, tmp_path / way.name)) for way in ways}
    assert len(results) == 1


def test_helium_gives_the_same_bits_too(tmp_path):
    needs.qemu()
    model, design = model_and_design("stacked", tmp_path, target="cortex-m55")
    saved, unfused = (
        results_of(design, plan_as(design, way), model, tmp_path / way.name, (), qemu_player)
        for way in (Recurrence.SAVED, Recurrence.UNFUSED)
    )
    assert saved == unfused


@pytest.mark.parametrize(("name", "gates", "stacks"), [("gru", 3, 5), ("lstm", 4, 7)])
def test_a_trip_is_the_recurrent_products_and_one_cell(name, gates, stacks):
    plan = pipeline.place(design_of(needs.corpus(f"bench/{name}.onnx"), target="cortex-m55", **SGD))
    forward, backward = trips(plan)
    assert forward == ["Dense"] * gates + ["Cell"]
    assert [op for op in backward if op != "Convert"] == ["Cell"] + ["DenseInputGrad"] * gates
    # Gates go over their projections, and their gradients over them.
    assert plan.arena_bytes < (stacks + 1) * 64 * 32 * 4


def test_a_scalar_fpu_has_a_cell_for_each_activation():
    plan = pipeline.place(design_of(needs.corpus("bench/lstm.onnx"), target="cortex-m4", **SGD))
    assert [ops.count("Cell") for ops in trips(plan)] == [5, 1]


def test_input_gradients_leave_the_loop_too(tmp_path):
    _, design = model_and_design("stacked", tmp_path)
    assert [ops.count("DenseInputGrad") for ops in trips(pipeline.place(design))] == [0, 0, 0, 3, 4, 4]


def test_a_limit_recomputes_the_gates():
    design = design_of(needs.corpus("bench/gru.onnx"), target="cortex-m55", **SGD)
    saved = pipeline.place(design)
    recomputing = plan_within(design, saved.ram_bytes - 10_000)
    assert trips(recomputing)[1].count("Dense") == 3 and trips(recomputing)[0].count("Cell") == 1
    smallest = plan_within(design, smallest_ram(design))
    assert smallest.arena_bytes < 0.75 * saved.arena_bytes
    assert any(isinstance(call.node.op, Cell) for call, _ in calls(smallest.routines["train"].steps))


def test_slices_too_short_for_a_product_over_the_sequence_recompute_too(tmp_path):
    text = "(float[400,1,4] x) => (float[1,1,8] y) { all, y = RNN<hidden_size = 8>(x, w, r) }"
    onnx.save(build(text, w=(1, 8, 4), r=(1, 8, 8)), model := tmp_path / "model.onnx")
    design = design_of(model, {"slice_cycles": 3000}, loss="mse", **SGD)
    plan = pipeline.place(design)
    assert "DenseWeightGrad" in trips(plan)[1]
    assert pipeline.link(design, plan, model)
