"""Faults that only the right sample, label, step or call can show."""

import numpy as np
import pytest

import gradlet
from gradlet.artifact.folder import open_folder
from gradlet.tools.players import host_player
from gradlet.tools.prototypes import public_functions
from gradlet.tools.verify import TRACING, verify
from support import needs
from support.compiled import failures_of, run, small_cnn
from support.faults import plant, plant_at_start
from support.tflite_files import Net

QUICK = ["-O0"]
SGD = {"optimizer": "sgd", "batch_size": 1}
STEPPED = {"kind": "step", "start": 0.01, "steps": 5000, "factor": 0.1}
WARMED = {"kind": "cosine", "start": 0.01, "steps": 100_000, "warmup": 1000}
EVERYTHING = {"train": "last:1", "slice_cycles": 20_000, "spare_classes": 1, "keep_if_better": "loss"}
EVERYTHING |= {"replay": {"capacity": 4}, "self_test": True, "gradients": "exposed"}


def mlp(tmp_path, widths=(8, 3), activation="relu", recipe=None, int8=False):
    net = Net(int8=int8)
    x = net.input((1, 6))
    for width in widths[:-1]:
        x = net.logistic(net.dense(x, width)) if activation == "sigmoid" else net.dense(x, width, activation)
    gradlet.compile(net.save(tmp_path / "m.tflite", net.softmax(net.dense(x, widths[-1]))), tmp_path / "out", recipe)
    return tmp_path / "out"


def wrong(folder):
    return {failure.what for failure in failures_of(folder, QUICK)}


def test_accumulators_that_are_never_cleared(tmp_path):
    plant(folder := mlp(tmp_path), "m_kernels.h", r"gradlet_put\(g \+ i, gradlet_splat\(0.0f\), \w+\);", "", count=0)
    assert wrong(folder) == {"gradients"}


@pytest.mark.parametrize(("classes", "label"), [(3, 0), (3, 2), (150, 131)])
def test_a_wrong_sign_for_one_class(tmp_path, classes, label):
    folder = mlp(tmp_path, (8, classes), recipe={"batch_size": 1})
    plant(folder, "m_kernels.h", r"row\[j\] \* scale;", f"row[j] * (target[i] == {label} ? -scale : scale);")
    assert wrong(folder) == {"gradients"}


def test_a_fault_behind_saturated_logits(tmp_path):
    net = Net(int8=True)
    logits = net.dense(net.input((1, 6)), 3)
    net.graph.tensors[logits.index].quantization.scale = [1e-5]
    gradlet.compile(net.save(tmp_path / "m.tflite", net.softmax(logits)), folder := tmp_path / "out")
    assert not wrong(folder)
    plant(folder, "m_kernels.h", r"scale = \*weight", "scale = -*weight")
    assert wrong(folder) == {"gradients"}


def test_a_relu6_without_its_upper_bound(tmp_path):
    plant(folder := mlp(tmp_path, activation="relu6"), "m_kernels.h", r"(?<=[ (])6\.0f", "1e30f", count=0)
    assert "outputs" in wrong(folder)


@pytest.mark.parametrize(
    ("optimizer", "pattern", "replacement"),
    [
        ({"kind": "sgd", "lr": STEPPED}, r"\(\*step / 5000u?\)", "(0)"),
        ({"kind": "adam", "lr": WARMED}, r"\*step < 1000u?\b", "*step < 999"),
        ({"kind": "adam", "lr": WARMED}, r"\*step < 100000u", "1"),
        ({"kind": "sgd", "clip_norm": 5.0}, r"\*y = 5.0f /[^;]*;", "*y = 1.0f;"),
        ({"kind": "adam", "clip_norm": 50.0}, r"\*y = 50.0f /[^;]*;", "*y = 1.0f;"),
        ({"kind": "adam", "clip_value": 7.0}, r"\b7\.0f", "7e9f"),
    ],
)
def test_a_schedule_or_a_clip_that_does_not_act(tmp_path, optimizer, pattern, replacement):
    plant(folder := mlp(tmp_path, recipe={"optimizer": optimizer}), "m_kernels.h", pattern, replacement, count=0)
    assert wrong(folder) & {"updates", "records"}


