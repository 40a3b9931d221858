"""The store against a simulated flash. scenarios.c holds the checks, for speed."""

import os
import re
import subprocess
from pathlib import Path

import pytest

import gradlet
from support.tflite_files import Net

SOURCE = Path(__file__).with_name("scenarios.c")
SCENARIOS = re.findall(r"^    RUN\((\w+)\);", SOURCE.read_text(), re.MULTILINE)
SLOW = (
    "power_cuts",
    "outages_in_a_save",
    "bit_flips",
    "worn_cells",
    "odd_geometries",
    "shared_units",
    "reverts",
    "random_lives",
    "saves_for_each_erase",
)


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    root = tmp_path_factory.mktemp("flash")
    for name, width, optimizer in (("net", 9, "adam"), ("lean", 9, "sgd"), ("other", 18, "adam")):
        net = Net()
        model = net.save(root / "model.tflite", net.softmax(net.dense(net.dense(net.input((1, 8)), width), 3)))
        gradlet.compile(
            model, root / name, name=name, optimizer=optimizer, slice_cycles=None if name == "lean" else 5000
        )
    files = [SOURCE, *root.glob("*/*.c"), *(f"-I{root / name}" for name in ("net", "lean", "other"))]
    flags = {"fast": ["-O2"], "checked": ["-O0", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]}
    for name, extra in flags.items():
        subprocess.run(["gcc", "-std=c99", *extra, *files, "-o", root / name], check=True)
    return root


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_scenario(programs, scenario):
    program = programs / ("fast" if scenario in SLOW else "checked")
    environment = os.environ | {"ASAN_OPTIONS": "detect_leaks=0"}
    run = subprocess.run([program, scenario], capture_output=True, text=True, env=environment)
    assert run.returncode == 0, run.stdout + run.stderr
    assert int(run.stdout) > 0
    print(f"{scenario}: {int(run.stdout):,} cases")
