"""`--on gdb`, with QEMU's stub as the board. scenarios.c is the firmware."""

import json
import os
import re
import shutil
import signal
import socket
import struct
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import pytest

from gradlet.targets import gdb
from gradlet.targets.elf import read_elf
from gradlet.tools import harness
from support import needs
from support.compiled import run
from support.faults import plant, plant_at_start
from support.firmware import compiled
from support.stubs import firmware, stub

HERE = Path(__file__).parent
SCENARIOS = re.search(r"enum \{ (.*) \}", (HERE / "scenarios.h").read_text())[1].split(", ")
TICKS_PER_INSTRUCTION = 1.6
"""Of the board's 25 MHz, at the 64 ns that QEMU is told an instruction takes."""


def tiny(net):
    return net.softmax(net.dense(net.dense(net.input((1, 6)), 5, "relu"), 3))


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("board")
    folder = compiled(scratch, tiny, target="cortex-m4", batch_size=2, optimizer="sgd", slice_cycles=2000)
    shutil.copytree(folder.path, scratch / "sound")
    plant_at_start(folder.path, "net_predict", "if (output) misbehave(output + NET_OUTPUT_SIZE);")
    plant(folder.path, "net.c", r"state->rate_scale = factor", r"\g<0> * (SCENARIO == WRONG_SIGN ? -1 : 1)")
    flags = ["-include", HERE / "scenarios.h"]
    return folder, firmware(folder, scratch / "firmware", flags=flags, main=HERE / "scenarios.c")


@pytest.fixture
def board(built, capsys):
    @contextmanager
    def playing(scenario, shift=6, image=built[1]):
        """Gives QEMU's process, and a function that runs a command on it."""
        loader = f"loader,addr=0x20000000,data={SCENARIOS.index(scenario)},data-len=4"
        with stub(built[0], image, ["-icount", f"shift={shift}", "-device", loader]) as (qemu, flags):
            yield qemu, lambda command, *more: run(capsys, command, built[0].path, *flags, *more)

    return playing


@pytest.fixture
def no_code_size(monkeypatch):
    """It takes a build, and tests/commands checks it."""
    monkeypatch.setattr("gradlet.cli.profile.COMPILER", "a-missing-compiler")


def test_verify_passes_with_buffers_that_must_share_memory(board):
    with board("TIGHT") as (_, command):
        status, printed, error = command("verify")
    assert (status, error) == (0, "") and "skipped" not in printed
    assert re.search(r"reached   (\d+) of \1 functions", printed)
    assert "net agrees with NumPy on the board at 127.0.0.1:" in printed


@pytest.mark.parametrize(
    ("scenario", "words"),
    [
        ("WRONG_SIGN", "FAILED updates: 'fully_connected_"),
        ("TRAP", "FAILED run: in net_predict: processor fault: an undefined instruction, or a trap; reset the board"),
        ("STRAY_WRITE", "FAILED run: in net_predict: it wrote outside a buffer"),
        ("HANG", "FAILED run: in net_predict: it still runs after"),
    ],
)
def test_verify_fails_on_a_planted_fault(board, monkeypatch, scenario, words):
    monkeypatch.setattr(harness, "CALL_SECONDS", 0 if scenario == "HANG" else 20)
    with board(scenario) as (_, command):
        status, printed, error = command("verify")
    assert status == 1 and words in error and "agrees" not in printed


@pytest.mark.parametrize("setting", ["hardware-breakpoint-packet off", "hardware-breakpoint-limit 1"])
def test_software_breakpoints_stand_in_for_hardware_ones(board, monkeypatch, setting):
    monkeypatch.setattr(gdb, "_SETTINGS", (*gdb._SETTINGS, f"remote {setting}"))
    with board("TRAP") as (_, command):
        assert "in net_predict: processor fault" in command("verify")[2]


def total(found):
    return sum(sum(layer["cycles"].values()) for layer in found["layers"])


def test_without_a_dwt_systick_times_the_layers_as_qemu_counts_them(built, board, capsys, no_code_size):
    counted = json.loads(run(capsys, "profile", built[0].path.with_name("sound"), "--json")[1])
    with board("ROOMY") as (_, command):
        found = json.loads(command("profile", "--json", "--clock", "25MHz")[1])
        printed = command("profile")[1]
    assert (found["counter"], found["layer_unit"], found["cycle_model"]) == ("systick", "systick_ticks", None)
    assert "SysTick ticks by layer" in printed and "DWT cycles" not in printed
    assert total(found) == found["calls"]["train"]["cycles"] + found["calls"]["update"]["cycles"]
    assert [layer["op"] for layer in found["layers"]] == [layer["op"] for layer in counted["layers"]]
    for name in ("train", "update"):
        call, instructions = found["calls"][name], counted["calls"][name]["instructions"]
        assert call["cycles"] == pytest.approx(TICKS_PER_INSTRUCTION * instructions, rel=0.1)
        assert call["milliseconds"] == pytest.approx(call["cycles"] / 25_000)
        assert call["instructions"] is call["m4_cycles"] is call["stack_bytes"] is None
    assert found["constant_bytes"] == counted["constant_bytes"]


