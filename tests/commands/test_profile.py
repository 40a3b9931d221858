import json
import os
import shutil

import pytest

import gradlet
from gradlet.artifact.folder import open_folder
from gradlet.targets.boards import EMULATOR
from gradlet.targets.toolchain import ToolFailed
from gradlet.tools import profile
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


def profile_with(tmp_path, capsys, monkeypatch, program, script):
    """Profiles a small model while a shell script stands in for a program, which it knows as $REAL."""
    needs.qemu()
    gradlet.compile(small_cnn(tmp_path / "cnn.tflite"), tmp_path / "out", target="cortex-m4", train="none")
    (tmp_path / program).write_text(f"#!/bin/sh\nREAL={shutil.which(program)}\n{script}\n")
    (tmp_path / program).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    status, printed, error = run(capsys, "profile", tmp_path / "out", "--json")
    assert status == 0
    return json.loads(printed)["calls"]["predict"], error


@pytest.mark.parametrize(
    ("program", "script", "reason"),
    [
        (EMULATOR, 'case "$*" in *-plugin*) echo "-plugin: not supported"; exit 1; esac; exec $REAL "$@"', "not supp"),
        ("gcc", "echo 'error: no stdio.h'; exit 1", "no stdio.h"),
    ],
)
def test_it_says_why_there_are_no_cycles(tmp_path, capsys, monkeypatch, program, script, reason):
    monkeypatch.delenv("CC", raising=False)
    cost, error = profile_with(tmp_path, capsys, monkeypatch, program, script)
    assert cost["m4_cycles"] is None and cost["instructions"] > 1000
    assert "no cycles" in error and reason in error


@pytest.mark.parametrize(("least", "current", "chosen"), [(0, 1, 1), (2, 2, 2), (2, 3, 3), (2, 5, 3)])
def test_the_plugin_is_built_for_the_api_of_qemu_7_to_10(tmp_path, monkeypatch, least, current, chosen):
    built = []

    def run_tool(command, *_, **__):
        built.extend(int(word[-1]) for word in map(str, command) if word.startswith("-DAPI_VERSION="))
        if command[0] == EMULATOR and not least <= built[-1] <= current:
            raise ToolFailed("wrong version")

    needs.qemu()
    monkeypatch.setattr(profile, "run_tool", run_tool)
    profile.build_plugin(tmp_path)
    assert built[-1] == chosen
