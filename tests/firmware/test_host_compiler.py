"""How the CC environment variable is read, and which flags its compiler gets."""

import os

import pytest

from gradlet.errors import GradletError
from gradlet.targets.toolchain import host_compiler, vector_flags

GCC, CLANG, SHARE = r"C:\msys64\ucrt64\bin\gcc.exe", r"C:\Program Files\LLVM\bin\clang.exe", r"\\server\tools\cc.exe"


@pytest.fixture(autouse=True)
def programs(tmp_path, monkeypatch):
    """Windows' paths are legal names of files here."""
    for name in (GCC, CLANG, SHARE, "gcc", "ccache", "my cc", "bob's cc"):
        (tmp_path / name).touch(mode=0o755)
    monkeypatch.setitem(os.environ, "PATH", str(tmp_path))


@pytest.mark.parametrize(
    ("text", "command"),
    [
        (" ", ["gcc"]),
        ("ccache gcc -m32", ["ccache", "gcc", "-m32"]),
        (r"my\ cc '-DNAME=a b' -D#", ["my cc", "-DNAME=a b", "-D#"]),
        ("bob's cc", ["bob's cc"]),
        (rf"{GCC} -IC:\include", [GCC, r"-IC:\include"]),
        (CLANG, [CLANG]),
        (f"{CLANG} -m64", [CLANG, "-m64"]),
        (f'ccache "{CLANG}" -m64', ["ccache", CLANG, "-m64"]),
        (f'"{SHARE}" -m64', [SHARE, "-m64"]),
    ],
)
def test_paths_survive(monkeypatch, text, command):
    monkeypatch.setenv("CC", text)
    assert host_compiler() == command


@pytest.mark.parametrize(
    ("text", "message"),
    [(r"D:\My Tools\gcc.exe -O1", r"D:\My Tools\gcc.exe is not on PATH"), ('"gcc -O1', "no closing quotation")],
)
def test_a_bad_one_is_quoted_as_it_was_written(monkeypatch, text, message):
    monkeypatch.setenv("CC", text)
    with pytest.raises(GradletError) as error:
        host_compiler()
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("script", "own_flags", "flags"),
    [
        ("echo '#define __AVX2__ 1'", [], ["-mavx2"]),
        ("echo '#define __AVX2__ 1'", ["-march=x86-64"], []),
        ("echo '#define __AVX__ 1'", [], []),
        ("echo '#define __aarch64__ 1'", [], []),
        ("echo 'error: unknown option'; exit 1", [], []),
    ],
)
def test_avx2_is_asked_for_only_where_it_runs(tmp_path, script, own_flags, flags):
    (tmp_path / "gcc").write_text(f"#!/bin/sh\n{script}\n")
    assert vector_flags(["gcc", *own_flags]) == flags
