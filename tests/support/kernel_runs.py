"""Runs the kernels of many single nodes in one C program, on the PC or on QEMU."""

from dataclasses import dataclass, field

import numpy as np

from gradlet.emit.kernels import render_kernel
from gradlet.ir import Graph
from gradlet.kernels.int8.packed import Layout, Packed
from gradlet.kernels.legalize import legalize
from gradlet.link.functions import Functions
from gradlet.schedule.buffers import assign_buffers
from gradlet.targets.boards import BOARDS, cross_compile, emulate
from gradlet.targets.cores import TARGETS
from gradlet.targets.toolchain import run_tool, runtime_file
from gradlet.tools.profile import PLUGIN_OPTIONS, build_plugin
from support.firmware import cross_compiler

CALL_CYCLES, KERNEL_STACK = 130, 320
"""What any call may cost, beyond what its kernel declares."""
WARNINGS = ["-std=c99", "-Wall", "-Wextra", "-Wconversion", "-Wdouble-promotion", "-Wvla", "-Werror"]
SANITIZED = ["-O0", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
DRIVER = """
#include <stdio.h>
#include <stdlib.h>
#ifdef MEASURE
#include "probe.h"
#else
#define gradlet_probe_begin()
#define gradlet_probe_end()
#define gradlet_probe_layer(op, phase)
#endif
extern int (*const kernels[])(void **, int, int);
static FILE *in;
static int word(void) { int value = -1; return fread(&value, 4, 1, in) ? value : -1; }

int main(void) {
    FILE *out = fopen("answer", "wb");
    in = fopen("request", "rb");
    for (int kernel; (kernel = word()) >= 0;) {
        const int units = word(), chunk = word(), count = word();
        void *buffers[24];
        int sizes[24], shared[24];
        char refused = 0;
        for (int i = 0; i < count; i++) {
            sizes[i] = word(), shared[i] = word();
            buffers[i] = shared[i] < 0 ? malloc(sizes[i]) : buffers[shared[i]];
            if (shared[i] < 0 && !fread(buffers[i], sizes[i], 1, in)) return 1;
        }
        gradlet_probe_begin();
        for (int first = 0; first < units; first += chunk) {
            refused |= kernels[kernel](buffers, first, first + chunk < units ? first + chunk : units);
            if (chunk == 1) gradlet_probe_layer(0, "");
        }
        gradlet_probe_end();
        fputc(refused, out);
        for (int i = 0; i < count; i++) fwrite(buffers[i], sizes[i], 1, out);
        for (int i = 0; i < count; i++) if (shared[i] < 0) free(buffers[i]);
    }
    return fclose(out);
}
"""


@dataclass
class Run:
    """All of a kernel's units, `chunk` to a call, perhaps with the output on top of an input."""

    node: object
    feed: dict
    chunk: int = 1 << 30
    over: object = None
    outputs: list = field(default_factory=list)
    cycles: list = field(default_factory=list)
    """Of the whole run, or with a chunk of 1 of each unit."""
    stack: int = 0
    refused: bool = False


def call_of(node, target):
    inputs = tuple(tensor for tensor in dict.fromkeys(node.reads) if tensor.data is None)
    (call,) = assign_buffers(legalize(Graph(inputs, node.outputs, (node,)), TARGETS[target]), ())
    return call


def write_kernels(calls, target, folder):
    functions, wrappers = Functions("test"), []
    for number, call in enumerate(calls):
        arguments = [f"p[{i}]" for i in range(len(call.arguments))] + ["first", "last"] * (call.kernel.units > 1)
        invocation = f"{functions.name_of(call)}({', '.join(arguments)})"
        body = f"return {invocation};" if call.kernel.status else f"{invocation}; return 0;"
        wrappers.append(f"static int call{number}(void **p, int first, int last) {{ (void)first, (void)last; {body} }}")
    headers = ["gradlet_port.h", "gradlet_math.h", *dict.fromkeys(h for f in functions.all for h in f.kernel.headers)]
    for name in headers:
        (folder / name).write_bytes(runtime_file(name))
    table = f"int (*const kernels[])(void **, int, int) = {{{', '.join(f'call{n}' for n in range(len(calls)))}}};"
    lines = [
        *(f'#include "{name}"' for name in headers),
        *(render_kernel(f) for f in functions.all),
        *wrappers,
        table,
    ]
    (folder / "kernels.c").write_text("\n".join(lines) + "\n")
    return folder / "kernels.c"


def _buffers(call, run):
    """For each argument: its tensor, and its bytes before the run. What the kernel should not read is NaN."""
    before = dict(zip(run.node.outputs, run.node.overwritten, strict=False))
    for view in call.arguments.values():
        tensor = view.value
        values = run.feed.get(before.get(tensor, tensor), tensor.data)
        if values is None:
            yield tensor, b"\xff" * tensor.nbytes
        elif isinstance(tensor, Packed):
            yield tensor, _packed(tensor, values)
        elif tensor.dtype == "bits":
            yield tensor, np.packbits(values, bitorder="little").tobytes().ljust(tensor.nbytes, b"\0")
        else:
            yield tensor, np.asarray(values, tensor.dtype).tobytes()


def play(runs, target, folder, on_qemu, flags=()):
    """Fills in the runs. `on_qemu` may be "clang". Cycles and stack are measured on the emulated Cortex-M4."""
    calls = {node: call_of(node, target) for node in dict.fromkeys(run.node for run in runs)}
    numbers, request = {node: number for number, node in enumerate(calls)}, bytearray()
    for run in runs:
        call = calls[run.node]
        buffers = list(_buffers(call, run))
        tensors = [tensor for tensor, _ in buffers]
        request += np.int32([numbers[run.node], call.kernel.units, run.chunk, len(buffers)]).tobytes()
        for tensor, content in buffers:
            shared = tensors.index(run.over) if run.over and tensor is run.node.output else -1
            request += np.int32([len(content), shared]).tobytes() + content * (shared < 0)
    (folder / "request").write_bytes(request)
    (folder / "main.c").write_text(DRIVER)
    source, flags = write_kernels(calls.values(), target, folder), [*TARGETS[target].cflags, *flags]
    if on_qemu:
        _on_qemu(runs, target, source, flags, "clang" if on_qemu == "clang" else "gcc")
    else:
        run_tool(["gcc", *flags, *WARNINGS, "-c", source], folder)
        run_tool(["gcc", *flags, "main.c", "kernels.o", "-o", "main"], folder)
        run_tool([folder / "main"], folder)
    with (folder / "answer").open("rb") as answer:
        for run in runs:
            run.refused = any(answer.read(1))
            after = {view.value: answer.read(view.nbytes) for view in calls[run.node].arguments.values()}
            run.outputs = [_decoded(tensor, after[tensor]) for tensor in run.node.outputs]
    return calls


def as_packed(tensor, values):
    """What is left of the values in a packed tensor."""
    return _decoded(tensor, _packed(tensor, values))


def _packed(tensor, values):
    layout = Layout.of(tensor)
    rows = np.pad(values.reshape(layout.rows, -1).astype(float), ((0, 0), (0, layout.pitch - layout.channels)))
    with np.errstate(all="ignore"):
        steps = (np.abs(rows).max(axis=0) / 32767).astype(np.float32)
        stored = np.nan_to_num(np.rint(rows / steps)).astype(np.int16)
    return stored.tobytes() + np.where(np.isnan(steps), np.inf, steps).astype(np.float32).tobytes()


def _decoded(tensor, content):
    if isinstance(tensor, Packed):
        layout = Layout.of(tensor)
        stored = np.frombuffer(content, np.int16, layout.size).reshape(layout.rows, -1)
        assert not stored[:, layout.channels :].any()
        with np.errstate(invalid="ignore"):
            values = stored * np.frombuffer(content, np.float32, layout.pitch, 2 * layout.size)
        return values[:, : layout.channels].reshape(tensor.shape)
    if tensor.dtype == "bits":
        return np.unpackbits(np.frombuffer(content, np.uint8), count=tensor.size, bitorder="little").reshape(
            tensor.shape
        )
    return np.frombuffer(content, tensor.dtype).reshape(tensor.shape)


def _on_qemu(runs, target, source, flags, compiler):
    board, folder = BOARDS[target], source.parent
    run_tool([*cross_compiler(compiler, target), *flags, *WARNINGS, "-c", source], folder)
    sources = [folder / "main.c", folder / "kernels.o"]
    if target != "cortex-m4":
        emulate(board, cross_compile(board, ["-O2", *sources], folder))
        return
    for name in ("probe.c", "probe.h"):
        (folder / name).write_bytes(runtime_file(f"harness/{name}"))
    build_plugin(folder)
    image = cross_compile(board, ["-O2", "-DMEASURE", *sources, folder / "probe.c"], folder)
    printed = emulate(board, image, PLUGIN_OPTIONS)
    regions, remaining, cycles = iter((folder / "counts").read_text().split("--\n")), iter(runs), []
    for line in printed.splitlines():
        if line.startswith("@region"):
            rows = map(str.split, next(regions).splitlines())
            cycles.append(
                sum(int(n) for symbol, _, n in rows if not symbol.startswith(("gradlet_probe", "main", "call")))
            )
        elif line.startswith("@end"):
            run = next(remaining)
            run.cycles, run.stack, cycles = cycles, int(line.split()[1]), []


def assert_within_claims(runs, calls):
    """Each name's runs start with one of all units together, and one of a unit at a time."""
    for name, (whole, singly, *_) in runs.items():
        kernel = calls[whole.node].kernel
        assert max(singly.cycles) <= CALL_CYCLES + kernel.cycles, name
        assert sum(whole.cycles) <= CALL_CYCLES + kernel.units * kernel.cycles, name
        assert whole.stack <= KERNEL_STACK + kernel.stack, name
