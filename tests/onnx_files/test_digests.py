"""An op's digest follows all that decides its outputs, and nothing else."""

import re

import numpy as np
import pytest
from onnx import helper

from gradlet.errors import GradletError
from support.onnx_files import build, read

CONVOLUTION = """(float[1, 1, 4] in_x) => (float[] t_y) {
    t_a = Neg (in_x)
    t_b = Conv <strides = [1], pads = [0, 0]> (t_a, c_w)
    t_c = LeakyRelu <alpha = 0.5> (t_b)
    t_q = QuantizeLinear (t_c, c_half)
    t_y = DequantizeLinear (t_q, c_half)
}"""
LOOP = """(float[2] in_x) => (float[] t_y) {
    t_a = Neg (in_x)
    t_captured = Abs (in_x)
    t_b = Loop <body = g_body (int64 t_i, bool t_c, float[2] t_h) => (bool t_d, float[2] t_g) {
        t_d = Identity (t_c)
        t_g = Sub (t_h, t_captured)
    }> (c_trips, , t_a)
    t_y = Tanh (t_b)
}"""
FUNCTION = """(float[2] in_x) => (float[] t_y) {
    t_a = Neg (in_x)
    t_b = local.f_leaky (t_a)
    t_y = Tanh (t_b)
}
<domain: "local", opset_import: ["" : 18]>
f_leaky <slope: float = 0.5> (t_u) => (t_v) { t_v = LeakyRelu <alpha: float = @slope> (t_u) }"""
CONSTANTS = {"c_w": np.float32([[[1, 2]]]), "c_half": 0.5, "c_quarter": 0.25, "c_trips": np.int64(3)}


def digests(text, opset=18):
    model = read(build(text, opset, **CONSTANTS))
    assert [len(each) for each in model.op_digests] == [32] * len(model.ops)
    return model.op_digests


@pytest.mark.parametrize(
    ("text", "old", "new", "expected"),
    [
        (CONVOLUTION, "strides = [1]", "strides = [2]", [1, 2, 3, 4]),
        (CONVOLUTION, "LeakyRelu", "Elu", [2, 3, 4]),
        (CONVOLUTION, "alpha = 0.5", "alpha = 0.25", [2, 3, 4]),
        (CONVOLUTION, "c_half", "c_quarter", [3, 4]),
        (CONVOLUTION, "strides = [1], pads = [0, 0]", "pads = [0, 0], strides = [1]", []),
        (LOOP, "Sub", "Add", [2, 3]),
        (LOOP, "t_h, t_captured", "t_captured, t_h", [2, 3]),
        (LOOP, "Abs", "Relu", [1, 2, 3]),
        (FUNCTION, "LeakyRelu", "Elu", [1, 2]),
        (FUNCTION, "= 0.5", "= 0.25", [1, 2]),
        (FUNCTION, "f_leaky (t_a)", "f_leaky <slope = 0.25> (t_a)", [1, 2]),
    ],
    ids=lambda value: "" if "=>" in value else None,
)
def test_a_change_reaches_its_op_and_those_after_it(text, old, new, expected):
    pairs = zip(digests(text), digests(text.replace(old, new)), strict=True)
    assert [index for index, (before, after) in enumerate(pairs) if before != after] == expected


def test_the_opset_counts():
    assert set(digests(FUNCTION, 17)).isdisjoint(digests(FUNCTION, 18))


@pytest.mark.parametrize("text", [CONVOLUTION, LOOP, FUNCTION], ids=["convolution", "loop", "function"])
def test_names_and_the_order_of_the_file_change_nothing(text):
    renamed = re.sub(r"\b((in|t|c|g|f)_\w+)", r"\1_renamed", text)
    model = build(renamed, **{f"{name}_renamed": value for name, value in reversed(CONSTANTS.items())})
    model.graph.node.reverse()
    for node in model.graph.node:
        node.name = node.doc_string = "described"
    assert read(model).op_digests[::-1] == digests(text)


def test_a_node_that_never_runs_may_hold_anything():
    model = build(FUNCTION)
    words = helper.make_tensor("words", helper.TensorProto.STRING, [1], [b"word"])
    model.graph.node.append(helper.make_node("Unknown", ["nowhere", "own"], ["own"], domain="other", words=words))
    assert read(model).op_digests[:-1] == digests(FUNCTION)


def test_a_function_that_calls_itself_is_refused_even_where_it_never_runs():
    with pytest.raises(GradletError, match="cycle"):
        digests(FUNCTION.replace("{ t_v =", "{ t_unused = local.f_leaky (t_u)  t_v ="))


def test_the_definition_never_changes():
    found = [digests(text)[-1].hex() for text in (CONVOLUTION, LOOP, FUNCTION)]
    assert found == [
        "cb2950414eccc754860f3b7e96f6d8fa0c15393e10a6945fe60c9d647abc61ce",
        "99af34f6babff07dc862aca2f49784d134999fb837121bc84b7b0327a7c19d36",
        "a1317bcdb8a8673bbf2e443bac247e415586501715413b04abf2795473d85c44",
    ]
