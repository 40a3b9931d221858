"""Folders of WAV files."""

import re
import shutil

import numpy as np
import pytest
import soundfile

import gradlet
from gradlet.artifact.folder import open_folder
from gradlet.data.recordings import clips_of
from gradlet.tools.samples import read_samples
from support import needs
from support.compiled import run
from support.lessons import new_model

BANDS = {"kind": "log_mel", "rate": 8000, "window": 256, "bands": 8, "floor": 1.0}


def tone(path, hertz, rate=8000, subtype="PCM_16", channels=1):
    path.parent.mkdir(parents=True, exist_ok=True)
    wave = 0.5 * np.sin(2 * np.pi * hertz * np.arange(rate // 20) / rate)
    soundfile.write(path, np.tile(wave[:, None], channels), rate, subtype, format="WAV")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("tones")
    gradlet.compile(new_model(scratch, "8"), scratch / "c", method="one_pass", classes=2, front_end=BANDS)
    return open_folder(scratch / "c")


def test_every_depth_rate_and_channel_count_gives_the_same_input(folder, tmp_path):
    kinds = [(8000, "PCM_16", 1), (8000, "PCM_U8", 1), (44100, "PCM_24", 2), (16000, "PCM_32", 1), (16000, "FLOAT", 2)]
    for number, kind in enumerate(kinds):
        tone(tmp_path / f"low/{number}.WAV", 500, *kind)
    tone(tmp_path / "high/day 1/a.wav", 3000)
    (tmp_path / "low/._0.wav").write_text("left by macOS")
    (tmp_path / "notes.txt").write_text("")
    reading = read_samples(folder, tmp_path, may_add=True)
    assert reading.data.class_names == ("high", "low") and reading.data.targets[0].ravel().tolist() == [
        0,
        1,
        1,
        1,
        1,
        1,
    ]
    np.testing.assert_allclose(reading.data.inputs[0][2:] - reading.data.inputs[0][1], 0, atol=0.1)
    assert reading.notes == (
        "1 file was left out, as .txt files are not read",
        "2 files were mixed down to one channel",
        "2 files were resampled from 16,000 Hz to 8,000 Hz",
        "1 file was resampled from 44,100 Hz to 8,000 Hz",
    )


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:30], lambda data: data[:300], lambda data: data[9:]]
)
def test_a_damaged_file_is_named(folder, tmp_path, capsys, damage):
    tone(path := tmp_path / "low/bad.wav", 500)
    path.write_bytes(damage(path.read_bytes()))
    status, _, error = run(capsys, "train", folder.path, "--data", tmp_path)
    assert status == 2 and re.search(r"low.bad\.wav is .*; record it again", error)


def test_a_recording_is_padded_or_trimmed_or_cut_up():
    assert [clip.ravel().tolist() for clip in clips_of(np.ones((2, 1)), 4)] == [[0, 1, 1, 0]]
    assert [clip.ravel().tolist() for clip in clips_of(np.array([[0, 0, 0, 1, 2, 3, 4]]).T, 4)] == [[1, 2, 3, 4]]
    assert [clip[0, 0] for clip in clips_of(np.arange(11)[:, None], 4)] == [0, 4]


def test_the_int8_keyword_spotter_learns_spoken_digits_from_their_files(tmp_path, capsys):
    shutil.unpack_archive(needs.corpus("../tasks/spoken_digits.zip"), tmp_path)
    recipe = {"method": "one_pass", "classes": 10, "tap": 4, "pool": 1, "front_end": {"preset": "mlperf_kws"}}
    gradlet.compile(needs.corpus("public/mlperf_kws_int8.tflite"), tmp_path / "c", recipe)
    (learn,), (test,) = (tmp_path.rglob(name) for name in ("learn", "test"))
    printed = run(capsys, "train", tmp_path / "c", "--data", learn, "--validate", test)[1]
    assert float(re.search(r"after .* accuracy ([\d.]+)%", printed)[1]) >= 90
