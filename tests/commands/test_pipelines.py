"""LLVM's timings of small blocks, and the choice among the installed releases."""

import shutil

import pytest

from gradlet.errors import GradletError
from gradlet.targets.pipelines import CORES, find_pipeline
from support import needs

M7, M55 = CORES["cortex-m7"], CORES["cortex-m55"]
CODE = {
    "vldrw": "90ed005f",  # vldrw.u32 q2, [r0]
    "vfma": "02ef540c",  # vfma.f32 q0, q1, q2
    "gather": "90fc024e",  # vldrb.u8 q2, [r0, q1]
    "le": "0ff007c0",
    "bne": "fcd1",
    "add0": "00f10100",  # add.w r0, r0, #1
    "add1": "01f10101",  # add.w r1, r1, #1
    "it": "08bf",
    "half": "00f1",
    "lctp": "0ff001e0",
}


def timings(core, *blocks):
    needs.tool("llvm-mca-19")
    codes = [bytes.fromhex("".join(CODE[name] for name in block.split())) for block in blocks]
    found = find_pipeline(core).timings(codes)
    return [found[code] for code in codes]


def cycles(core, *blocks):
    return [timing.cycles for timing in timings(core, *blocks)]


def test_helium_overlaps_only_instructions_for_different_pipes():
    found = cycles(M55, "vfma vfma", "vldrw vldrw", "vldrw vfma", "gather")
    assert found == pytest.approx([4, 4, 2, 8], abs=0.3)


def test_the_m7_issues_two_instructions_at_once_unless_one_needs_the_other():
    assert cycles(M7, "add0 add1", "add0 add0") == pytest.approx([1, 2], abs=0.3)


def test_the_end_of_a_hardware_loop_is_free_and_a_branch_is_not():
    loop, branch = timings(M55, "vfma le", "bne")
    assert (loop.jump_cycles, branch.jump_cycles) == (0, 2)
    assert [loop.cycles, branch.cycles] == pytest.approx([2, 1], abs=0.3)


def test_blocks_may_end_anywhere_and_hold_what_llvm_cannot_time():
    assert cycles(M55, "add0 add0 it", "add1 half", "lctp", "vldrw vldrw") == pytest.approx([2, 1, 1, 4], abs=0.3)


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts a release on an otherwise empty PATH. Its llvm-mca is the real one, or else a shell script."""
    needs.tool("llvm-mca-19")
    analyser, disassembler = shutil.which("llvm-mca-19"), shutil.which("llvm-mc-19")
    monkeypatch.setenv("PATH", str(tmp_path))

    def release(suffix, script=f'exec {analyser} "$@"'):
        (tmp_path / f"llvm-mc{suffix}").symlink_to(disassembler)
        (tmp_path / f"llvm-mca{suffix}").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / f"llvm-mca{suffix}").chmod(0o755)

    return release


@pytest.mark.parametrize(
    ("suffixes", "chosen"), [([""], ""), (["", "-9", "-21"], "-21"), (["-21", "-19", "-18", ".old"], "-19")]
)
def test_the_tested_release_comes_first_and_then_the_newest(install, suffixes, chosen):
    for suffix in suffixes:
        install(suffix)
    assert find_pipeline(M55).analyser.name == f"llvm-mca{chosen}"


@pytest.mark.parametrize(
    "script",
    [
        "echo 'error: found an unsupported instruction' >&2; exit 1",
        "echo 'Total Cycles: 9'; echo 'cortex-m55 is not a recognized processor' >&2",
    ],
)
def test_a_release_that_cannot_time_helium_is_passed_over(install, script):
    install("-14", script)
    with pytest.raises(GradletError, match=r"llvm-mca-14 has no full model of the cortex-m55; .* install llvm-19"):
        find_pipeline(M55)
    install("")
    assert find_pipeline(M55).analyser.name == "llvm-mca"


def test_a_missing_disassembler_is_named(install, tmp_path):
    install("-20")
    (tmp_path / "llvm-mc-20").unlink()
    with pytest.raises(GradletError, match=r"cannot run .*llvm-mc-20"):
        find_pipeline(M7)
