"""Every run that the planner could tile computes, in NumPy, what its layers compute whole."""

import numpy as np
import pytest

from gradlet import pipeline
from gradlet.ir import Graph
from gradlet.ir.check import check
from gradlet.ir.execute import execute
from gradlet.memory.validate_rows import validate_rows
from gradlet.schedule.row_tiling import RowTiler
from gradlet.targets.cores import TARGETS
from support.compiled import design_of
from support.tflite_files import Net


def tall_model(path, seed):
    net, rng = Net(seed), np.random.default_rng(seed)

    def number(low, high):
        return int(rng.integers(low, high + 1))

    def window():
        return {"size": (number(1, 4), 2), "stride": (number(1, 2), 1), "padding": ["same", "valid"][number(0, 1)]}

    def cropped(x):
        shape = [1, x.shape[1] - 3, *x.shape[2:]]
        return net.op("SLICE", [x, [0, number(0, 3), 0, 0], shape], tuple(shape))

    layers = [
        lambda x: net.conv(x, number(2, 9), dilation=(number(1, 2), 1), activation="relu", **window()),
        lambda x: net.depthwise(x, **window()),
        lambda x: net.max_pool(x, **window()),
        lambda x: net.average_pool(x, **window()),
        lambda x: net.add(net.depthwise(net.depthwise(x, size=number(2, 5))), x),
        lambda x: net.concat([net.max_pool(x, 3, 2, "same"), net.conv(x, 2, number(1, 5), 2)]),
        lambda x: net.pad(x, [[0, 0], [number(0, 3), number(0, 3)], [1, 0], [0, 0]]),
        lambda x: net.mul(x, net.weight(*x.shape[number(1, 3) :])),
        lambda x: net.transpose(net.tanh(net.transpose(x, (0, 3, 1, 2))), (0, 2, 3, 1)),
        lambda x: net.dense(x, number(2, 9), keep_dims=True),
        cropped,
    ]
    made = [net.conv(net.input((1, number(50, 70), 9, 2)), 6)]
    while len(made) < 6 and made[-1].shape[1] > 10 and made[-1].shape[2] > 2:
        made.append(layers[number(0, len(layers) - 1)](made[-1]))
    return net.save(path, net.conv(made[-1], 1, size=1), *made[2:3] * (seed % 3 == 0))


@pytest.mark.parametrize("seed", range(12))
def test_tiled_runs_match_their_layers(tmp_path, seed):
    design, rng = design_of(tall_model(tmp_path / "model.tflite", seed), train="none"), np.random.default_rng(seed)
    scheduler = pipeline.schedule(design, "predict")
    feed = {tensor: rng.normal(size=tensor.shape) for tensor in scheduler.lowered.graph.inputs}
    whole = execute(scheduler.lowered.graph, feed)
    tiler = RowTiler(scheduler.footprints, scheduler.nodes, len(scheduler.nodes), TARGETS["portable"])
    runs = [run for stop in range(len(scheduler.nodes)) for run in tiler.runs_ending(stop)]
    assert runs
    for run in sorted(runs, key=lambda run: run.start - run.stop)[:3]:
        *_, loop = nodes = tiler.nodes_of(run)
        validate_rows(loop, loop.op, loop.op.trips)
        known = {tensor: whole[tensor] for tensor in loop.inputs if tensor in whole}
        tiled = execute(check(Graph(tuple(known), (), tuple(nodes))), known)
        results = [tensor for tensor in loop.outputs if tensor in whole]
        assert results
        for tensor in results:
            np.testing.assert_allclose(tiled[tensor], whole[tensor], rtol=1e-9, atol=1e-12)
