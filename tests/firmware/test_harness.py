"""The emulated boards fault where the cores would, and say why."""

from dataclasses import replace

import pytest

from gradlet.targets.boards import BOARDS, cross_compile, emulate
from gradlet.targets.toolchain import ToolFailed
from support import needs

UNALIGNED = "static int words[2]; char *volatile bytes = (char *)words; return *(volatile int *)(bytes + 1);"


def run_main(board, body, scratch, flags=()):
    needs.qemu()
    (scratch / "main.c").write_text(f"#include <stdio.h>\n#include <string.h>\nint main(void) {{ {body} }}\n")
    return emulate(board, cross_compile(board, [*flags, scratch / "main.c"], scratch), timeout=60)


@pytest.mark.parametrize(
    ("core", "flags", "body", "cause"),
    [
        ("cortex-m0plus", [], UNALIGNED, "an unaligned access"),
        ("cortex-m4", ["-mno-unaligned-access"], UNALIGNED, "an unaligned access"),
        ("cortex-m55", ["-mno-unaligned-access"], UNALIGNED, "an unaligned access"),
        ("cortex-m4", [], "__builtin_trap();", "an undefined instruction"),
        ("cortex-m4", [], "return *(volatile int *)0x70000000;", "an access to an address that has no memory"),
    ],
)
def test_a_fault_is_named(tmp_path, core, flags, body, cause):
    with pytest.raises(ToolFailed, match=f"processor fault: {cause}"):
        run_main(BOARDS[core], body, tmp_path, flags)


def test_an_unaligned_access_passes_where_the_core_allows_it(tmp_path):
    assert run_main(BOARDS["cortex-m4"], UNALIGNED, tmp_path) == ""


@pytest.mark.parametrize("core", ["cortex-m0plus", "cortex-m4", "cortex-m55"])
def test_the_c_library_does_not_spring_the_trap(tmp_path, core):
    body = 'static char to[32]; volatile int n = 13; memcpy(to + 1, "abcdefghijklmnop" + 2, n); printf("%s.", to + 1);'
    assert run_main(BOARDS[core], body, tmp_path, ["-mno-unaligned-access"]) == "cdefghijklmno."


def test_helium_is_on_without_an_fpu(tmp_path):
    board = replace(BOARDS["cortex-m55"], core="cortex-m55+nofp", fpu_flags=("-mfloat-abi=hard",))
    body = 'int lane; __asm volatile("vmov.i32 q0, #7\\n vmov.32 %0, q0[2]" : "=r"(lane)); printf("%d", lane);'
    assert run_main(board, body, tmp_path) == "7"
