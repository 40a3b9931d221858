"""QDQ files become graphs of quantised layers."""

import numpy as np
import onnx
import pytest

from gradlet.errors import GradletError
from gradlet.ops.conv import Conv, Depthwise
from gradlet.ops.elementwise import Convert
from gradlet.ops.linear import Dense
from support.needs import package
from support.onnx_files import assert_matches_onnxruntime, build, read, run_time_nodes, run_time_transposes


def float_network():
    return build(
        """(float[1, 3, 8, 8] x) => (float[1, 5] y) {
            a = Conv <pads = [1, 1, 1, 1]> (x, w, b)
            r = Relu (a)
            d = Conv <pads = [1, 1, 1, 1], group = 4> (r, dw, db)
            c = Clip (d, zero, six)
            s = Add (c, r)
            j = Concat <axis = 1> (s, r)
            m = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (j)
            p = AveragePool <kernel_shape = [2, 2], strides = [2, 2]> (m)
            f = Flatten (p)
            y = Gemm <transB = 1> (f, fc, fb)
        }""",
        **{
            "w": (4, 3, 3, 3),
            "b": (4,),
            "dw": (4, 1, 3, 3),
            "db": (4,),
            "fc": (5, 32),
            "fb": (5,),
            "zero": 0.0,
            "six": 6.0,
        },
    )


def quantized_network(folder, activations, per_channel):
    tools, rng = package("onnxruntime.quantization"), np.random.default_rng(2)
    samples = iter([{"x": rng.normal(size=(1, 3, 8, 8)).astype(np.float32)} for _ in range(8)])

    class Calibration(tools.CalibrationDataReader):
        def get_next(self):
            return next(samples, None)

    model = float_network()
    del model.opset_import[1:]
    onnx.save(model, folder / "float.onnx")
    options = {"activation_type": tools.QuantType[activations], "per_channel": per_channel}
    tools.quantize_static(folder / "float.onnx", folder / "qdq.onnx", Calibration(), **options)
    return onnx.load(folder / "qdq.onnx")


@pytest.mark.parametrize("activations", ["QInt8", "QUInt8"])
@pytest.mark.parametrize("per_channel", [False, True])
def test_onnxruntimes_quantizer_gives_a_full_integer_graph(tmp_path, activations, per_channel):
    model = quantized_network(tmp_path, activations, per_channel)
    (step,) = read(model).graph.nodes[-1].inputs[0].quant.scales
    graph = assert_matches_onnxruntime(model, atol=1.01 * step)
    first, *middle, last = run_time_nodes(graph)
    assert isinstance(first.op, Convert) and isinstance(last.op, Convert)
    assert all(x.quant for node in middle for x in node.inputs) and all(n.output.dtype == "int8" for n in middle)
    assert len(run_time_transposes(graph)) == 1
    layers = [node for node in middle if isinstance(node.op, Conv | Depthwise | Dense)]
    assert [[x.dtype for x in node.inputs] for node in layers] == [["int8", "int8", "int32"]] * 3
    assert [node.inputs[1].quant.axis for node in layers] == ([0, 3, 0] if per_channel else [None] * 3)
    for node in layers:
        stored = {x.origin.site: x for other in graph.nodes for x in other.inputs if x.origin}
        assert stored[0, node.source.index, 1].data.dtype == np.int8


QUANTIZED = {"s": 0.05, "ws": 0.013, "w": np.int8([[100, -7], [3, -90], [55, 20]])}


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_integer_inputs_and_outputs_keep_their_type(dtype):
    model = build(
        f"""({dtype}[4, 3] x) => ({dtype}[4, 2] y) {{
            t = Identity (x)  a = DequantizeLinear (t, s, z)
            v = DequantizeLinear (w, ws)  b = MatMul (a, v)  c = Relu (b)
            y = QuantizeLinear (c, s, z)
        }}""",
        z=np.array(40, dtype),
        **QUANTIZED,
    )
    graph = assert_matches_onnxruntime(model, atol=0)
    assert [(x.dtype, x.quant.zero_points) for x in (*graph.inputs, *graph.outputs)] == [(dtype, (40,))] * 2
    (dense,) = (node for node in graph.nodes if isinstance(node.op, Dense))
    assert [x.dtype for x in (*dense.inputs, dense.output)] == ["int8"] * 3


def test_pytorchs_casts_between_quantise_and_dequantise_change_nothing():
    body = """q = QuantizeLinear (x, s, z)  u = Cast <to = 2> (q)  a = DequantizeLinear (u, s, z)
        i = Cast <to = 3> (w)  v = DequantizeLinear (i, ws)  b = MatMul (a, v)  y = QuantizeLinear (b, s, z)"""
    model = build(f"(float[4, 3] x) => (uint8[] y) {{ {body} }}", z=np.uint8(120), **QUANTIZED)
    nodes = run_time_nodes(assert_matches_onnxruntime(model, atol=0))
    assert [(node.op, node.output.dtype) for node in nodes] == [
        (Convert(), "int8"),
        (Dense(), "int8"),
        (Convert(), "uint8"),
    ]


def test_a_result_that_is_also_read_as_float_is_not_rounded():
    body = """q = QuantizeLinear (x, s, z)  a = DequantizeLinear (q, s, z)  v = DequantizeLinear (w, ws)
        y = MatMul (a, v)  r = QuantizeLinear (y, s, z)"""
    assert_matches_onnxruntime(
        build(f"(float[4, 3] x) => (float[] y, int8[] r) {{ {body} }}", z=np.int8(3), **QUANTIZED)
    )


def test_quantised_weights_in_a_float_model_are_float():
    model = build("(float[4, 3] x) => (float[] y) { v = DequantizeLinear (w, ws)  y = MatMul (x, v) }", **QUANTIZED)
    (weight,) = (x for node in assert_matches_onnxruntime(model).nodes for x in node.inputs if x.origin)
    assert (weight.name, weight.dtype, weight.origin.site) == ("w", "float32", (0, 1, 1))


@pytest.mark.parametrize(
    ("reader", "message"),
    [("DequantizeLinear (q, ws, z)", "differs"), ("Cast <to = 1> (q)", "needs a DequantizeLinear")],
)
def test_stored_integers_are_not_given_another_meaning(reader, message):
    model = build(
        f"(float[3] x) => (float[] y) {{ q = QuantizeLinear (x, s, z)  y = {reader} }}", z=np.int8(0), **QUANTIZED
    )
    with pytest.raises(GradletError, match=message):
        read(model)
