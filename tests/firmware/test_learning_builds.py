"""One pass, novelty, calibration, front ends and streams build cleanly."""

import re

import pytest

import gradlet
from gradlet.artifact.folder import open_folder
from support import needs
from support.firmware import advised, cross_compiler, run
from support.lessons import new_model

WARNINGS = ["-Wall", "-Wextra", "-Wconversion", "-Wdouble-promotion", "-Wvla"]
ONE_PASS = {"method": "one_pass"}
JOBS = {
    "words": ("490-8", ONE_PASS | {"classes": 3, "novelty": 0.1, "tap": 0, "front_end": {"preset": "mlperf_kws"}}),
    "modes": (
        "12",
        ONE_PASS
        | {
            "novelty": 0.1,
            "slice_cycles": 90_000,
            "front_end": {"kind": "spectrum", "window": 50, "channels": 3, "bands": 4},
        },
    ),
    "values": ("6", ONE_PASS | {"values": 2, "front_end": {"kind": "window", "window": 3, "hop": 1, "channels": 2}}),
    "autoencoder": (
        "40-3-40",
        {"loss": "mse", "novelty": 0.1, "calibrate": "standardize", "front_end": {"preset": "micro_wake_word"}},
    ),
    "stream": (None, {"carry": {"next": "state"}, "loss": "cross_entropy", "unroll": 3, "publish": True}),
}


@pytest.mark.parametrize("job", JOBS)
def test_no_warning_and_no_library(tmp_path, job):
    widths, recipe = JOBS[job]
    model = new_model(tmp_path, widths) if widths else needs.ROOT / "tests/training/pytorch_runs/stream_gru.onnx"
    for target in ("cortex-m0plus", "cortex-m55"):
        gradlet.compile(model, tmp_path / target, recipe, target=target)
        folder = open_folder(tmp_path / target)
        for compiler in ("gcc", "clang"):
            command = [*cross_compiler(compiler, target), *advised(folder, compiler), "-std=c99", *WARNINGS]
            assert run(*command, "-c", *folder.sources, "-o", tmp_path / "net.o") == ""
            needed = run("arm-none-eabi-nm", "-u", tmp_path / "net.o").split()[1::2]
            assert [name for name in needed if not re.match(r"mem|__(?!aeabi_(d|f2d))", name)] == []
