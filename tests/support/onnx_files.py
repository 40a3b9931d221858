"""Small ONNX models in the text syntax, and ways to run them."""

import re
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from gradlet.formats.onnx.reader import read_onnx
from gradlet.ir import ReadOptions
from gradlet.ir.check import check
from gradlet.ir.execute import execute
from gradlet.ops.movement import Transpose
from gradlet.passes.layout import settle_layout
from support.needs import package


def build(text, opset=18, **initializers):
    """`text` is what follows the graph's name. An initializer given as a tuple is random, with that shape."""
    others = "".join(f', "{domain}" : 1' for domain in ("ai.onnx.ml", "com.microsoft") if domain in text)
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1{others}]> main '
    model, rng = onnx.parser.parse_model(header + text), np.random.default_rng(0)
    for name, value in initializers.items():
        array = np.asarray(rng.normal(size=value) / 2 if isinstance(value, tuple) else value)
        narrowed = array.astype(np.float32) if array.dtype == np.float64 else array
        model.graph.initializer.append(numpy_helper.from_array(narrowed, name))
    return model


def read(model, folder=Path(), **input_shapes):
    return read_onnx(model.SerializeToString(), folder, ReadOptions(input_shapes))


def random_inputs(graph, seed=1):
    rng = np.random.default_rng(seed)
    draws = (rng.normal(size=x.shape) if x.dtype == "float32" else rng.integers(0, 100, x.shape) for x in graph.inputs)
    return [draw.astype(x.dtype) for draw, x in zip(draws, graph.inputs, strict=True)]


def run_graph(graph, inputs):
    values = execute(check(graph), dict(zip(graph.inputs, inputs, strict=True)))
    return [values[output] for output in graph.outputs]


def run_onnxruntime(model, inputs):
    runtime = package("onnxruntime")
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    if any(re.match("QLinear|QGemm|DynamicQuantize", node.op_type) for node in model.graph.node):
        # Or a processor without VNNI saturates its sums of uint8 times int8 at 16 bits.
        options.add_session_config_entry("session.x64quantprecision", "1")
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    session = runtime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return session.run(None, {entry.name: x for entry, x in zip(session.get_inputs(), inputs, strict=True)})


def assert_matches_onnxruntime(model, atol=2e-5):
    """With and without the layout pass. Returns the graph after it."""
    graph = read(model).graph
    inputs, settled = random_inputs(graph), settle_layout(graph)
    expected = run_onnxruntime(model, inputs)
    for variant in (graph, settled):
        for ours, theirs in zip(run_graph(variant, inputs), expected, strict=True):
            assert ours.shape == theirs.shape
            np.testing.assert_allclose(ours, theirs, rtol=2e-5, atol=atol)
    return settled


def run_time_nodes(graph):
    """The nodes that depend on the inputs."""
    computed, nodes = set(graph.inputs), []
    for node in graph.nodes:
        if computed.intersection(node.inputs):
            computed.update(node.outputs)
            nodes.append(node)
    return nodes


def run_time_transposes(graph):
    return [node for node in run_time_nodes(graph) if isinstance(node.op, Transpose)]