def test_a_locked_dwt_that_wraps_gives_the_same_times_behind_a_cache(board, monkeypatch, no_code_size):
    with board("ROOMY") as (_, command):
        ticks = total(json.loads(command("profile", "--json")[1]))
    read, write, resume, touched, checked = gdb.Gdb.read, gdb.Gdb.write, gdb.Gdb.resume, [], []

    def lines(address, size):
        return range(address // 32 * 32, address + size, 32)

    def resume_and_check(self):
        """Between two halts, what the PC touched at the one must be invalidated, and then cleaned for the other."""
        write(self, 0x20000004, bytes(4))
        resume(self)
        self.wait(20)
        (count,) = struct.unpack("<I", read(self, 0x20000004, 4))
        cleaned = Counter(struct.unpack(f"<{count}I", read(self, 0x20000008, 4 * count)))
        assert all(cleaned[line] >= 2 for line in touched)
        checked.extend(touched)
        monkeypatch.setattr(gdb.Gdb, "read", lambda self, *place: read_if_cleaned(self, *place, cleaned))
        touched.clear()

    def read_if_cleaned(self, address, size, cleaned):
        assert all(cleaned[line] for line in lines(address, size))
        return read(self, address, size)

    def noting_write(self, address, content):
        touched.extend(lines(address, len(content)))
        write(self, address, content)

    monkeypatch.setattr(gdb.Gdb, "resume", resume_and_check)
    monkeypatch.setattr(gdb.Gdb, "write", noting_write)
    with board("DWT") as (_, command):
        status, printed, error = command("profile", "--json")
    assert (status, error) == (0, "") and len(set(checked)) > 2
    found = json.loads(printed)
    assert (found["counter"], found["layer_unit"]) == ("dwt", "dwt_cycles")
    assert total(found) == pytest.approx(1000 * ticks, rel=0.02)
    assert all(0 < call["cycles"] < 1000 * 2 * ticks for call in found["calls"].values())


@pytest.mark.parametrize(
    ("scenario", "command", "words"),
    [
        ("NEVER_THERE", "verify", r"does not reach net_harness: it is still running at 0x\w+ \(main\)"),
        ("CRAMPED", "verify", r"net_harness has 8\d\d B of memory, and needs [\d,]+ B or more"),
        ("WATCHDOG", "verify", "the board was reset during the run"),
        ("NO_COUNTERS", "profile", "neither the DWT's cycle counter nor SysTick runs"),
        ("LONG_OP", "profile", "predict takes more than the 16,777,216 ticks that SysTick can count"),
    ],
)
def test_a_board_that_cannot_do_it_is_explained(board, monkeypatch, scenario, command, words):
    monkeypatch.setattr(harness, "BOOT_SECONDS", 0.2 if scenario == "NEVER_THERE" else 20)
    with board(scenario, shift=10) as (_, play):
        status, printed, error = play(command)
    assert (status, printed) == (2, "") and re.search(words, error), error


def refusal(capsys, folder, remote, image):
    needs.tool("gdb-multiarch")
    status, printed, error = run(capsys, "verify", folder, "--on", "gdb", f"--remote={remote}", "--elf", image)
    assert (status, printed) == (2, "")
    return error


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held, f"127.0.0.1:{held.getsockname()[1]}"


@pytest.mark.parametrize(("listens", "reason"), [(False, "Connection refused"), (True, "it is silent")])
def test_a_dead_link(built, capsys, monkeypatch, closed_port, listens, reason):
    held, remote = closed_port
    if listens:
        held.listen()
        monkeypatch.setattr(gdb, "REPLY_SECONDS", 1)
    assert f"no GDB server answers at {remote}: {reason}" in refusal(capsys, built[0].path, remote, built[1])


@pytest.mark.parametrize(
    ("moment", "sent"), [("write", signal.SIGKILL), ("wait", signal.SIGKILL), ("write", signal.SIGSTOP)]
)
def test_a_link_that_drops(board, monkeypatch, moment, sent):
    real, calls = getattr(gdb.Gdb, moment), Counter()

    def cutting(*arguments):
        calls[moment] += 1
        if calls[moment] == 5:
            monkeypatch.setattr(gdb, "REPLY_SECONDS", 1 if sent == signal.SIGSTOP else 20)
            os.kill(qemu.pid, sent)
        return real(*arguments)

    monkeypatch.setattr(gdb.Gdb, moment, cutting)
    with board("HANG" if moment == "wait" else "ROOMY") as (qemu, command):
        status, printed, error = command("verify")
    assert (status, printed) == (2, "") and re.search(r"the link to 127\.0\.0\.1:\d+ dropped", error), error


def test_an_elf_that_is_not_what_is_flashed(built, board, tmp_path):
    image, text = built[1].read_bytes(), read_elf(built[1]).content_of("misbehave")
    (tmp_path / "other.elf").write_bytes(image.replace(text, bytes(len(text))))
    with board("ROOMY") as (_, command):
        status, _, error = command("verify", "--elf", tmp_path / "other.elf")
    assert status == 2 and "other.elf is not what the board holds: its section .text differs there" in error


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda image: image.replace(b"net_harness_d", b"net_barness_d"), "has no harness, or never calls it"),
        (lambda image: image.replace(b"net_harness_d", b"kws_harness_d"), "has the harness of another model, kws"),
        (lambda image: image[: len(image) // 2], "is damaged or cut short"),
        (lambda image: image[:18] + b"\xf3" + image[19:], "is not a linked image for a little-endian 32-bit Arm core"),
        (lambda image: b":00000001FF\n", "is not an ELF file"),
    ],
)
def test_a_wrong_elf_is_refused_before_connecting(built, capsys, tmp_path, closed_port, change, words):
    (tmp_path / "firmware.elf").write_bytes(change(built[1].read_bytes()))
    assert f"firmware.elf {words}" in refusal(capsys, built[0].path, closed_port[1], tmp_path / "firmware.elf")


