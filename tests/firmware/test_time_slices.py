import re

import numpy as np
import onnx
import pytest

import gradlet
from gradlet import GradletError
from gradlet.artifact.folder import open_folder
from support import needs, onnx_files
from support.firmware import cnn, compiled, lstm, meter_slices, mlp, run_on_pc

M4 = {"target": "cortex-m4"}


def smallest_limit(scratch, build, **recipe):
    with pytest.raises(GradletError, match="slice_cycles: 1 is too few") as refusal:
        compiled(scratch, build, slice_cycles=1, **recipe)
    return int(re.search(r"smallest that works is (\d+)", str(refusal.value))[1])


def test_the_keyword_spotter_keeps_to_its_limit_at_little_cost(tmp_path):
    model = needs.corpus("public/mlperf_kws_fp32_reconverted.tflite")
    gradlet.compile(model, tmp_path / "out", name="net", slice_cycles=200_000, batch_size=1, **M4)
    plain, slices = meter_slices(open_folder(tmp_path / "out"), tmp_path)
    costs = [region.cycles.total() for region in slices]
    assert max(costs) <= 200_000
    assert sum(costs) < 1.05 * plain[0].cycles.total()


@pytest.mark.parametrize(
    ("build", "recipe"),
    [
        (cnn, {"batch_size": 2, "optimizer": {"kind": "lamb", "clip_norm": 1.0}, "dropout": {"last:1": 0.5}}),
        (cnn, {"int8": True, "batch_size": 1, "optimizer": {"kind": "sgd"}}),
        (lstm, {"batch_size": 1}),
    ],
)
def test_no_slice_exceeds_even_the_smallest_limit(tmp_path, build, recipe):
    limit = smallest_limit(tmp_path, build, **recipe, **M4)
    with pytest.raises(GradletError, match=f"smallest that works is {limit}"):
        compiled(tmp_path, build, slice_cycles=limit - 1, **recipe, **M4)
    folder = compiled(tmp_path, build, slice_cycles=limit, **recipe, **M4)
    _, slices = meter_slices(folder, tmp_path, refusal=folder.inputs[0].dtype == "float32")
    assert len(slices) > 10
    assert max(region.cycles.total() for region in slices) <= limit


def test_slices_resume_inside_nested_loops(tmp_path):
    shapes = {"W": (1, 4, 3), "R": (1, 4, 4), "scale": (4,), "shift": (4,), "mean": (4,), "variance": (4,)}
    weights = {name: np.random.default_rng(0).uniform(0.1, 0.5, shape).astype("f") for name, shape in shapes.items()}
    text = """(float[5,1,3] x) => (float[1,4] y) {
        all, last = RNN<hidden_size=4>(x, W, R)
        flat = Flatten(last)
        y = BatchNormalization(flat, scale, shift, mean, variance)
    }"""
    onnx.save(onnx_files.build(text, **weights), tmp_path / "net.onnx")
    recipe = {"batch_norm": "batch", "batch_size": 3, "loss": [{"kind": "mse"}], "slice_cycles": 2500, **M4}
    gradlet.compile(tmp_path / "net.onnx", tmp_path / "out", recipe)
    assert "state->trips / 3u % 5u" in (tmp_path / "out/net.c").read_text()
    _, slices = meter_slices(open_folder(tmp_path / "out"), tmp_path)
    assert max(region.cycles.total() for region in slices) <= 2500


def test_a_step_under_way_owns_the_state_and_a_refusal_leaves_it_as_it_was(tmp_path):
    code = """
    static net_results r;
    static net_arena other;
    static gradlet_flash flash;
    static gradlet_status finish(gradlet_status status) {
        while (status == GRADLET_AGAIN) status = net_train_resume(&net_a, &net_scratch);
        return status;
    }
    #define BEGIN net_train_begin(&net_a, &net_scratch, net_SAMPLE, NULL, NULL)
    int main(void) {
        net_init(&net_a), net_init(&net_b);
        CHECK(net_train_resume(&net_a, &net_scratch) == GRADLET_BAD_ARGUMENT);
        CHECK(net_train_begin(&net_a, &net_scratch, NULL, net_given1, NULL, NULL) == GRADLET_BAD_ARGUMENT);
        net_given1[0] = 5;
        CHECK(finish(BEGIN) == GRADLET_BAD_LABEL && !memcmp(&net_a, &net_b, sizeof net_a));
        net_given1[0] = 4;

        CHECK(BEGIN == GRADLET_AGAIN && net_train_resume(&net_a, &net_scratch) == GRADLET_AGAIN);
        CHECK(BEGIN == GRADLET_BUSY);
        CHECK(net_predict(&net_a, &other, net_given0, net_OUTPUTS(r)) == GRADLET_BUSY);
        CHECK(net_evaluate(&net_a, &other, net_SAMPLE, net_RESULTS(r)) == GRADLET_BUSY);
        CHECK(net_train(&net_a, &other, net_SAMPLE, net_RESULTS(r)) == GRADLET_BUSY);
        CHECK(net_flush(&net_a, &other) == GRADLET_BUSY);
        CHECK(net_get_weights(&net_a, 0, 1, r.losses) == GRADLET_BUSY);
        CHECK(net_set_weights(&net_a, 0, 1, r.losses) == GRADLET_BUSY);
        CHECK(net_save(&net_a, &other, &flash) == GRADLET_BUSY && net_load(&net_a, &other, &flash) == GRADLET_BUSY);
        CHECK(net_train_resume(&net_a, &other) == GRADLET_BAD_ARGUMENT);
        CHECK(net_train(&net_b, &other, net_SAMPLE, NULL, NULL) == GRADLET_OK);
        CHECK(finish(GRADLET_AGAIN) == GRADLET_OK && !memcmp(&net_a, &net_b, sizeof net_a));

        CHECK(BEGIN == GRADLET_AGAIN);
        net_init(&net_a);
        CHECK(net_train_resume(&net_a, &net_scratch) == GRADLET_BAD_ARGUMENT);
        memset(net_a.op1_bias, 0xFF, sizeof net_a.op1_bias);
        CHECK(finish(BEGIN) == GRADLET_DIVERGED && BEGIN == GRADLET_AGAIN);
        puts("passed");
    }
    """
    folder = compiled(tmp_path, mlp, slice_cycles=smallest_limit(tmp_path, mlp))
    assert run_on_pc([folder], code, tmp_path, ["-O0"]) == "passed\n"


def test_a_folder_that_does_not_train_has_no_slices(tmp_path):
    folder = compiled(tmp_path, mlp, train="none", slice_cycles=1)
    assert "train_begin" not in (folder.path / "net.h").read_text()
