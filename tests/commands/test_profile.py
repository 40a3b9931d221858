import json

import pytest

import gradlet
from gradlet.artifact.folder import open_folder
from gradlet.tools.profile import measure
from gradlet.tools.script import Script
from support import needs
from support.compiled import images, run, small_cnn


def test_the_layers_add_up_to_the_call(tmp_path, capsys):
    needs.qemu()
    manifest = gradlet.compile(small_cnn(tmp_path / "cnn.tflite"), tmp_path / "out", target="cortex-m4", train="3,6")
    found = json.loads(run(capsys, "profile", tmp_path / "out", "--json")[1])
    calls, layers = found["calls"], {row["op"]: row for row in found["layers"]}
    total = sum(row[phase] for row in layers.values() for phase in ("forward", "backward", "update"))
    assert total == pytest.approx(calls["train"]["m4_cycles"] + calls["update"]["m4_cycles"], rel=0.02)
    assert layers[0]["forward"] > 2 * 8 * 8 * 6 * 20 and layers[0]["backward"] == 0 < layers[3]["backward"]
    assert 0 < max(call["stack_bytes"] for call in calls.values()) <= manifest["memory"]["stack_bytes"]
    assert found["code_bytes"] > 1000
    assert "modelled cycles" in run(capsys, "profile", tmp_path / "out")[1]


def test_without_plugins_systick_counts_the_same_instructions(tmp_path):
    needs.qemu()
    gradlet.compile(small_cnn(tmp_path / "cnn.tflite"), tmp_path / "out", target="cortex-m55", train="none")
    script = Script(open_folder(tmp_path / "out"))
    script.add("init")
    script.add("predict", images(1)[0])
    exact, ticked = (measure(script, use_plugin=choice)[1].instructions.total() for choice in (True, False))
    assert ticked == pytest.approx(exact, abs=100)
