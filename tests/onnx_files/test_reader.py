"""What later stages rely on in a model that has been read, and what the reader refuses."""

import numpy as np
import onnx
import pytest

from gradlet.errors import GradletError
from gradlet.formats import read_model
from gradlet.ir import Origin
from gradlet.ops.modes import BatchNorm, Dropout
from support.onnx_files import build, random_inputs, read, run_graph


def dense_model(**initializers):
    return build("(float[N, 3] x) => (float[N, 2] y) { y = Gemm (x, w, b) }", **{"w": (3, 2), "b": (2,)} | initializers)


def uses(graph):
    return [x for node in graph.nodes for x in node.inputs if x.origin]


def test_each_use_of_a_constant_is_a_tensor_with_its_consumers_site():
    model = read(
        build(
            """(float[1, 3] x) => (float[] y) {
                alias = Identity (w)
                wide = Cast <to = 1> (half)
                a = MatMul (x, alias)
                b = Gemm (a, w, wide)
                k = Constant <value_floats = [1.0, 2.0, 3.0]> ()
                y = Mul (k, b)
            }""",
            w=(3, 3),
            half=np.float16([1, 2, 3]),
        )
    )
    assert [(x.name, x.dtype, x.origin) for x in uses(model.graph)] == [
        ("w", "float32", Origin("w", (0, 2, 1))),
        ("w", "float32", Origin("w", (0, 3, 1))),
        ("half", "float32", Origin("half", (0, 3, 2))),
        ("k", "float32", Origin("k", (0, 5, 0))),
    ]
    assert [source.kind for source in model.ops] == ["Identity", "Cast", "MatMul", "Gemm", "Constant", "Mul"]
    assert {name: tensor.name for name, tensor in model.named.items()} == {"a": "a", "b": "b", "y": "y"}


@pytest.mark.parametrize("training", [False, True])
def test_dropout_is_marked_only_where_the_file_has_it_active(training):
    body = """n, m, s = BatchNormalization <training_mode = 1, momentum = 0.5> (x, v, v, v, v)
        y, mask = Dropout (n, rate, on)"""
    graph = read(build(f"(float[2, 3] x) => (float[] y) {{ {body} }}", v=(3,), rate=0.25, on=training)).graph
    assert [node.op for node in graph.nodes] == [BatchNorm(1e-5, 0.5), Dropout(0.25)][: 1 + training]


@pytest.mark.parametrize(("read_from", "names"), [("x", ["ones", "zeros"]), ("grouped", [])])
def test_the_filler_in_pytorchs_group_norm_is_no_parameter(read_from, names):
    body = f"grouped = Reshape (wide, shape)  y = InstanceNormalization ({read_from}, ones, zeros)"
    tensors = {"shape": [0, 2, -1], "ones": [1.0, 1.0], "zeros": [0.0, 0.0]}
    model = build(f"(float[1, 2, 6] x, float[1, 4, 3] wide) => (float[] y) {{ {body} }}", **tensors)
    assert [x.name for x in uses(read(model).graph)] == names


def test_dynamic_dimensions_other_than_the_batch_must_be_given():
    model = build("(int64[N, T] tokens) => (float[] y) { y = Gather (table, tokens) }", table=(9, 4))
    with pytest.raises(GradletError, match="--input-shape tokens="):
        read(model)
    graph = read(model, tokens=(1, 7)).graph
    assert (graph.inputs[0].dtype, graph.outputs[0].shape) == ("int64", (1, 7, 4))
    assert read(dense_model()).graph.inputs[0].shape == (1, 3)


def test_all_unsupported_ops_are_listed_unless_nothing_needs_them():
    body = "a = Acos (x)  unused = Det (x)  b = local.Mystery (a)  y = Acos (b)"
    with pytest.raises(GradletError, match=r"Acos: op 0 'a', op 3 'y'\n  local.Mystery: op 2 'b'$"):
        read(build(f"(float[2, 2] x) => (float[] y) {{ {body} }}"))


