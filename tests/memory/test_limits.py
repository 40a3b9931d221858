"""What `--ram` promises: a hard limit, met with little extra work and code, or a refusal that names a size."""

import re

import pytest

import gradlet
from gradlet import pipeline
from gradlet.memory.plan import TooLittleRam
from gradlet.ops.conv import Depthwise
from gradlet.schedule.calls import calls
from support import needs
from support.compiled import design_of, run
from support.plans import SGD, chain, funnel, plan_within, recomputed, row_loops, smallest_ram
from support.random_graphs import random_model


def macs(plan, routine="train"):
    return sum(call.node.op.macs(call.node) * times for call, times in calls(plan.routines[routine].steps))


@pytest.mark.parametrize("seed", range(10, 16))
def test_every_limit_from_the_smallest_up_is_met(tmp_path, seed):
    design = design_of(random_model(tmp_path / "model.tflite", seed), train=["all", "last:2", "none"][seed % 3])
    smallest, plain = smallest_ram(design), pipeline.place(design).ram_bytes
    assert smallest <= plain
    for ram in (smallest, smallest + 1, (smallest + plain) // 2, plain):
        assert plan_within(design, ram).ram_bytes <= ram
    with pytest.raises(TooLittleRam) as refusal:
        plan_within(design, smallest - 1)
    assert refusal.value.smallest == smallest


def test_the_refusal_names_a_size_that_works_and_what_takes_the_room(tmp_path, capsys):
    model, out = chain(tmp_path / "model.tflite"), tmp_path / "out"
    status, _, message = run(capsys, "compile", model, "-o", out, "--ram", "2KiB")
    assert status == 2
    assert not out.exists()
    assert re.search(r"state [\d,]+ \(trained weights [\d,]+, optimizer [\d,]+, the batch's gradients", message)
    assert re.search(r"arena [\d,]+ \(fullest at op \d+ \(\w+\), \w+ pass\), stack \d+", message)
    ram = int(re.search(r"use --ram (\d+)", message)[1])
    memory = gradlet.compile(model, out, ram=ram)["memory"]
    assert memory["state_bytes"] + memory["arena_bytes"] + memory["stack_bytes"] == ram


def test_a_limit_that_is_met_anyway_costs_nothing(tmp_path):
    design = design_of(funnel(tmp_path / "model.tflite"), **SGD)
    plain = pipeline.place(design)
    limited = plan_within(design, plain.ram_bytes)
    assert (limited.ram_bytes, macs(limited)) == (plain.ram_bytes, macs(plain))
    assert not any(row_loops(limited, routine) for routine in limited.routines)


def test_the_cheapest_layers_are_recomputed_first(tmp_path):
    design = design_of(chain(tmp_path / "model.tflite", channels=32), **SGD)
    activation = 12 * 5 * 32 * 4
    again = recomputed(plan_within(design, pipeline.place(design).ram_bytes - 2 * activation))
    assert len(again) == 2
    assert all(isinstance(node.op, Depthwise) or node.source.index == 0 for node in again)


def test_streaming_repeats_no_rows_and_its_code_does_not_grow_with_them(tmp_path):
    sizes = []
    for height in (200, 2000):
        design = design_of(funnel(tmp_path / "model.tflite", height=height), train="none")
        plan, plain = plan_within(design, smallest_ram(design)), pipeline.place(design)
        assert plan.arena_bytes < plain.arena_bytes / 4
        assert macs(plan, "predict") < macs(plain, "predict") * 1.1
        sizes.append(len(list(calls(plan.routines["predict"].steps))))
    assert sizes[1] <= sizes[0]


def test_the_keyword_spotter_trains_every_layer_in_256_kib():
    design = design_of(needs.corpus("public/mlperf_kws_fp32_reconverted.tflite"), **SGD)
    plan = plan_within(design, 260_000)
    assert plan.ram_bytes <= 260_000
    assert macs(plan) <= 1.15 * 7_650_304


def test_mcunet_streams_its_widest_layers():
    train = "25-50:bias,27:in[0:12],31:in[0:24],35:in[0:24],50"
    model = needs.corpus("bench/mcunet_int8.tflite")
    plan = pipeline.place(design_of(model, train=train, loss="cross_entropy", ram=150_000, target="cortex-m4", **SGD))
    assert plan.ram_bytes <= 150_000
    assert macs(plan, "predict") <= 1.01 * 22_455_104
