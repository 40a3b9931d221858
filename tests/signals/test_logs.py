"""Long CSV logs, which the front end cuts into windows."""

import re
import subprocess
import sys

import numpy as np
import pytest

import gradlet
from gradlet.artifact.folder import open_folder
from gradlet.data.logs import LogChoice
from gradlet.tools.samples import read_samples
from support.compiled import run
from support.lessons import new_model

WINDOW = {"kind": "window", "window": 3, "hop": 2, "channels": 2}


def compiled(folder, width=6, front_end=WINDOW, **recipe):
    gradlet.compile(new_model(folder, str(width)), folder / "c", recipe, method="one_pass", front_end=front_end)
    return open_folder(folder / "c")


def log(path, rows, header="time,a,b,label"):
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
    return path


def ramp(count):
    return [(n, 10 + n, 100 + n, "rest" if n < 6 else "walk") for n in range(count)]


def test_a_window_takes_its_label_unless_that_changes(tmp_path):
    reading = read_samples(compiled(tmp_path, classes=2), log(tmp_path / "l.csv", ramp(11)), may_add=True)
    data = reading.data
    assert data.inputs[0][1].ravel().tolist() == [12, 102, 13, 103, 14, 104]
    assert (data.inputs[0][:, 0, 0].tolist(), data.targets[0].ravel().tolist()) == ([10, 12, 16, 18], [0, 0, 1, 1])
    assert reading.notes[:2] == ("left out 1 windows in which the label changes", "ignored column 1 ('time')")
    other = log(tmp_path / "v.csv", [row[::-1] for row in ramp(11)], "label,B,A,time")
    again = read_samples(open_folder(tmp_path / "c"), other, data.class_names, like=data.columns).data
    assert np.array_equal(again.inputs[0], data.inputs[0])


def test_a_forecast_takes_the_rows_from_its_horizon_on(tmp_path):
    choice = LogChoice(["b", "2"], ["a"], 3)
    data = read_samples(compiled(tmp_path, values=2), log(tmp_path / "l.csv", ramp(11)), choice=choice).data
    assert data.inputs[0][0].ravel().tolist() == [100, 10, 101, 11, 102, 12]
    assert data.targets[0].reshape(-1, 2).tolist() == [[15, 16], [17, 18], [19, 20]]


def test_in_order_each_sample_is_tested_before_it_is_learned(tmp_path, capsys):
    """Two tones follow exactly from their last four values, but the first samples meet a head that knows nothing."""
    time = np.arange(400)
    path = log(tmp_path / "l.csv", zip(time, np.sin(time * 0.7) + np.sin(time * 1.9), strict=True), "t,level")
    compiled(tmp_path, 4, {"kind": "window", "window": 4, "hop": 1}, values=1, batch_size=1)
    status, printed, _ = run(capsys, "train", tmp_path / "c", "--data", path, "--horizon", 2, "--in-order")
    after, in_order = (float(re.search(rf"{line}.*MAE (\S+)", printed)[1]) for line in ("after", "in order"))
    assert status == 0 and after < 1e-4 and 1e-3 < in_order < 0.03


@pytest.mark.parametrize(
    ("rows", "header", "flags", "message"),
    [
        (ramp(9), "time,a,b,label", ["--columns", "a,c"], "no column is named 'c'; give --columns some of 'time', 'a'"),
        (ramp(9), "x,a,b,label", [], "but the front end takes 2 channels; name them with --columns"),
        (ramp(9), "time,a,b,notes", [], "no column is named 'label' or 'target'; name one with --target"),
        ([*ramp(8), (8, 1, 1, "Walk")], "time,a,b,label", [], "row 10, column 4 ('label'): 'Walk' and 'walk' differ"),
        (ramp(2), "time,a,b,label", [], "the signal has 2 samples, but one input takes 3"),
        ([*ramp(8), (8, "nan", 1, "walk")], "time,a,b,label", [], "row 10, column 2"),
        (ramp(9), "time,a,b,label", ["--horizon", 20], "give a longer log"),
    ],
)
def test_a_bad_log_is_named(tmp_path, capsys, rows, header, flags, message):
    folder, path = compiled(tmp_path, classes=2), log(tmp_path / "l.csv", rows, header)
    status, _, error = run(capsys, "train", folder.path, "--data", path, *flags)
    assert status == 2 and f"{path}: " in error and message in error


def test_a_log_ten_times_as_long_takes_no_more_than_ten_times_the_memory(tmp_path):
    folder, peaks = compiled(tmp_path, classes=2), []
    for count in (2000, 20_000):
        path = log(tmp_path / "l.csv", ((n, n % 7, n % 5, "ab"[n // 500 % 2]) for n in range(count)))
        code = f"main(['train', {str(folder.path)!r}, '--data', {str(path)!r}]) or print(get_traced_memory()[1])"
        imports = (
            "from tracemalloc import *; from gradlet.cli.train import run; from gradlet.cli.main import main; start(); "
        )
        peaks.append(int(subprocess.check_output([sys.executable, "-c", imports + code]).split()[-1]))
    assert peaks[0] < peaks[1] <= 10 * peaks[0], peaks
