"""Makes every public call of a folder named `net` on QEMU, in a build of the test's choice."""

import re
from dataclasses import dataclass
from pathlib import Path

from gradlet.targets.boards import BOARDS, cross_compile, emulate
from support import needs
from support.firmware import cross_compiler, declarations, run

_PROTOTYPE = re.compile(r"^(\w+) net_(\w+)\(([^;]*)\);", re.MULTILINE)
_BY_NAME = {"state": "&net_a", "before": "&net_b", "arena": "&net_scratch", "count": "1", "factor": "1.0f"}
# Each of these undoes, or is undone by, a call that the header has later.
_LAST = ("save_weights", "add_class", "replay_forget", "remove_class", "self_test")


@dataclass
class Outcome:
    results: list
    """After each call: its name, and a hash of the weights, outputs and losses."""
    stack: dict
    allowed: int
    """NET_STACK_BYTES under the same flags."""
    code: Path


def _argument(function, parameter, buffers):
    kind, name = re.fullmatch(r"(?:const )?(\w+) \*?(\w+)", " ".join(parameter.split())).groups()
    if name in _BY_NAME and kind != "net_predict_arena":
        return _BY_NAME[name]
    if name == "flash":
        return "&replay_flash" if function.startswith("replay") else "&flash"
    if "*" not in parameter:
        return "NET_FIRST_SPARE_CLASS" if function.endswith("_class") else "0"
    return buffers.get(name, f"&a_{kind}")


def _calls(folder):
    """calls.h, for every_call.c."""
    prototypes = _PROTOTYPE.findall((folder.path / "net.h").read_text())
    sample = next(parameters for _, name, parameters in prototypes if name == "evaluate")
    given = [f"net_given{number}" for number in range(len(folder.inputs) + len(folder.targets))]
    written = [*(f"results.y{number}" for number in range(len(folder.outputs))), "results.losses"]
    buffers = dict(zip(re.findall(r"\*(\w+)", sample)[2:], given + written, strict=True))
    lines, order = [], []
    for returns, name, parameters in sorted(prototypes, key=lambda each: each[1] in _LAST):
        call = f"net_{name}({', '.join(_argument(name, each, buffers) for each in parameters.split(','))})"
        if name.endswith("_resume"):
            body = f"int status; while ((status = {call}) == GRADLET_AGAIN) continue; return status;"
        else:
            body = f"return {call};" if returns == "gradlet_status" else f"{call}; return 0;"
        lines.append(f"static int call_{name}(void) {{ {body} }}")
        order += [name] * (2 if name in ("train", "save") else 1)
    text = "\n".join(lines)
    others = "".join(f"static {kind} a_{kind};\n" for kind in sorted(set(re.findall(r"&a_(\w+)", text))))
    table = ", ".join(f'{{"{name}", call_{name}}}' for name in order)
    return (
        f"{declarations(folder)}static net_results results;\n{others}{text}\n"
        f"static const volatile struct {{ const char *name; int (*make)(void); }} calls[] = {{{table}}};\n"
    )


def make_every_call(folder, scratch, compiler, flags):
    """Only the model is built with `flags`. A call that does not succeed fails the test."""
    needs.qemu()
    target, code = folder.manifest["target"], scratch / "net.o"
    command = [*cross_compiler(compiler, target), "-ffp-contract=off", *flags]
    run(*command, "-c", *folder.sources, "-o", code)
    allowed = re.search(r"NET_STACK_BYTES (\d+)", run(*command, "-E", "-dM", folder.path / "net.h"))[1]
    (scratch / "calls.h").write_text(_calls(folder))
    main = ["-O1", "-ffixed-r9", "-ffixed-r10", "-I", folder.path, "-I", scratch, Path(__file__).with_suffix(".c")]
    main += [flag for flag in flags if flag == "-mno-unaligned-access"]
    printed = emulate(BOARDS[target], cross_compile(BOARDS[target], [*main, code], scratch), timeout=300)
    rows = [line.split() for line in printed.splitlines()]
    failed = [(name, status) for name, status, *_ in rows if status != "0" and not name.endswith("_begin")]
    assert not failed, failed
    stack = {name: max(int(row[2]) for row in rows if row[0] == name) for name, *_ in rows}
    return Outcome([(row[0], row[3]) for row in rows], stack, int(allowed), code)
