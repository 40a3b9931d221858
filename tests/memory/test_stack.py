import re
import subprocess

import gradlet
from gradlet.schedule.scheduler import STACK_ALLOWANCE
from support import needs
from support.plans import SGD, chain

KERNEL_STACK = 320
"""What the kernels' own tests allow each of them."""


def test_the_list_of_calls_of_a_deep_model_stays_within_the_allowance(tmp_path):
    needs.tool("arm-none-eabi-gcc")
    out = tmp_path / "out"
    manifest = gradlet.compile(chain(tmp_path / "deep.tflite", 40), out, target="cortex-m4", **SGD)
    kernels = out / "deep_kernels.h"
    # Declarations are enough here, and compile much faster.
    signatures = re.findall(r"^GRADLET_KERNEL ([^{]*)\{", kernels.read_text(), re.M)
    kernels.write_text("".join(f"{signature};\n" for signature in signatures))
    flags = ["-mthumb", "-mcpu=cortex-m4", "-mfloat-abi=hard", *manifest["cflags"], "-fstack-usage"]
    subprocess.run(["arm-none-eabi-gcc", *flags, "-c", "deep.c"], cwd=out, check=True)
    frames = dict(re.findall(r":deep_(\w+)\t(\d+)", (out / "deep.su").read_text()))
    assert int(frames["train"]) + int(frames["run_train"]) + KERNEL_STACK <= STACK_ALLOWANCE
