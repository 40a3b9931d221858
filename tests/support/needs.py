"""What a test needs from outside the repository. Missing things skip it by name, or fail it in CI."""

import importlib
import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
CORPUS = Path(os.environ.get("GRADLET_CORPUS", ROOT.parent / "shared" / "corpus"))


def missing(what):
    if os.environ.get("GRADLET_NO_SKIPS"):
        pytest.fail(f"{what} is missing")
    pytest.skip(f"{what} is missing")


def corpus(relative):
    path = CORPUS / relative
    if not path.exists():
        missing(f"corpus file {relative}")
    return path


def corpus_models(*patterns):
    """Names to parametrize over. Without a corpus the pattern itself stands in, and `corpus` then skips it."""
    found = (
        sorted(str(path.relative_to(CORPUS)) for path in CORPUS.glob(pattern)) or [pattern] for pattern in patterns
    )
    return [name for names in found for name in names]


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
