"""The files, tools and packages that a test needs. One that is missing skips the test by name, or fails it in CI."""

import importlib
import os
import shutil
import tomllib
from pathlib import Path, PurePosixPath

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
OWN_CORPUS = ROOT / "tests" / "corpus"
THIRD_PARTY_CORPUS = Path(os.environ.get("GRADLET_CORPUS", ROOT.parent / "shared" / "corpus"))
OWN_FILES = {path.relative_to(OWN_CORPUS).as_posix() for path in OWN_CORPUS.glob("*/**/*") if path.is_file()}
THIRD_PARTY_FILES = tomllib.loads((OWN_CORPUS / "third_party.toml").read_text("utf-8"))
CORPUS_FILES = sorted(OWN_FILES | set(THIRD_PARTY_FILES))


def missing(what):
    if os.environ.get("GRADLET_NO_SKIPS"):
        pytest.fail(f"{what} is missing")
    pytest.skip(f"{what} is missing")


def corpus(name):
    """The path of a corpus file, ours or a third party's."""
    if name in OWN_FILES:
        return OWN_CORPUS / name
    if name not in THIRD_PARTY_FILES:
        pytest.fail(f"{name} is neither in tests/corpus nor listed in its third_party.toml")
    # CI may do without the third-party folder, but not with only a part of it.
    if not THIRD_PARTY_CORPUS.is_dir():
        pytest.skip(f"third-party file {name} is missing")
    if not (THIRD_PARTY_CORPUS / name).exists():
        missing(f"third-party file {name}")
    return THIRD_PARTY_CORPUS / name


def recording(model):
    """The inputs and outputs recorded for a corpus model. Empty for a model that never had any."""
    name = str(PurePosixPath(model).with_suffix(".io.npz"))
    if name not in CORPUS_FILES:
        return {}
    with np.load(corpus(name)) as arrays:
        return dict(arrays)


def corpus_models(*patterns):
    """Names to parametrize over, the same with and without the third-party files. `**/` may start a pattern.

    Each file of `frontier/` needs settings of its own, so only a pattern that names that folder gives them.
    """
    names = []
    for pattern in patterns:
        # `match` compares from the right, unless the pattern is absolute.
        anchored = pattern.removeprefix("**/") if pattern.startswith("**/") else f"/{pattern}"
        found = [name for name in CORPUS_FILES if PurePosixPath("/", name).match(anchored)]
        found = [name for name in found if name.startswith("frontier/") == pattern.startswith("frontier/")]
        if not found:
            raise ValueError(f"no corpus file matches {pattern}")
        names += found
    return names


def tool(*names):
    for name in names:
        if not shutil.which(name):
            missing(name)


def qemu():
    tool("arm-none-eabi-gcc", "qemu-system-arm")


def package(name):
    try:
        return importlib.import_module(name)
    except ImportError:
        missing(f"package {name}")
