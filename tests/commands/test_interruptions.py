"""Commands that are cut short, run side by side, or lose their output."""

import errno
import itertools
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import gradlet
from gradlet.artifact.folder import open_folder, write_folder
from gradlet.tools.trainer import Trainer
from support.compiled import run
from support.tflite_files import Net


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    """Two folders for one model, and data of one batch, so that an epoch is a step."""
    root, net = tmp_path_factory.mktemp("interruptions"), Net()
    model = net.save(root / "m.tflite", net.softmax(net.dense(net.input((1, 4)), 3)))
    gradlet.compile(model, root / "c")
    gradlet.compile(model, root / "other", name="other", optimizer="sgd")
    np.savez(root / "d.npz", x=np.eye(8, 4), y=np.arange(8) % 3)
    return root


def training(work, checkpoint, epochs):
    return ["train", work / "c", "--data", work / "d.npz", "--checkpoint", checkpoint, "--epochs", str(epochs)]


def step_of(work, checkpoint):
    trainer = gradlet.load(work / "c")
    trainer.load(checkpoint)
    return trainer.step


def test_ctrl_c_keeps_the_finished_epochs_and_an_error_does_not(work, tmp_path, capsys, monkeypatch):
    checkpoint, flush = tmp_path / "ck", Trainer.flush

    def stop_at(step, error):
        def stopping(trainer):
            if trainer.step == step:
                raise error
            flush(trainer)

        monkeypatch.setattr(Trainer, "flush", stopping)
        return run(capsys, *training(work, checkpoint, 9))[0]

    assert stop_at(3, MemoryError) == 2 and contents(tmp_path) == {}
    assert stop_at(3, KeyboardInterrupt) == 130 and step_of(work, checkpoint) == 2
    before = contents(tmp_path)
    assert stop_at(6, OSError(errno.EIO, "I/O error")) == 2 and contents(tmp_path) == before


def test_a_checkpoint_in_use_is_refused_by_any_link_and_is_free_after_a_kill(work, tmp_path, capsys):
    checkpoint, link = tmp_path / "ck", tmp_path / "link"
    link.symlink_to(checkpoint)
    command = [sys.executable, "-m", "gradlet", *training(work, checkpoint, 10**9)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as first:
        try:
            assert any(line.startswith("epoch  3") for line in first.stdout)
            status, _, error = run(capsys, *training(work, link, 1))
            assert status == 2 and "in use by another run" in error
            with pytest.raises(gradlet.GradletError, match="in use by another run"):
                gradlet.load(work / "c").save(checkpoint)
        finally:
            first.kill()
    step = step_of(work, checkpoint)
    assert step >= 2 and run(capsys, *training(work, link, 1))[0] == 0
    assert link.is_symlink() and step_of(work, checkpoint) == step + 1 and not list(tmp_path.glob("*.lock"))


def test_without_a_reader_the_work_is_finished(work, tmp_path, capsys, monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "gradlet", *training(work, tmp_path / "ck", 5)]
    status = subprocess.run(command, stdout=writer, stderr=writer).returncode
    os.close(writer)
    assert status == 0 and step_of(work, tmp_path / "ck") == 5
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", None)
        assert run(capsys, *training(work, tmp_path / "ck", 1))[0] == 0
    assert step_of(work, tmp_path / "ck") == 6


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_output_that_is_lost_is_a_failure(work, tmp_path, capsys, monkeypatch):
    for arguments in (["--version"], ["inspect", work / "m.tflite"], training(work, tmp_path / "ck", 2)):
        with Path("/dev/full").open("w") as full, monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", full)
            status, _, error = run(capsys, *arguments)
        assert status == 2 and "cannot write the output" in error and contents(tmp_path) == {}


@pytest.mark.parametrize("is_first", [True, False])
def test_a_compile_can_be_cut_short_at_any_point(work, tmp_path, monkeypatch, is_first):
    """A copy of the folder ahead of each change on disk is what a kill would leave."""
    old, new, out = contents(work / "c"), contents(work / "other"), tmp_path / "out"
    if not is_first:
        write_folder(out, old)
    cuts = []

    def copying(change):
        def changed(*arguments):
            cuts.append(shutil.copytree(out, tmp_path / str(len(cuts))))
            return change(*arguments)

        return changed

    with monkeypatch.context() as patch:
        for change in ("replace", "unlink", "write_bytes"):
            patch.setattr(Path, change, copying(getattr(Path, change)))
        write_folder(out, new)
    assert len(cuts) > 2 * len(new)
    for cut in cuts:
        visible = {name: content for name, content in contents(cut).items() if not name.startswith(".")}
        if visible in (old, new):
            open_folder(cut)
        else:
            with pytest.raises(gradlet.GradletError, match="half written" if visible else "compile"):
                open_folder(cut)
            for files in (old, new):
                if any(name.endswith(".c") and "/" not in name for name in files.keys() & visible.keys()):
                    assert visible.keys() ^ files.keys() == {"manifest.json"}
        write_folder(cut, old)
        assert contents(cut) == old


def test_two_compiles_into_one_folder_take_turns(work, tmp_path):
    both = contents(work / "c"), contents(work / "other")
    with ThreadPoolExecutor(2) as pool:
        for _ in range(5):
            list(pool.map(write_folder, itertools.repeat(tmp_path), both))
            assert contents(tmp_path) in both


def test_c_from_a_later_compile_is_not_run_by_an_earlier_manifest(work, tmp_path):
    gradlet.compile(work / "m.tflite", tmp_path, optimizer="sgd")
    folder = open_folder(tmp_path)
    gradlet.compile(work / "m.tflite", tmp_path, optimizer="adam")
    with pytest.raises(gradlet.GradletError, match="compiled again"):
        Trainer(folder)
