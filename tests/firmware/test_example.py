import os
import re
import sys
from pathlib import Path

import pytest

from support import needs
from support.firmware import run


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    return tmp_path_factory.mktemp("digits")


@pytest.mark.parametrize("cpu", ["cortex-m4", "cortex-m55"])
def test_the_example_learns_through_a_reset(digits, tmp_path, monkeypatch, cpu):
    needs.qemu()
    needs.tool("make")
    needs.package("sklearn")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    run("cmake", "-S", needs.ROOT / "examples/firmware", "-B", tmp_path, f"-DCPU={cpu}", f"-DDIGITS={digits}")
    printed = run("cmake", "--build", tmp_path, "--target", "run")
    before, after = printed.split("power fails in the middle of a save\n")
    first, second = re.findall(r"epoch \d: (\d+)%", before)
    assert after.startswith("boot: self-test passed") and f"resumed at step 50: {first}%" in after
    assert re.findall(r"epoch 2: (\d+)%", after) == [second]
    assert re.findall(r"saved step (\d+)", printed) == ["50", "100", "150", "200"]
    factory, learned = map(int, re.search(r"gain: from (\d+)% to (\d+)%", after).groups())
    read, frames, right = map(int, re.search(r"timer read (\d+) of (\d+) frames, (\d+) of them", after).groups())
    assert read == frames > 50 and right > 0.8 * frames
    assert factory < 70 and learned >= 90
