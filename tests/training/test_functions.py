"""Each element-wise function's C against NumPy over a wide range, and each gradient rule against differences."""

import numpy as np
import pytest

from gradlet import pipeline
from gradlet.artifact.folder import open_folder, write_folder
from gradlet.ir import Builder, Graph, Model, Source, Tensor
from gradlet.ir.execute import execute
from gradlet.ops.elementwise import FUNCTIONS, Map
from gradlet.recipe import resolve
from gradlet.tools.library import Library
from gradlet.train.autodiff import differentiate

COUNT = 4000
LOGICAL = {"where", "where_set", "where_clear", "and", "or", "not"}


def arity(name):
    return len(FUNCTIONS[name].rules)


def op_for(name):
    return Map(name, (0.7,) if name.startswith("elu") else ())


def operands():
    rng = np.random.default_rng(0)
    values = rng.choice([-1, 1], (3, COUNT)) * 10 ** rng.uniform(-4, 1.3, (3, COUNT))
    values[:, :500] = rng.integers(-8, 9, (3, 500)) / 2
    values[0, 500:508] = [1e-30, 1e-39, 87, -87, -200, 3e4, 1e-20, 60]
    return values.astype(np.float32)


def test_the_c_of_every_function(tmp_path):
    names = [name for name in FUNCTIONS if name not in LOGICAL]
    inputs, builder = [Tensor(name, (COUNT,)) for name in "abc"], Builder(Source(0, "MAP", "all"))
    graph = builder.graph(inputs, [builder.add(op_for(name), *inputs[: arity(name)]) for name in names])
    model = Model(graph, (builder.source,), tuple(names), {}, bytes(32))
    design = pipeline.design(pipeline.select(model, resolve(model, "functions", {}, {"train": "none"})))
    (tmp_path / "model").write_bytes(b"built in memory")
    write_folder(tmp_path / "out", pipeline.emit(pipeline.link(design, pipeline.place(design), tmp_path / "model")))
    library, values = Library(open_folder(tmp_path / "out")), operands()
    found = [np.empty(COUNT, tensor.dtype) for tensor in graph.outputs]
    assert library.call("predict", library.state, library.arena, *values, *found) == 0
    expected = execute(graph, dict(zip(inputs, values, strict=True)))
    for name, ours, tensor in zip(names, found, graph.outputs, strict=True):
        wanted = expected[tensor].astype(np.float64)
        # These subtract nearly equal numbers, so their error follows the operand rather than the result.
        cancels = name.endswith("_grad") or name in ("gelu", "sin", "cos", "hard_swish")
        slack = 1e-6 * np.maximum(np.abs(values[0]), 1 if name in ("sin", "cos") else 0) * cancels + 1e-37
        comparable = np.abs(wanted) < 1e37
        error = np.abs(ours[comparable] - wanted[comparable])
        relative = 2e-5 if name in ("pow", "base_grad", "gelu_tanh", "gelu_tanh_grad") else 2e-6
        assert (error <= relative * np.abs(wanted[comparable]) + slack[comparable]).all(), name
        assert np.isnan(ours[np.isnan(wanted)]).all() or name.endswith("_grad"), name


@pytest.mark.parametrize("name", [name for name, function in FUNCTIONS.items() if all(function.rules)])
def test_gradient_rules(name):
    rng, builder = np.random.default_rng(0), Builder()
    inputs, dy = [Tensor("x", (50,)) for _ in range(arity(name))], Tensor("dy", (50,))
    y = builder.add(op_for(name), *inputs)
    walked = differentiate(builder.nodes, inputs, [(y, dy)])
    graph = Graph((*inputs, dy), (), (*walked.forward, *walked.backward))
    feed = {
        tensor: rng.uniform(0.2 if name in ("sqrt", "rsqrt", "log", "pow") else -4, 4, 50) for tensor in graph.inputs
    }
    for x in inputs:
        above, below = (execute(graph, feed | {x: feed[x] + step})[y] for step in (1e-6, -1e-6))
        np.testing.assert_allclose(
            execute(graph, feed)[walked.gradients[x]], feed[dy] * (above - below) / 2e-6, 1e-5, 1e-7
        )
