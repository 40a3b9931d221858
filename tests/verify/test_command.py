import pytest

import gradlet
from support import needs
from support.compiled import run, small_cnn
from support.faults import plant
from support.tflite_files import Net

SGD = {"optimizer": "sgd", "batch_size": 1, "lr": 1e-5}


@pytest.mark.parametrize(
    ("options", "file", "pattern", "replacement", "culprit"),
    [
        ({}, "cnn_constants.h", r"(head/dense_2/bias \*/.*?= \{\s*)[^,]+", r"\g<1>2.0f", "weights"),
        ({}, "cnn_kernels.h", r"scale = \*weight", "scale = 1.01f * *weight", "gradients"),
        (SGD, "cnn_kernels.h", r"scale = \*weight", "scale = 1.01f * *weight", "gradients"),
        ({}, "cnn_kernels.h", r"y\[0\] = -rate", "y[0] = -1.01f * rate", "updates"),
        ({}, "cnn.c", r"pending >= CNN_BATCH_SIZE", "pending > CNN_BATCH_SIZE", "updates"),
    ],
)
def test_a_planted_fault_fails(tmp_path, capsys, options, file, pattern, replacement, culprit):
    gradlet.compile(small_cnn(tmp_path / "cnn.tflite"), tmp_path / "out", **options)
    plant(tmp_path / "out", file, pattern, replacement)
    status, _, error = run(capsys, "verify", tmp_path / "out")
    assert status == 1 and f"FAILED {culprit}" in error


def test_it_says_when_only_the_plain_twins_ran(tmp_path, capsys):
    gradlet.compile(small_cnn(tmp_path / "cnn.tflite"), tmp_path / "out", target="cortex-m55")
    status, printed, _ = run(capsys, "verify", tmp_path / "out")
    assert status == 0 and "plain C twins" in printed


@pytest.mark.parametrize("core", ["m0plus", "m4", "m7", "m33", "m55"])
def test_the_keyword_spotter_on_qemu(core, tmp_path, capsys):
    needs.qemu()
    model = needs.corpus("public/mlperf_kws_fp32_reconverted.tflite")
    gradlet.compile(model, tmp_path, classes=10, train="last:5", target=f"cortex-{core}")
    status, printed, error = run(capsys, "verify", tmp_path, "--on", "qemu")
    assert status == 0 and f"emulated cortex-{core}" in printed, error


def test_a_fault_on_qemu_fails(tmp_path, capsys):
    needs.qemu()
    gradlet.compile(small_cnn(tmp_path / "cnn.tflite"), tmp_path / "out", target="cortex-m3")
    plant(tmp_path / "out", "cnn_kernels.h", r"const float scale = \*weight", r"__builtin_trap(); \g<0>")
    status, _, error = run(capsys, "verify", tmp_path / "out", "--on", "qemu")
    assert status == 1 and "processor fault" in error


@pytest.mark.parametrize("command", [["verify"], ["verify", "--on", "qemu"], ["profile"]])
def test_a_missing_tool_or_folder_gets_status_2(command, tmp_path, capsys, monkeypatch):
    status, _, error = run(capsys, *command, tmp_path)
    assert status == 2 and "manifest.json" in error
    gradlet.compile(small_cnn(tmp_path / "cnn.tflite"), tmp_path / "out")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    status, _, error = run(capsys, *command, tmp_path / "out")
    assert status == 2 and "is not on PATH" in error


def test_a_model_too_large_for_the_board_is_no_failed_check(tmp_path, capsys):
    needs.qemu()
    net = Net()
    model = net.save(tmp_path / "m.tflite", net.mean(net.conv(net.input((1, 512, 512, 1)), 17, size=1)))
    gradlet.compile(model, tmp_path / "out", train="none")
    status, _, error = run(capsys, "verify", tmp_path / "out", "--on", "qemu")
    assert status == 2 and "16 MiB" in error
