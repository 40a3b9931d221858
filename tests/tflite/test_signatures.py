"""Choosing a signature, keeping their checkpoints apart, and exporting into all of them."""

import re

import numpy as np
import pytest

import gradlet
from gradlet.artifact.folder import open_folder
from gradlet.errors import GradletError
from gradlet.formats import read_model, write_model
from gradlet.formats.changes import Changes, Rewrite
from gradlet.formats.tflite.file import parse
from gradlet.formats.tflite.reader import read_tflite
from gradlet.ir import ReadOptions
from gradlet.select.parameters import find_parameters
from gradlet.tools.export import export
from gradlet.tools.jobs import on_signature
from gradlet.tools.legacy import read_compatible
from support import needs
from support.compiled import design_of
from support.learning import quick_trainer, samples
from support.tflite_checks import run_model
from support.tflite_files import Net
from support.tflite_kinds import sign

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
MULTI, VARIABLES = (needs.corpus(f"frontier/{name}.tflite") for name in ("multi_signature", "variable_weights"))
X = np.linspace(-1, 1, 6, dtype=np.float32).reshape(1, 6)


def call(content, name, **inputs):
    interpreter = needs.package("ai_edge_litert.interpreter").Interpreter(model_content=content)
    (output,) = interpreter.get_signature_runner(name)(**inputs).values()
    return output


def shifted(model):
    """The file with a step added to every parameter."""
    rewrites = [
        Rewrite(p.name, p.key, frozenset(use.constant.origin.site for use in p.uses), p.tensor.data + 0.1 * step)
        for step, p in enumerate(find_parameters(model.graph), 1)
    ]
    return write_model(model, MULTI.parent, Changes(rewrites, [], None, [], None))


def test_serving_default_is_taken_and_named():
    model, recorded = read_model(MULTI), np.load(needs.corpus("frontier/multi_signature.signature.npz"))
    np.testing.assert_allclose(run_model(model, recorded["in0"][0])[0], recorded["out0"][0], atol=1e-6)
    assert model.options.signature == "serving_default" and "--signature embed" in model.notes[0]
    first = read_model(MULTI, ReadOptions(signature="embed"))
    assert first.fingerprint == parse(first.content).fingerprint() != model.fingerprint and not first.notes


def test_a_wrong_or_missing_choice_lists_the_signatures():
    with pytest.raises(GradletError, match=r"no signature 'serve'; give --signature .* 'embed', 'serving_default'"):
        read_model(MULTI, ReadOptions(signature="serve"))
    with pytest.raises(GradletError, match=r"several signatures.* 'embed', 'serving_another'"):
        read_tflite(MULTI.read_bytes().replace(b"serving_default", b"serving_another"), ReadOptions())


def test_export_reaches_a_copy_of_the_weights():
    written, _ = shifted(model := read_model(MULTI))
    weight = find_parameters(model.graph)[0].tensor.data + 0.1
    np.testing.assert_allclose(call(written.content, "embed", x=X), np.maximum(X @ weight.T, 0), atol=1e-6)
    assert [graph.name for graph in parse(written.content).tree.subgraphs] == [b"embed", b"serving_default"]


def test_export_reaches_a_variable():
    written, again = shifted(read_model(VARIABLES))
    (p,), y = run_model(again, X), np.float32([[0, 1, 0]])
    np.testing.assert_allclose(call(written.content, "infer", x=X), p, atol=1e-6)
    np.testing.assert_allclose(call(written.content, "train", x=X, y=y), np.sum((p - y) ** 2), atol=1e-6)


def test_an_ops_digest_follows_the_value_of_its_variable():
    model = read_model(VARIABLES)
    assert model.ops[2].kind == "READ_VARIABLE" and shifted(model)[1].op_digests[2] != model.op_digests[2]


def test_a_dense_layer_in_a_variable_is_a_classifier_like_any_other():
    assert design_of(VARIABLES, classes=2).job.classifier.layer.output.shape == (1, 2)


def test_export_tells_a_layers_zeros_from_equal_ones_and_finds_a_transposed_copy(tmp_path):
    net = Net()
    other, (shared, own) = Net(parent=net), net.rng.normal(size=(2, 6, 6))
    y = net.op("FULLY_CONNECTED", [net.input((1, 6)), shared, np.zeros(6)])
    h = other.op("FULLY_CONNECTED", [other.input((1, 6)), shared, zeros := other.constant(np.zeros(6))])
    other.returns(other.op("FULLY_CONNECTED", [other.op("FULLY_CONNECTED", [h, own, zeros]), shared.T, None]))
    net.returns(y)
    sign(net, "serving_default")
    sign(other, "decode")
    written, _ = shifted(read_model(net.save(tmp_path / "m.tflite", y)))
    expected = (X @ (shared + 0.1).T + 0.2) @ own.T @ (shared + 0.1)
    np.testing.assert_allclose(call(written.content, "decode", x0=X), expected, atol=1e-4)


def test_a_folder_of_the_first_subgraph_opens_and_its_checkpoint_names_its_signature(tmp_path):
    trainer = quick_trainer(MULTI, old := tmp_path / "old", signature="embed", loss="mse", batch_size=1)
    trainer.train(*samples(trainer, 2))
    trainer.save(checkpoint := tmp_path / "learned.bin")
    recipe = old / "source" / "recipe.toml"
    recipe.write_text(re.sub(r"(?m)^signature = .*\n", "", recipe.read_text()))
    assert "--signature embed" in on_signature(open_folder(old))
    export(open_folder(old), checkpoint, out := tmp_path / "out.tflite")
    np.testing.assert_allclose(call(out.read_bytes(), "embed", x=X), trainer.predict(X[None])[0], atol=1e-6)

    # The same op and the same size, so only the signature tells them apart.
    gradlet.compile(MULTI, tmp_path / "new", train="0")
    with pytest.raises(GradletError, match="--signature embed"):
        export(open_folder(tmp_path / "new"), checkpoint, out)
    with pytest.raises(GradletError, match="--signature embed"):
        read_compatible(checkpoint, open_folder(tmp_path / "new"))


def test_an_input_becomes_a_constant_by_either_name():
    net = Net()
    rate, x = net.input((), "int32", name="serving_default_rate:0"), net.input((1, 6))
    net.returns(y := net.mul(x, net.op("CAST", [rate])))
    sign(net, "serving_default")
    content = net.build(y)
    given = ({"x0": (3,)}, {"serving_default_rate:0": (4,)})
    three, four = (read_tflite(content, ReadOptions(input_values=each)) for each in given)
    assert three.constant_inputs == (0,) and three.op_digests[-1] != four.op_digests[-1]
    np.testing.assert_array_equal([run_model(three, X)[0], run_model(four, X)[0]], [3 * X, 4 * X])
    with pytest.raises(GradletError, match="every input"):
        read_tflite(content, ReadOptions(input_values={"x0": (1,), "x1": (1,)}))
