"""Every core and feature through the harness. It takes minutes, so it is collected only with GRADLET_BOARDS=1."""

import os

import pytest

from support import needs
from support.compiled import run
from support.firmware import cnn, compiled, lstm, mlp
from support.stubs import firmware, stub

__test__ = bool(os.environ.get("GRADLET_BOARDS"))
PERSONAL = {"train": "last:1", "spare_classes": 2, "replay": {"capacity": 8}, "keep_if_better": "accuracy"}
JOBS = {
    "cortex-m0plus": (mlp, False, 12_000, {**PERSONAL, "self_test": True}),
    "cortex-m3": (mlp, False, 32_000, {"method": "one_pass", "classes": 3, "novelty": 0.05}),
    "cortex-m4": (mlp, False, 32_000, {"slice_cycles": 3000, "publish": True}),
    "cortex-m7": (cnn, True, 16_000, {"optimizer": "sgd", "batch_size": 1}),
    "cortex-m33": (lstm, False, 16_000, {"carry": "all", "train": "last:1"}),
    "cortex-m55": (cnn, True, 32_000, {"slice_cycles": 30_000}),
}


@pytest.mark.parametrize("target", JOBS)
def test_verify_and_profile(tmp_path, capsys, target):
    needs.qemu()
    model, int8, size, recipe = JOBS[target]
    folder = compiled(tmp_path, model, int8, target=target, **recipe)
    for command, flags in (("verify", ["-flto"]), ("profile", ["-DNET_NO_TRACING", *folder.sources])):
        with stub(folder, firmware(folder, tmp_path / command, size, flags)) as (_, board):
            status, printed, error = run(capsys, command, folder.path, *board)
        assert (status, error) == (0, "")
        assert ("agrees with NumPy" if command == "verify" else "by layer") in printed
