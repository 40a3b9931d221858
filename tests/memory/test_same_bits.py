"""However memory is planned, the generated C gives the same bits."""

import numpy as np
import pytest

from gradlet import pipeline
from support.compiled import design_of
from support.plans import (
    SGD,
    chain,
    funnel,
    plan_within,
    plan_without_reuse,
    recomputed,
    results_of,
    row_loops,
    signal,
    smallest_ram,
)
from support.random_graphs import random_model, random_optimizer, random_selection

SANITIZED = ("-O0", "-fsanitize=alignment,bounds", "-fsanitize-undefined-trap-on-error")


def assert_same_bits(design, model, folder, *plans):
    expected = results_of(design, plan_without_reuse(design), model, folder / "apart")
    for number, plan in enumerate(plans):
        assert results_of(design, plan, model, folder / f"plan{number}", SANITIZED) == expected


@pytest.mark.parametrize("seed", [1, 6])
def test_random_graphs_packed_and_at_their_smallest(tmp_path, seed):
    model, rng = random_model(tmp_path / "model.tflite", seed), np.random.default_rng(seed)
    train = random_selection(design_of(model).job.parameters, rng) if seed % 2 else "all"
    design = design_of(model, {"optimizer": random_optimizer(rng)}, train=train, batch_size=1 + seed // 2 % 2)
    assert_same_bits(design, model, tmp_path, pipeline.place(design), plan_within(design, smallest_ram(design)))


@pytest.mark.parametrize("int8", [False, True])
def test_recomputation(tmp_path, int8):
    model = chain(tmp_path / "model.tflite", 12, int8)
    design = design_of(model, {"dropout": {"2": 0.25}} if not int8 else None, **SGD)
    plan = plan_within(design, smallest_ram(design))
    assert len(recomputed(plan)) > 6
    assert_same_bits(design, model, tmp_path, plan)


@pytest.mark.parametrize(
    ("build", "train"),
    [(funnel, "last:1"), (lambda path: funnel(path, int8=True), "last:2"), (signal, "none")],
    ids=["float", "int8", "signal"],
)
def test_streaming(tmp_path, build, train):
    model = build(tmp_path / "model.tflite")
    design = design_of(model, train=train, **SGD)
    plain, plan = pipeline.place(design), plan_within(design, smallest_ram(design))
    assert all(row_loops(plan, routine) for routine in plan.routines)
    assert plan.arena_bytes < plain.arena_bytes * 0.7
    assert_same_bits(design, model, tmp_path, plan)