def test_a_zeroed_gradient_far_smaller_than_the_others(tmp_path):
    folder = mlp(tmp_path, (8,) * 11 + (3,), "sigmoid")
    assert not wrong(folder)
    plant(folder, "m.c", r"GRADLET_TRACE\(m_tensors, 0, sum, ([^)]*)\);", r"memset(\1, 0, 48 * 4); \g<0>")
    assert wrong(folder) == {"gradients"}


def test_every_public_function_runs(tmp_path):
    """Each notes its call in a file, which is quicker than a build for each with a trap in it."""
    gradlet.compile(small_cnn(tmp_path / "cnn.tflite"), tmp_path / "out", EVERYTHING)
    folder = open_folder(tmp_path / "out")
    functions = set(public_functions(folder))
    assert len(functions) == 43
    for function in functions:
        note = f'fclose(fopen("{tmp_path / function}.ran", "w"));'
        plant_at_start(folder.path, f"cnn_{function}", note)
    with host_player(folder, [*TRACING, *QUICK, "-include", "stdio.h"]) as play:
        verdict = verify(folder, play)
    assert not verdict.failures and not verdict.skipped
    assert verdict.called == functions == {path.stem for path in tmp_path.glob("*.ran")}


@pytest.mark.parametrize(
    ("function", "statement", "message"),
    [
        ("train_resume", "__builtin_trap();", "in m_train_resume"),
        ("load_previous", "if (state && arena && flash) return GRADLET_OK;", "FAILED weights"),
        ("save", "if (arena) ((char *)(arena + 1))[3] = 0;", "wrote outside a buffer"),
        ("evaluate", "if (state) ((m_state *)state)->seed++;", "the state changed"),
    ],
)
def test_a_crash_or_a_broken_promise_names_its_call(tmp_path, capsys, function, statement, message):
    plant_at_start(folder := mlp(tmp_path, recipe={"slice_cycles": 20_000}), f"m_{function}", statement)
    status, _, error = run(capsys, "verify", folder)
    assert status == 1 and message in error and f"m_{function}" in error


def test_a_function_that_it_does_not_know_is_named(tmp_path, capsys):
    plant(folder := mlp(tmp_path), "m.h", r"\nvoid m_init", r"\nint m_extra(int32_t label);\g<0>")
    plant(folder, "m.c", r"\nvoid m_init", r"\nint m_extra(int32_t label) { return label; }\g<0>")
    status, printed, _ = run(capsys, "verify", folder)
    assert status == 0 and "skipped   m_extra" in printed and "18 of 19 functions" in printed


def test_an_unaligned_access_fails_on_the_m0plus(tmp_path, capsys):
    needs.qemu()
    folder = mlp(tmp_path, recipe={"target": "cortex-m0plus"})
    access = 'if (arena) __asm volatile("ldr r3, [%0]" : : "l"((char *)arena + 1) : "r3");'
    plant_at_start(folder, "m_predict", access)
    status, _, error = run(capsys, "verify", folder, "--on", "qemu")
    assert status == 1 and "unaligned" in error and "m_predict" in error


def test_the_users_samples_reach_what_made_up_ones_do_not(tmp_path, capsys):
    folder, rng = mlp(tmp_path), np.random.default_rng(0)
    x = rng.normal(size=(70, 6)).astype(np.float32)
    x[66, 0] = 0.125
    np.savez(tmp_path / "data.npz", x=x, y=rng.integers(0, 3, 70))
    status, printed, _ = run(capsys, "verify", folder, "--data", tmp_path / "data.npz")
    assert status == 0 and "your 70 samples" in printed
    plant_at_start(folder, "m_train", "if (input && input[0] == 0.125f) return GRADLET_OK;")
    assert run(capsys, "verify", folder)[0] == 0
    status, _, error = run(capsys, "verify", folder, "--data", tmp_path / "data.npz")
    assert status == 1 and "on your samples 64 to 69" in error