def test_nodes_may_be_out_of_order():
    graph = read(build("(float[2] x) => (float[] y) { y = Neg (a)  a = Relu (x) }")).graph
    assert run_graph(graph, [np.float32([-1, 2])])[0].tolist() == [0, -2]


ENDLESS = (
    "y = Loop <body = b (int64 i, bool c, float[2] h) => (bool d, float[2] g) {{ g = Neg (h)  {} }}> (big, yes, x)"
)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("a = Add (x, y)  y = Relu (a)", "cycle"),
        ("y = Add (x, nowhere)", "op 0 .Add. 'y': it reads 'nowhere'"),
        ("y = Relu (x)  y = Neg (x)", "two ops compute 'y'"),
        ("y = Relu <slope = 2.0> (x)", "unknown attribute 'slope'"),
        ('y = Softmax <axis = "last"> (x)', "wrong type"),
        ("y = Add (x, big)", "cannot be int64"),
        ("y = Expand (x, huge)", "outside the limits"),
        ("c = ConstantOfShape (huge)  y = Add (x, c)", "outside the limits"),
        ("n = Cast <to = 7> (x)  y = Reshape (x, n)", "'n' must not depend on the data"),
        (ENDLESS.format("d = Identity (c)"), "trips"),
        (ENDLESS.format("s = ReduceSum (h)  d = Cast <to = 9> (s)"), "trips depends on the data"),
        ('y = local.again (x) } <domain: "local"> again (x) => (y) { y = local.again (x)', "nested"),
    ],
)
def test_malformed_graphs_are_refused(body, message):
    model = build(f"(float[2] x) => (float[] y) {{ {body} }}", big=2**62, huge=[2**20, 2**20, 2], yes=True)
    with pytest.raises(GradletError, match=message):
        read(model)


@pytest.mark.parametrize("opset", [6, 999])
def test_opsets_out_of_range_are_refused(opset):
    with pytest.raises(GradletError, match=f"opset {opset} is outside"):
        read(build("(float[2] x) => (float[] y) { y = Relu (x) }", opset))


def test_the_fingerprint_follows_the_constants_alone():
    model = dense_model(w=np.arange(6.0).reshape(3, 2), b=[0.5, -1.0])
    assert read(model).fingerprint.hex()[:16] == "5eeff625fba3ff67"
    renamed = build(
        "(float[1, 3] i) => (float[] o) { o = Gemm (i, p, q) }", p=np.arange(6.0).reshape(3, 2), q=[0.5, -1.0]
    )
    assert read(renamed).fingerprint == read(model).fingerprint != read(dense_model()).fingerprint


@pytest.fixture
def external(tmp_path):
    path = tmp_path / "model" / "dense.onnx"
    path.parent.mkdir()
    onnx.save(dense_model(), path, save_as_external_data=True, location="dense.data", size_threshold=0)
    return path


def test_external_data_reads_like_inline_data(external):
    model, inline = read_model(external), read(dense_model())
    assert (model.companions, model.fingerprint) == (("dense.data",), inline.fingerprint)
    inputs = random_inputs(model.graph)
    np.testing.assert_array_equal(run_graph(model.graph, inputs), run_graph(inline.graph, inputs))


@pytest.mark.parametrize("location", ["../dense.data", "absolute", "link.data"])
def test_external_data_outside_the_folder_is_refused(external, tmp_path, location):
    outside = external.with_suffix(".data").rename(tmp_path / "dense.data")
    (external.parent / "link.data").symlink_to(outside)
    model = onnx.load(external, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = str(outside) if location == "absolute" else location
    with pytest.raises(GradletError, match="outside the model's folder"):
        read(model, external.parent)


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "put that file beside"), (b"short", "does not hold"), (b"version https://git-lfs", "LFS")],
)
def test_missing_external_data_is_explained(external, content, message):
    external.with_suffix(".data").unlink()
    if content:
        external.with_suffix(".data").write_bytes(content)
    with pytest.raises(GradletError, match=message):
        read_model(external)
