"""Small models with many kinds of layer, and C programs that use a folder as firmware would."""

import functools
import os
import subprocess
from pathlib import Path

import numpy as np

import gradlet
from benchmarks import slices
from gradlet.artifact.folder import open_folder
from gradlet.emit.text import c_type, initializer
from gradlet.targets.boards import BOARDS, COMPILER, cross_compile, emulate
from support import needs
from support.tflite_files import Net
from support.tflite_loops import fused_lstm

PRELUDE = """
#include <stdio.h>
#include <string.h>
#define CHECK(claim) do { if (!(claim)) { printf("error: line %d: %s\\n", __LINE__, #claim); return 1; } } while (0)
"""


def mlp(net):
    return net.softmax(net.dense(net.dense(net.input((1, 23)), 18, "relu"), 5))


def cnn(net):
    x = net.max_pool(net.conv(net.input((1, 10, 10, 3)), 8, activation="relu"))
    y = net.conv(net.depthwise(x, activation="relu6"), 8, size=1)
    return net.softmax(net.dense(net.average_pool(net.add(x, y, "relu")), 5))


def lstm(net):
    return net.softmax(net.dense(fused_lstm(net, net.input((1, 5, 4)), 6), 5))


def compiled(scratch, build, int8=False, name="net", **recipe):
    """The folder of one of the models above."""
    net = Net(int8=int8)
    scratch.mkdir(parents=True, exist_ok=True)
    outputs = build(net)
    model = net.save(scratch / f"{name}.tflite", *(outputs if isinstance(outputs, tuple) else [outputs]))
    gradlet.compile(model, scratch / name, recipe)
    return open_folder(scratch / name)


def run(*command, cwd=None):
    """Returns what it printed. Anything on stderr, such as a warning, fails the test."""
    needs.tool(str(command[0]))
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=300
    )
    complaints = [line for line in done.stderr.splitlines() if not line.endswith("has no peer")]  # QEMU's idle Ethernet
    assert not done.returncode and not complaints, done.stdout[-2000:] + done.stderr[-4000:]
    return done.stdout


def declarations(folder):
    """C for a state, an arena and a sample. NAME_SAMPLE is the inputs and targets, NAME_RESULTS(r) the rest."""
    name, rng = folder.name, np.random.default_rng(0)
    samples = folder.recipe["batch_size"] if folder.takes_batches else 1
    lines = [f'#include "{name}.h"', f"static {name}_state {name}_a, {name}_b; static {name}_arena {name}_scratch;"]
    given = [*folder.inputs, *folder.targets]
    for number, port in enumerate(given):
        low, high = {"float32": (0, 1), "int8": (-128, 128), "uint8": (0, 256)}.get(port.dtype, (0, 2))
        values = rng.uniform(low, high, samples * port.size).astype(port.dtype)
        lines.append(f"static {c_type(port.dtype)} {name}_given{number}[] = {{\n{initializer(values)}}};")
    members = [f"{c_type(port.dtype)} y{n}[{samples * port.size}];" for n, port in enumerate(folder.outputs)]
    lines += [
        f"typedef struct {{ {' '.join(members)} float losses[{len(folder.manifest['losses'])}]; }} {name}_results;",
        f"#define {name}_SAMPLE " + ", ".join(f"{name}_given{number}" for number in range(len(given))),
        f"#define {name}_OUTPUTS(r) " + ", ".join(f"r.y{number}" for number in range(len(members))),
        f"#define {name}_RESULTS(r) {name}_OUTPUTS(r), r.losses",
        *[f"#define {name}_train {name}_train_batch"] * folder.takes_batches,
    ]
    return "\n".join(lines) + "\n"


@functools.cache
def newlib_headers():
    needs.tool(COMPILER)
    listing = subprocess.check_output([COMPILER, "-M", "-xc", "-include", "newlib.h", os.devnull], text=True)
    return next(Path(word).parent for word in listing.split() if word.endswith("/newlib.h"))


def cross_compiler(compiler, target):
    """The command of "gcc" or "clang" for a target."""
    if compiler == "gcc":
        return [COMPILER, *BOARDS[target].flags]
    return ["clang", "--target=arm-none-eabi", "-fshort-enums", "-isystem", newlib_headers(), *BOARDS[target].flags]


def advised(folder, compiler):
    return [flag for flag in folder.manifest["cflags"] if compiler == "gcc" or flag.startswith(("-O", "-ffp-"))]


def _program(folders, code, scratch, command, compiler, flags):
    """Arguments that link `code` with the folders' objects. Only those are built with `flags`."""
    (scratch / "main.c").write_text(PRELUDE + "".join(map(declarations, folders)) + code)
    arguments = [scratch / "main.c"]
    for folder in folders:
        arguments.append(f"-I{folder.path}")
        for source in folder.path.glob("*.c"):
            arguments.append(scratch / f"{source.stem}.o")
            run(*command, *advised(folder, compiler), *flags, "-c", source, "-o", arguments[-1])
    return arguments


def run_on_pc(folders, code, scratch, flags=(), compiler="gcc"):
    run("gcc", *_program(folders, code, scratch, [compiler, "-fPIE"], compiler, flags), "-o", scratch / "main")
    return run(scratch / "main")


def run_on_qemu(folders, code, scratch, flags=(), compiler="gcc", options=()):
    needs.qemu()
    target = folders[0].manifest["target"]
    arguments = _program(folders, code, scratch, cross_compiler(compiler, target), compiler, flags)
    return emulate(BOARDS[target], cross_compile(BOARDS[target], arguments, scratch), options, timeout=300)


def meter_slices(folder, scratch, refusal=False):
    needs.qemu()
    needs.tool("gcc")
    return slices.meter_slices(folder, scratch, refusal)
