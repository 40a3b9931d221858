"""Firmware that holds a folder's harness, and QEMU's GDB stub on loopback as its board."""

import socket
import subprocess
from contextlib import contextmanager

from gradlet.targets.boards import BOARDS, EMULATOR, cross_compile
from support import needs

WARNINGS = ("-Wall", "-Wextra", "-Wshadow", "-Werror")


def firmware(folder, scratch, size=65536, flags=(), main=None):
    """Without a C file `main`, it only calls the harness with that much memory."""
    needs.qemu()
    scratch.mkdir(exist_ok=True)
    (scratch / "main.c").write_text(
        f'#include "board/{folder.name}_harness.h"\nstatic char memory[{size}];\n'
        f"int main(void) {{ {folder.name}_harness(memory, sizeof memory); }}\n"
    )
    sources = main or scratch / "main.c", folder.path / "board" / f"{folder.name}_harness.c"
    arguments = [*folder.manifest["cflags"], *WARNINGS, *flags, "-I", folder.path, *sources]
    return cross_compile(BOARDS[folder.manifest["target"]], arguments, scratch)


@contextmanager
def stub(folder, image, options=()):
    """Gives QEMU's process, and the flags that reach it. The port is ours from start to end, so no stranger answers."""
    needs.tool("gdb-multiarch")
    with socket.create_server(("127.0.0.1", 0)) as server:
        link = f"socket,id=link,fd={server.fileno()},server=on,wait=off,nodelay=on"
        command = [EMULATOR, "-M", BOARDS[folder.manifest["target"]].machine, "-display", "none", "-nic", "none"]
        # The start-up code opens the PC's console, which must not go through GDB.
        command += ["-serial", "none", "-semihosting-config", "enable=on,target=native", "-kernel", image, *options]
        command += ["-S", "-chardev", link, "-gdb", "chardev:link"]
        with subprocess.Popen(command, pass_fds=[server.fileno()], stderr=subprocess.DEVNULL) as qemu:
            try:
                yield qemu, ["--on", "gdb", "--remote", f"127.0.0.1:{server.getsockname()[1]}", "--elf", image]
            finally:
                qemu.kill()
