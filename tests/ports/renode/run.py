"""Runs the STM32 port on Renode's model of an STM32F4: `make renode`.

    python tests/ports/renode/run.py BUILD_DIR

Without a `renode` on PATH, micromamba installs one in BUILD_DIR.
"""

import shutil
import subprocess
import sys
from pathlib import Path

import gradlet
from gradlet.cli.main import main
from gradlet.targets.boards import BOARDS, COMPILER

HERE = Path(__file__).resolve().parent


def renode_command(build):
    if shutil.which("renode"):
        return ["renode"]
    if not shutil.which("micromamba"):
        sys.exit("this needs renode on PATH, or micromamba to install it")
    prefix = build / "renode"
    if not (prefix / "bin/renode").exists():
        subprocess.run(["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", "renode-cli"], check=True)
    return ["micromamba", "run", "-p", prefix, "renode"]


def build_firmware(build):
    main(["new", "8-16-4", "-o", str(build / "net.onnx")])
    gradlet.compile(build / "net.onnx", build / "net", target="cortex-m4", loss="mse", optimizer="adam", batch_size=1)
    flags = [*BOARDS["cortex-m4"].flags, "-O2", "-Wall", "-Werror", "-ffunction-sections", "-I", build / "net"]
    linking = ["-nostartfiles", "-Wl,--gc-sections", "-T", HERE / "board.ld", "-o", build / "firmware.elf"]
    subprocess.run([COMPILER, *flags, HERE / "main.c", build / "net/net.c", *linking], check=True)


def emulate(build):
    """Returns what the firmware printed. With --console, Renode opens no network port."""
    printed = build / "printed.txt"
    printed.unlink(missing_ok=True)
    files = {"platform": HERE / "board.repl", "firmware": build / "firmware.elf", "printed": printed}
    script = "".join(f'${name}="{path}"; ' for name, path in files.items()) + f'include "{HERE / "board.resc"}"; quit'
    options = ["--console", "--disable-gui", "--plain", "--config", build / "renode.config", "-e", script]
    subprocess.run([*renode_command(build), *options], stdin=subprocess.DEVNULL, check=True, timeout=1200)
    return printed.read_text() if printed.exists() else ""


if __name__ == "__main__":
    folder = Path(sys.argv[1]).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    build_firmware(folder)
    print(verdict := emulate(folder), end="")
    sys.exit(0 if verdict.endswith("\npassed\n") else "the firmware did not pass")