def test_firmware_of_another_recipe_and_a_folder_without_a_harness(built, capsys, tmp_path, closed_port):
    other = compiled(tmp_path, tiny, target="cortex-m4", batch_size=2, optimizer="sgd", slice_cycles=2000, seed=1)
    assert "was built from another compile of net" in refusal(capsys, other.path, closed_port[1], built[1])
    shutil.rmtree(other.path / "board")
    assert "has no harness for a board" in refusal(capsys, other.path, closed_port[1], built[1])


def test_each_command_refuses_the_build_that_does_not_suit_it(built, capsys, tmp_path, closed_port):
    description = read_elf(built[1]).content_of("net_harness_description")
    untraced = built[1].read_bytes().replace(description, description[:16] + bytes(4) + description[20:])
    (tmp_path / "untraced.elf").write_bytes(untraced)
    assert "without -DNET_NO_TRACING" in refusal(capsys, built[0].path, closed_port[1], tmp_path / "untraced.elf")
    folder = shutil.copytree(built[0].path, tmp_path / "net")
    plant(folder, "net_kernels.h", "$", "GRADLET_TRACE_ELEMENT")
    error = run(capsys, "profile", folder, "--on", "gdb", "--remote", closed_port[1], "--elf", built[1])[2]
    assert "with -DNET_NO_TRACING" in error


@pytest.mark.parametrize("remote", ["", "3333", ":3333", "localhost", "127.0.0.1:0", "127.0.0.1:70000", "| true"])
def test_an_address_needs_a_host_and_a_port(built, capsys, remote):
    assert "--remote must be HOST:PORT" in refusal(capsys, built[0].path, remote, built[1])


@pytest.mark.parametrize("command", ["verify", "profile"])
def test_the_flags_come_together(built, capsys, closed_port, command):
    remote, elf = ["--remote", closed_port[1]], ["--elf", built[1]]
    for flags in (remote, elf):
        assert "needs both --remote" in run(capsys, command, built[0].path, "--on", "gdb", *flags)[2]
        assert "add --on gdb" in run(capsys, command, built[0].path, *flags)[2]


@pytest.mark.parametrize(("program", "words"), [("no-such-gdb", "cannot find no-such-gdb"), ("true", "cannot debug")])
def test_a_gdb_that_will_not_do(built, capsys, monkeypatch, closed_port, program, words):
    monkeypatch.setenv("GDB", program)
    assert words in refusal(capsys, built[0].path, closed_port[1], built[1])
