"""The validator catches each kind of bad plan, planted in a good one."""

from dataclasses import replace

import pytest

from gradlet import pipeline
from gradlet.memory.validate import validate
from gradlet.ops.conv import Conv
from gradlet.ops.effects import Check, CountStep
from gradlet.ops.rows import PutRows, SlideRows, TakeRows
from gradlet.schedule.calls import Call
from support.compiled import design_of
from support.plans import SGD, chain, funnel, plan_within, row_loops, smallest_ram, unpacked


@pytest.fixture(scope="module")
def recomputing(tmp_path_factory):
    design = design_of(chain(tmp_path_factory.mktemp("chain") / "model.tflite"), **SGD)
    return plan_within(design, pipeline.place(design).ram_bytes - 4000).routines["train"]


@pytest.fixture(scope="module")
def tiled(tmp_path_factory):
    design = design_of(funnel(tmp_path_factory.mktemp("funnel") / "model.tflite", height=120), train="none")
    plan = plan_within(design, smallest_ram(design))
    return plan.routines["predict"], row_loops(plan, "predict")[0]


def assert_refused(routine, problem, **changes):
    validate(routine.steps, routine.offsets, routine.arena_bytes)
    bad = replace(routine, **changes)
    with pytest.raises(AssertionError, match=problem):
        validate(bad.steps, bad.offsets, bad.arena_bytes)


def first(steps, test):
    return next(step for step in steps if isinstance(step, Call) and test(step.node))


def exchanged(items, old, *new):
    return tuple(each for item in items for each in (new if item is old else [item]))


def test_buffers_that_overlap(recomputing):
    call = first(recomputing.steps, lambda node: isinstance(node.op, Conv) and node.source.index)
    x, y = next(iter(call.reads.values())).buffer, call.writes["y"].buffer
    assert_refused(recomputing, "overlap", offsets={**recomputing.offsets, y: recomputing.offsets[x]})


def test_an_arena_that_is_too_small(recomputing):
    assert_refused(recomputing, "leaves the arena", arena_bytes=recomputing.arena_bytes - 4)


def test_a_kernel_run_in_place_that_cannot(recomputing):
    call = first(recomputing.steps, lambda node: isinstance(node.op, Conv) and node.source.index)
    bad = replace(call, writes={"y": replace(call.writes["y"], buffer=next(iter(call.reads.values())).buffer)})
    assert_refused(recomputing, "in place", steps=exchanged(recomputing.steps, call, bad))


def test_a_recomputation_left_out(recomputing):
    call = first(recomputing.steps, lambda node: node.phase == "recompute")
    assert_refused(recomputing, "unwritten", steps=exchanged(recomputing.steps, call))


def test_a_recomputation_after_the_update(recomputing):
    routine = unpacked(recomputing)
    call = first(routine.steps, lambda node: node.phase == "recompute")
    assert_refused(routine, "stale", steps=(*routine.steps, call))


def test_a_state_write_ahead_of_a_check(recomputing):
    routine = unpacked(recomputing)
    count = first(routine.steps, lambda node: isinstance(node.op, CountStep))
    check = first(routine.steps, lambda node: isinstance(node.op, Check))
    assert_refused(routine, "after the state has changed", steps=exchanged(routine.steps, check, count, check))


def test_a_window_that_another_strip_overwrites(tiled):
    routine, loop = tiled
    window = first(loop.steps, lambda node: isinstance(node.op, SlideRows)).writes["y"].buffer
    apart = unpacked(routine)
    last_strip = first(loop.steps[::-1], lambda node: isinstance(node.op, PutRows)).reads["x"].buffer
    assert_refused(apart, "overwritten", offsets={**apart.offsets, last_strip: apart.offsets[window]})


def test_too_few_trips(tiled):
    routine, loop = tiled
    assert_refused(routine, "stops short", steps=exchanged(routine.steps, loop, replace(loop, trips=loop.trips - 1)))


@pytest.mark.parametrize(
    ("kind", "change", "problem"),
    [
        (TakeRows, lambda op: replace(op, rows=replace(op.rows, start=op.rows.start + 1)), "rows"),
        (SlideRows, lambda op: replace(op, rows=replace(op.rows, extent=op.rows.extent + 1)), "other rows"),
        (SlideRows, lambda op: replace(op, fill=1.0), "padding"),
        (PutRows, lambda op: replace(op, rows=replace(op.rows, start=op.rows.start - 1)), "other rows"),
    ],
)
def test_rows_that_do_not_line_up(tiled, kind, change, problem):
    routine, loop = tiled
    body = loop.node.op.body
    node = next(node for node in body.nodes if isinstance(node.op, kind))
    body = replace(body, nodes=exchanged(body.nodes, node, replace(node, op=change(node.op))))
    bad = replace(loop, node=replace(loop.node, op=replace(loop.node.op, body=body)))
    assert_refused(routine, problem, steps=exchanged(routine.steps, loop, bad))
