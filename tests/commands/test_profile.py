import json
import os
import re
import shutil
from pathlib import Path

import pytest

import gradlet
from gradlet.artifact.folder import open_folder
from gradlet.cli.clock import read_clock
from gradlet.targets.boards import BOARDS, COMPILER, EMULATOR
from gradlet.targets.toolchain import ToolFailed, run_tool
from gradlet.tools import profile
from gradlet.tools.profile import measure
from gradlet.tools.script import Script
from support import needs
from support.compiled import images, run, small_cnn
from support.lessons import new_model
from support.tflite_files import Net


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
    assert (found["cycle_model"], found["layer_unit"]) == ("cortex-m4", "m4_cycles")
    assert calls["train"]["cycles"] == calls["train"]["m4_cycles"] and calls["train"]["milliseconds"] is None
    table = run(capsys, "profile", tmp_path / "out", "--clock", "2MHz")[1]
    assert "modelled cycles  ms at 2 MHz" in table and f" {calls['train']['cycles'] / 2000:.3f} " in table


def profiled(tmp_path, capsys, target, *flags):
    needs.qemu()
    gradlet.compile(small_cnn(tmp_path / "cnn.tflite"), tmp_path / "out", target=target, train="none")
    status, printed, error = run(capsys, "profile", tmp_path / "out", *flags)
    assert status == 0
    return printed, error


@pytest.mark.parametrize(("core", "least", "most"), [("cortex-m7", 0.5, 1.3), ("cortex-m55", 1.1, 2)])
def test_llvm_gives_the_cycles_of_other_cores(tmp_path, capsys, core, least, most):
    needs.tool("llvm-mca-19")
    printed, error = profiled(tmp_path, capsys, core, "--json", "--clock", "400MHz")
    found = json.loads(printed)
    call, layers = found["calls"]["predict"], found["layers"]
    assert (found["cycle_model"], found["clock_hz"], error) == (core, 400_000_000, "")
    assert least < call["cycles"] / call["instructions"] < most
    assert call["milliseconds"] == pytest.approx(call["cycles"] / 400_000)
    assert sum(row["cycles"]["forward"] for row in layers) == pytest.approx(call["cycles"], rel=0.03)
    assert sum(row["milliseconds"] for row in layers) == pytest.approx(call["milliseconds"], rel=0.03)
    assert call["m4_cycles"] is None and found["layer_unit"] == "instructions"
    assert sum(row["forward"] for row in layers) == pytest.approx(call["instructions"], rel=0.03)


def test_the_m85_is_told_whose_cycles_it_gets(tmp_path, capsys):
    needs.tool("llvm-mca-19")
    printed, _ = profiled(tmp_path, capsys, "cortex-m85")
    assert "Modelled cycles by layer" in printed and "These are a cortex-m55's cycles" in printed


@pytest.mark.parametrize(
    ("target", "reason"), [("cortex-m55", "llvm-mca is not on PATH"), ("cortex-m3", "no model of the cortex-m3")]
)
def test_without_a_model_there_are_instructions_and_a_reason(tmp_path, capsys, monkeypatch, target, reason):
    (tmp_path / "bin").mkdir()
    programs = {path.name: path for folder in reversed(os.get_exec_path()) for path in Path(folder).glob("*")}
    for name, path in programs.items():
        if not name.startswith("llvm-"):
            (tmp_path / "bin" / name).symlink_to(path.absolute())
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    printed, error = profiled(tmp_path, capsys, target, "--clock", "64MHz")
    assert "no cycles or milliseconds" in error and reason in error
    assert "Instructions by layer" in printed and "MHz" not in printed


@pytest.mark.parametrize(
    ("text", "hertz"),
    [("64MHz", 64e6), ("133.33 mhz", 133.33e6), ("32.768kHz", 32768), ("1GHz", 1e9), ("48_000_000", 48e6)],
)
def test_a_clock_is_read_in_hertz(text, hertz):
    assert read_clock(text) == hertz


@pytest.mark.parametrize("text", ["", "64", "0MHz", "-8MHz", "64MB", "64M", "fast", "nanMHz", "1e999Hz", "64000MHz"])
def test_a_bad_clock_is_refused(tmp_path, capsys, text):
    status, printed, error = run(capsys, "profile", tmp_path, f"--clock={text}")
    assert (status, printed) == (2, "") and f"such as 64MHz or 32.768kHz, not {text!r}" in error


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


def test_compile_and_profile_report_the_same_constants(tmp_path, capsys):
    """The self-test's constants count too, though none of the profiled functions reads them."""
    needs.qemu()
    net, out = Net(int8=True), tmp_path / "out"
    model = net.save(tmp_path / "net.tflite", net.dense(net.input((1, 6)), 3))
    (tmp_path / "recipe.toml").write_text('self_test = true\ntrain = "none"\nname = "net"')
    compiled = run(capsys, "compile", model, "-o", out, "--recipe", tmp_path / "recipe.toml")[1]
    (words,) = re.findall(r"flash  [\d,]+ B of constants, plus", compiled)
    assert words in run(capsys, "profile", out)[1]
    assert f"{words.split()[1]} B" in (out / "report.html").read_text()


def test_code_tables_and_constants_make_up_the_image(tmp_path):
    needs.qemu()
    gradlet.compile(new_model(tmp_path, "4-3"), tmp_path, name="net", train="none")
    folder, image = open_folder(tmp_path), tmp_path / "image.elf"
    flags = [*BOARDS["portable"].flags, *folder.manifest["cflags"], "-ffunction-sections", "-fdata-sections"]
    run_tool([COMPILER, *flags, "-nostartfiles", "-Wl,--gc-sections,-e,net_predict", *folder.sources, "-o", image])
    flashed = int(run_tool(["arm-none-eabi-size", image]).splitlines()[1].split()[0])
    assert sum(profile.flash_bytes(folder, ["predict"])) + sum(profile.constant_sizes(folder).values()) == flashed
