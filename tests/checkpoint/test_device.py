"""Checkpoints go from the PC to an emulated device and back."""

from pathlib import Path

import numpy as np
import pytest

import gradlet
from gradlet.targets.boards import BOARDS, cross_compile, emulate
from support import needs
from support.compiled import small_cnn
from support.learning import quick_trainer, samples


def flat(trainer):
    return np.concatenate([values.ravel() for values in trainer.weights().values()]).tobytes()


@pytest.mark.parametrize("target", ["cortex-m55", "cortex-m0plus"])
def test_a_file_is_flashed_and_a_dump_is_resumed(tmp_path, target):
    needs.qemu()
    model, folder = small_cnn(tmp_path / "net.tflite"), tmp_path / "device"
    trainer = quick_trainer(model, tmp_path / "pc", train="last:2")
    trainer.train(*samples(trainer, 24))
    trainer.save(tmp_path / "flash.bin")

    manifest = gradlet.compile(model, folder, target=target, train="last:2", batch_size=4)
    sources = [*manifest["cflags"], "-I", folder, Path(__file__).with_name("device.c"), folder / "net.c"]
    stack = int(emulate(BOARDS[target], cross_compile(BOARDS[target], sources, tmp_path), timeout=60))
    assert (tmp_path / "loaded.bin").read_bytes() == flat(trainer)
    assert 0 < stack <= manifest["memory"]["stack_bytes"]
    print(f"{target}: {stack} B of stack")

    # The last record wraps round the region's end, and a dump of all flash has more on either side.
    dump = (tmp_path / "dump.bin").read_bytes()
    assert not dump.startswith(b"GRDL")
    for content in (dump, b"GRDL" * 99 + dump + bytes(1000)):
        trainer.reset()
        (tmp_path / "dump.bin").write_bytes(content)
        assert trainer.load(tmp_path / "dump.bin") and trainer.step == 3 + 2
        assert (tmp_path / "saved.bin").read_bytes() == flat(trainer)
