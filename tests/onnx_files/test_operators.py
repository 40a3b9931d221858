"""Attributes and opsets that ONNX's node tests leave out, against onnxruntime."""

import itertools

import numpy as np
import pytest

from gradlet.ir import Loop
from support.onnx_files import assert_matches_onnxruntime, build, read


def single(node, shape, opset=18, outputs="y", **initializers):
    declared = ", ".join(f"float[] {name}" for name in outputs.split(", "))
    return build(f"(float{list(shape)} x) => ({declared}) {{ {outputs} = {node} }}", opset, **initializers)


PADDINGS = ["pads = [0, 2, 1, 0]", 'auto_pad = "SAME_UPPER"', 'auto_pad = "SAME_LOWER"', 'auto_pad = "VALID"']


@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("groups", [1, 2, 4])
def test_convolutions(padding, groups):
    for stride in ([1, 1], [2, 3]):
        dilation = [1, 1] if "SAME" in padding else [2, 1]
        attributes = f"<{padding}, group = {groups}, strides = {stride}, dilations = {dilation}>"
        assert_matches_onnxruntime(
            single(f"Conv {attributes} (x, w, b)", (2, 4, 7, 8), w=(8, 4 // groups, 2, 3), b=(8,))
        )
        assert_matches_onnxruntime(
            single(f"ConvTranspose {attributes} (x, w, b)", (2, 4, 3, 4), w=(4, 2, 3, 4), b=(2 * groups,))
        )


@pytest.mark.parametrize("op", ["MaxPool <", "AveragePool <", "AveragePool <count_include_pad = 1, "])
def test_pools_with_ceil_mode(op):
    for extent, size, stride, pads in itertools.product((6, 7), (2, 3), (2, 3), ([0, 0], [1, 1], [0, 1])):
        node = f"{op} kernel_shape = [{size}], strides = [{stride}], pads = {pads}, ceil_mode = 1> (x)"
        assert_matches_onnxruntime(single(node, (1, 2, extent), opset=22))


@pytest.mark.parametrize("transform", ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"])
@pytest.mark.parametrize("mode", ['"nearest"', '"nearest", nearest_mode = "floor"', '"linear"', '"cubic"'])
def test_resize(transform, mode):
    node = f'Resize <coordinate_transformation_mode = "{transform}", mode = {mode}>'
    assert_matches_onnxruntime(single(f'{node} (x, "", s)', (1, 2, 10, 4), s=[1.0, 1.0, 0.7, 3.0]))
    assert_matches_onnxruntime(single(f'{node} (x, "", "", s)', (1, 2, 6, 4), s=[1, 2, 4, 7]))


@pytest.mark.parametrize(
    ("op", "gates", "attributes"),
    [
        ("LSTM", 4, ""),
        ("LSTM", 4, ", clip = 0.4, input_forget = 1"),
        (
            "LSTM",
            4,
            ', activations = ["HardSigmoid", "Tanh", "Softsign", "Sigmoid", "LeakyRelu", "Relu"]'
            ", activation_alpha = [0.3, 0.1], activation_beta = [0.4]",
        ),
        ("GRU", 3, ", clip = 0.4"),
        ("GRU", 3, ", linear_before_reset = 1"),
        ("RNN", 1, ', activations = ["Relu", "Tanh"], clip = 0.7'),
    ],
)
def test_bidirectional_recurrent_layers(op, gates, attributes):
    tensors = {
        "w": (2, 3 * gates, 4),
        "r": (2, 3 * gates, 3),
        "b": (2, 6 * gates),
        "n": np.int32([5, 5]),
        "h": (2, 2, 3),
    }
    tensors |= {"c": (2, 2, 3), "p": (2, 9)} if op == "LSTM" else {}
    node = f'{op} <hidden_size = 3, direction = "bidirectional" {attributes}> (x, {", ".join(tensors)})'
    graph = assert_matches_onnxruntime(
        single(node, (5, 2, 4), outputs="y, yh, yc" if op == "LSTM" else "y, yh", **tensors)
    )
    assert sum(isinstance(node.op, Loop) for node in graph.nodes) == 2


@pytest.mark.parametrize(
    ("opset", "node", "initializers"),
    [
        (7, "Softmax (x)", {}),
        (11, "LogSoftmax <axis = 2> (x)", {}),
        (7, "Clip <min = -0.5> (x)", {}),
        (7, 'Pad <pads = [0, 0, 1, 2, 0, 0, 2, 0], mode = "reflect"> (x)', {}),
        (7, "Pad <pads = [0, 1, -1, 0, 0, 0, 2, -2], value = 1.5> (x)", {}),
        (7, "Slice <starts = [1, -3], ends = [99, -1], axes = [1, 3]> (x)", {}),
        (13, "Slice (x, s, e, a, t)", {"s": [-99, 99], "e": [-999, -999], "a": [1, 3], "t": [-1, -2]}),
        (7, "Unsqueeze <axes = [0, 3]> (x)", {}),
        (7, "ReduceSum <axes = [1, 3], keepdims = 0> (x)", {}),
        (7, "Dropout <ratio = 0.5> (x)", {}),
        (7, "Upsample <scales = [1.0, 1.0, 2.0, 3.0]> (x)", {}),
        (9, 'Upsample <mode = "linear"> (x, s)', {"s": [1.0, 1.0, 2.0, 1.5]}),
        (10, "Resize (x, s)", {"s": [1.0, 1.0, 0.6, 1.5]}),
        (7, "BatchNormalization <spatial = 0> (x, a, a, a, v)", {"a": (4, 5, 6), "v": np.full((4, 5, 6), 2.0)}),
        (7, "LRN <size = 3, alpha = 0.5> (x)", {}),
        (7, "GlobalLpPool <p = 3> (x)", {}),
        (18, "GroupNormalization <num_groups = 2> (x, s, b)", {"s": (2,), "b": (2,)}),
        (18, 'Einsum <equation = "...hw,wk,hk->k..."> (x, a, b)', {"a": (6, 3), "b": (5, 3)}),
        (18, "Pow (x, e)", {"e": 3}),
    ],
)
def test_older_opsets_and_rarer_forms(opset, node, initializers):
    assert_matches_onnxruntime(single(node, (2, 4, 5, 6), opset, **initializers))


def test_casts():
    model = build("""(float[9] x) => (float[9] y, bool[9] b) {
        i = Cast <to = 6> (x)
        d = Cast <to = 11> (i)
        y = CastLike (d, x)
        b = Cast <to = 9> (i)
    }""")
    assert_matches_onnxruntime(model)


def test_local_functions_take_attributes_and_optional_inputs():
    model = build(
        """(float[2, 3] x) => (float[2, 3] y) { h = local.layer <slope = 0.3> (x, w, b)  y = local.layer (h, w) }
        <domain: "local", opset_import: ["" : 18]>
        layer <slope: float = 0.1> (x, w, b) => (y) {
            z = Gemm (x, w, b)
            y = LeakyRelu <alpha: float = @slope> (z)
        }""",
        w=(3, 3),
        b=(3,),
    )
    assert_matches_onnxruntime(model)
    origins = {x.origin for node in read(model).graph.nodes for x in node.inputs if x.origin}
    assert {(origin.key, origin.site) for origin in origins} == {("w", (0, 0, 1)), ("b", (0, 0, 2)), ("w", (0, 1, 1))}


def test_if_on_a_shape_is_settled():
    model = build(
        """(float[2, 3] x) => (float[] y) {
            n = Size (x)
            small = Less (n, ten)
            y = If <then_branch = a () => (float[] t) { t = MatMul (x, w) },
                    else_branch = b () => (float[] e) { e = Relu (x) }> (small)
        }""",
        ten=10,
        w=(3, 3),
    )
    assert_matches_onnxruntime(model)


def test_a_while_loop_as_tf2onnx_writes_it_stays_a_loop():
    model = build(
        """(float[7, 1, 3] x) => (float[1, 3] y, float[7, 1, 3] all) {
            last, y, all = Loop <body = step (int64 i, bool go, int32 t, float[1, 3] h)
                                        => (bool more, int32 next, float[1, 3] new, float[1, 3] row) {
                now = Gather (x, t)
                mixed = Gemm (h, w, now)
                new = Tanh (mixed)
                row = Identity (new)
                next = Add (t, one)
                more = Less (next, seven)
            }> (most, yes, zero, start)
        }""",
        most=2**63 - 1,
        yes=True,
        zero=np.int32(0),
        one=np.int32(1),
        seven=np.int32(7),
        start=(1, 3),
        w=(3, 3),
    )
    assert [node.op.trips for node in assert_matches_onnxruntime(model).nodes if isinstance(node.op, Loop)] == [7]
