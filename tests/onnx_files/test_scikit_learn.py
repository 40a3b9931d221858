"""Estimators as skl2onnx writes them, against onnxruntime."""

import numpy as np
import onnx
import pytest

from gradlet.errors import GradletError
from gradlet.formats import read_labels
from gradlet.formats.onnx.labels import class_labels
from gradlet.select.notes import notes_on
from support.compiled import job_for
from support.needs import corpus
from support.onnx_exports import outputs_of, train_and_export
from support.onnx_files import assert_matches_onnxruntime, build, random_inputs, read, run_graph

LOSSES = {
    **dict.fromkeys(["classifier", "logistic", "binary_logistic", "binary_mlp", "text_mlp", "sgd"], "cross_entropy"),
    **dict.fromkeys(["one_vs_rest", "one_vs_rest_svc", "ridge_classifier", "pipeline", "odd_labels"], "cross_entropy"),
    **dict.fromkeys(["scaler_regressor", "ridge", "double"], "mse"),
    "binary_svc": "binary_cross_entropy",
}


def path(name):
    return corpus(f"frontier/skl_{name}.onnx")


@pytest.mark.parametrize("name", LOSSES)
def test_scores_labels_and_loss(name):
    model = onnx.load(path(name))
    graph, labels = read(model).graph, class_labels(model)
    for seed in range(6):
        (x,) = random_inputs(graph, seed)
        for ours, theirs in zip(run_graph(graph, [x]), outputs_of(model, x), strict=True):
            if ours.dtype == np.int64:
                assert [labels[index] for index in ours] == theirs.tolist()
            else:
                np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6)
    assert [loss.kind for loss in job_for(path(name)).recipe.loss] == [LOSSES[name]]


@pytest.mark.parametrize("name", ["binary_logistic", "pipeline", "ridge"])
def test_weights_go_back_into_the_attributes(name, tmp_path):
    source = onnx.load(path(name))
    _, exported = train_and_export(path(name), tmp_path, labels=class_labels(source))
    assert [node.op_type for node in exported.graph.node] == [node.op_type for node in source.graph.node]
    assert read(exported).fingerprint != read(source).fingerprint


def test_a_binary_model_has_one_row_as_in_scikit_learn_and_scalers_are_no_parameters():
    assert [variable.shape for variable in job_for(path("binary_logistic")).variables] == [(1, 4), (1,)]
    assert [variable.shape for variable in job_for(path("pipeline")).variables] == [(3, 4), (3,)]


def test_signed_scores_are_trained_ahead_of_their_division_by_their_sum():
    assert job_for(path("one_vs_rest_svc")).terms[0].name == "concatenated"


@pytest.mark.parametrize("loss", ["soft_cross_entropy", [{"kind": "soft_cross_entropy"}]])
def test_a_given_loss_is_not_on_the_label(loss):
    assert [term.name for term in job_for(path("logistic"), loss=loss).terms] == ["probabilities"]


@pytest.mark.parametrize(
    ("name", "options", "shapes"),
    [
        ("binary_mlp", {"classes": 4}, [(1,), (1, 4)]),
        ("logistic", {"spare_classes": 2}, [(1,), (1, 5)]),
        ("logistic", {"method": "one_pass"}, [(1, 3)]),
    ],
)
def test_fresh_heads(name, options, shapes, tmp_path):
    trainer, _ = train_and_export(path(name), tmp_path, **options)
    assert [tuple(port["shape"]) for port in trainer.manifest["outputs"]] == shapes


def test_text_labels_are_class_names_and_other_numbers_get_a_note():
    assert read_labels(path("text_mlp").read_bytes(), 1) == ["jump", "rest", "walk"]
    assert read_labels(path("binary_logistic").read_bytes(), 1) == ["jump", "rest"]
    assert not notes_on(job_for(path("logistic")))
    assert "the classes 5, 7, 9 are numbered 0 to 2" in notes_on(job_for(path("odd_labels")))[0]


@pytest.mark.parametrize(
    "body",
    [
        'y = ai.onnx.ml.Normalizer <norm = "MAX"> (x)',
        'y = ai.onnx.ml.Normalizer <norm = "L1"> (x)',
        "y = ai.onnx.ml.Binarizer <threshold = 0.4> (x)",
        "r = Relu (x) y = ai.onnx.ml.Imputer <imputed_value_floats = [7.0], replaced_value_float = 0.0> (r)",
        "r = Sqrt (x) y = ai.onnx.ml.Imputer <imputed_value_floats = [1.0, 2.0, 3.0], replaced_value_float = nan> (r)",
        """l, s = ai.onnx.ml.LinearClassifier <classlabels_ints = [0, 1], intercepts = [0.5, 0.25],
               coefficients = [1.0, 2.0, 3.0, 0.0, -1.0, 1.0], post_transform = "LOGISTIC"> (x)
           y = ai.onnx.ml.Normalizer <norm = "L1"> (s)""",
    ],
)
def test_single_ops(body):
    assert_matches_onnxruntime(build(f"(float[4, 3] x) => (float[] y) {{ {body} }}"))


def test_a_file_may_name_no_standard_opset(tmp_path):
    model = onnx.load(path("logistic"))
    del model.opset_import[1:]
    train_and_export(model, tmp_path, classes=2)


@pytest.mark.parametrize(("op", "words"), [("TreeEnsembleRegressor", "trees have no"), ("SVMRegressor", "LinearSVR")])
def test_what_has_no_weights_is_refused_as_such(op, words):
    with pytest.raises(GradletError, match=words):
        read(build(f"(float[1, 3] x) => (float[] y) {{ y = ai.onnx.ml.{op} (x) }}"))
