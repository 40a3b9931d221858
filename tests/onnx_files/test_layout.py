"""Channels-first networks keep no transposes between their layers."""

import pytest

from support.onnx_files import assert_matches_onnxruntime, build, run_time_nodes, run_time_transposes

SAME = 'Conv <auto_pad = "SAME_UPPER">'
TENSORS = {
    **{"w": (4, 4, 3, 3), "wide": (4, 8, 3, 3), "half": (4, 2, 3, 3), "bias": (4, 1, 1), "fc": (144, 5), "v": (4,)},
    **{"positive": [1.0, 2.0, 3.0, 4.0], "pads": [0, 0, 1, 0, 0, 0, 0, 2], "twice": [1.0, 1.0, 2.0, 2.0]},
    **{"channel": [1], "square": (4, 4), "groups": [0, 2, -1], "image": [1, 4, 6, 6], "ones": [1.0, 1.0]},
}
MIDDLES = {
    "bias and activation": "b = Add (a, bias)  z = Relu (b)",
    "residual from the input": "z = Add (x, a)",
    "concat": f"b = {SAME} (a, w)  c = Concat <axis = 1> (x, b)  z = {SAME} (c, wide)",
    "split": f"b, c = Split <axis = 1, num_outputs = 2> (a)  d = Mul (b, c)  z = {SAME} (d, half)",
    "pad": 'b = Pad (a, pads)  z = Pad <mode = "reflect"> (b, pads)',
    "resize": 'z = Resize <mode = "linear"> (a, "", twice)',
    "batch norm": "z = BatchNormalization (a, v, v, v, positive)",
    "instance norm": "z = InstanceNormalization (a, v, v)",
    "group norm": "z = GroupNormalization <num_groups = 2> (a, v, v)",
    "channel attention": f"b = GlobalAveragePool (a)  c = {SAME} (b, w)  z = Mul (a, c)",
    "spatial attention": f"""b = ReduceMean (a, channel)  c = ReduceMax (a, channel)  d = Concat <axis = 1> (b, c)
        e = {SAME} (d, half)  z = Mul (a, e)""",
    "dense over channels": """b = Transpose <perm = [0, 2, 3, 1]> (a)  c = MatMul (b, square)
        z = Transpose <perm = [0, 3, 1, 2]> (c)""",
    "group norm as PyTorch writes it": """b = Reshape (a, groups)  c = InstanceNormalization (b, ones, ones)
        z = Reshape (c, image)""",
}


def only_the_input_is_transposed(graph):
    return [node.inputs for node in run_time_transposes(graph)] == [graph.inputs]


@pytest.mark.parametrize("middle", MIDDLES)
def test_between_two_convolutions(middle):
    body = f"a = {SAME} (x, w)  {MIDDLES[middle]}  last = {SAME} (z, w)  y = GlobalAveragePool (last)"
    model = build(f"(float[1, 4, 6, 6] x) => (float[] y) {{ {body} }}", 21, **TENSORS)
    assert only_the_input_is_transposed(assert_matches_onnxruntime(model, atol=1e-3))


def test_a_flatten_goes_into_the_weight_of_the_dense_layer():
    body = f"a = {SAME} (x, w)  b = Flatten (a)  c = Relu (b)  y = MatMul (c, fc)"
    graph = assert_matches_onnxruntime(build(f"(float[2, 4, 6, 6] x) => (float[] y) {{ {body} }}", **TENSORS), 1e-4)
    assert only_the_input_is_transposed(graph)
    assert {(x.name, x.shape) for node in graph.nodes for x in node.inputs if x.origin} == {
        ("w", (4, 4, 3, 3)),
        ("fc", (144, 5)),
    }


def test_a_dense_layer_writes_the_image_of_a_decoder_channels_last():
    body = "a = Gemm (x, fc, b)  r = Relu (a)  i = Reshape (r, image)  y = ConvTranspose (i, w)"
    tensors = {"fc": (5, 24), "b": (24,), "image": [2, 4, 3, 2], "w": (4, 1, 2, 2)}
    assert not run_time_transposes(
        assert_matches_onnxruntime(build(f"(float[2, 5] x) => (float[] y) {{ {body} }}", **tensors))
    )


def test_one_dimensional_layers_follow_each_other_directly():
    body = f"""t = Transpose <perm = [0, 2, 1]> (x)  a = {SAME} (t, w)  b = Relu (a)  c = {SAME} (b, w)  d = Add (c, b)
        e = MaxPool <kernel_shape = [2]> (d)  y = Transpose <perm = [0, 2, 1]> (e)"""
    graph = assert_matches_onnxruntime(build(f"(float[1, 9, 4] x) => (float[] y) {{ {body} }}", w=(4, 4, 3)))
    kinds = [type(node.op).__name__ for node in run_time_nodes(graph)]
    assert kinds == ["Reshape", "Conv", "Clip", "Conv", "Map", "MaxPool", "Reshape"]
