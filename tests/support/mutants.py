"""Seeded faults planted in the generated C, to measure how many of those that matter `verify` catches.

A mutant matters if it changes the results of a long run that shares no sample and no plan with `verify`.
From tests/, `python -m support.mutants 800` makes that many, and `python -m support.mutants 800 1600` the next ones.
"""

import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from multiprocessing import Pool
from pathlib import Path

import numpy as np

import gradlet
from gradlet.artifact.folder import open_folder
from gradlet.targets.toolchain import ToolFailed
from gradlet.tools.players import Crashed, host_player
from gradlet.tools.verify import TRACING, verify
from support import needs
from support.compiled import small_cnn
from support.long_run import differs, long_run
from support.plans import chain, funnel

FLAGS = [*TRACING, "-O0"]
SGD = {"optimizer": "sgd", "batch_size": 1}
COSINE = {"kind": "cosine", "start": 0.01, "end": 0.001, "steps": 40, "warmup": 5}
JOBS = {
    "float": (small_cnn, {"optimizer": {"kind": "adamw", "lr": COSINE, "clip_norm": 2.0}, "dropout": {"last:1": 0.2}}),
    "float, plain SGD": (lambda path: funnel(path, height=11), SGD),
    "int8": (lambda path: funnel(path, int8=True, height=11), {"batch_size": 4, "target": "cortex-m4"}),
    "int8, plain SGD": (lambda path: chain(path, 2, int8=True), SGD),
    "GRU": (lambda _: needs.corpus("exports/torch_gru_legacy.onnx"), {"loss": "cross_entropy", "batch_size": 2}),
    "LSTM": (lambda _: needs.corpus("exports/keras_lstm_fused_keras2.tflite"), SGD | {"loss": "mse"}),
    "time slices": (small_cnn, {"slice_cycles": 8000, "batch_size": 3, "optimizer": {"kind": "sgd", "momentum": 0.9}}),
    "channel slices": (small_cnn, {"train": "0:out[1:4],3:in[2:5],5:bias,6", "optimizer": {"kind": "lamb"}}),
    "personalising": (
        small_cnn,
        {"train": "last:2", "spare_classes": 2, "keep_if_better": "accuracy", "replay": {"capacity": 12}},
    ),
}
SWAPS = {
    "operator": {"+": "-", "-": "+", "*": "+", "/": "*", "+=": "-=", "-=": "+=", "*=": "+=", "==": "!=", "!=": "=="}
    | {"&&": "||", "||": "&&", "<<": ">>", ">>": "<<", "&": "|", "|": "&", "^": "|", "%": "/"},
    "bound": {"<": "<=", "<=": "<", ">": ">=", ">=": ">"},
}
OPERATOR = re.compile(r"(?<= )[-+*/=!&|<>^%]{1,2}(?= )")
NUMBER = re.compile(r"(?<![\w.])(\d+\.\d*(?:e[-+]?\d+)?|\d+e[-+]?\d+)f|(?<![\w.])(\d+)(?=u?\b)(?![.ex])")
STATEMENT = re.compile(r"\s*(?!(?:for|return|const|float|u?int\w*|else)\b)[*\w][^{}]*;\s*")
CALL = re.compile(r"\s*(?:if \()?\w+\(.*")


def changes_to(line):
    """Each is a kind, and the line as changed."""
    code = line.split("/*")[0]
    for match in OPERATOR.finditer(code):
        for kind, swaps in SWAPS.items():
            if match[0] in swaps:
                yield kind, code[: match.start()] + swaps[match[0]] + code[match.end() :]
    for match in NUMBER.finditer(code):
        values = [f"{float(match[1]) * 1.1 or 0.1!r}f"] if match[1] else [int(match[2]) + 1, abs(int(match[2]) - 1)]
        for value in values:
            yield "constant", f"{code[: match.start()]}{value}{code[match.end() :]}"
    if STATEMENT.fullmatch(code) and code.count("(") == code.count(")"):
        yield "dropped call" if CALL.fullmatch(code) else "dropped statement", ";"


def executed_lines(folder):
    """No other line can change the long run. The macros that only `verify` builds with are left alone."""
    with tempfile.TemporaryDirectory() as scratch:
        with host_player(folder, ["-O0", "--coverage", "-dumpdir", f"{scratch}/"]) as play:
            long_run(folder, play)
        counts = [path.name for path in Path(scratch).glob("*.gcda")]
        listing = subprocess.run(["gcov", "--stdout", *counts], cwd=scratch, capture_output=True, text=True).stdout
    lines, file = set(), None
    for count, number, text in re.findall(r"^ *([^:\n]+): *(\d+):(.*)$", listing, re.MULTILINE):
        if text.startswith("Source:"):
            file = Path(text.removeprefix("Source:"))
        elif count[0].isdigit() and file.parent == folder.path and not re.search("GRADLET_(TRACE|MARK)", text):
            lines.add((file.name, int(number) - 1, text))
    return sorted(lines)


def try_mutants(name, seeds):
    """Gives each one's outcome and description."""
    with tempfile.TemporaryDirectory() as scratch:
        make_model, recipe = JOBS[name]
        gradlet.compile(make_model(Path(scratch, "model.tflite")), Path(scratch, "right"), recipe, name="net")
        right = open_folder(Path(scratch, "right"))
        with host_player(right, FLAGS) as play:
            expected = long_run(right, play)
            assert not verify(right, play).failures
        changes = {}
        for file, number, line in executed_lines(right):
            for kind, changed in changes_to(line):
                changes.setdefault((kind, file.startswith("net")), []).append((file, number, changed))
        return [try_mutant(name, right, expected, changes, np.random.default_rng(seed)) for seed in seeds]


def try_mutant(name, right, expected, changes, rng):
    """The kinds are equally likely. Two in three are in the model's own files, and the rest in the runtime."""
    kinds = sorted({kind for kind, _ in changes})
    kind = kinds[rng.integers(len(kinds))]
    choices = changes[kind, bool(rng.random() < 2 / 3)]
    file, number, changed = choices[rng.integers(len(choices))]
    path = shutil.copytree(right.path, right.path.with_name("mutant"), dirs_exist_ok=True)
    lines = (path / file).read_text().split("\n")
    description = f"{name}, {kind}, {file}:{number + 1}\n  - {lines[number].strip()}\n  + {changed.strip()}"
    lines[number] = changed
    (path / file).write_text("\n".join(lines))
    mutant = open_folder(path)
    try:
        with host_player(mutant, FLAGS) as play:
            try:
                if not differs(long_run(mutant, play), expected):
                    return "harmless", description
            except Crashed:
                pass
            return "caught" if verify(mutant, play).failures else "missed", description
    except ToolFailed:
        return "did not compile", description


def _try_share(share):
    return try_mutants(*share)


if __name__ == "__main__":
    seeds, outcomes = range(*map(int, sys.argv[1:])), Counter()
    shares = [(name, seeds[index :: len(JOBS)]) for index, name in enumerate(JOBS)]
    with Pool() as pool:
        for (name, _), results in zip(shares, pool.imap(_try_share, shares), strict=True):
            print(f"{name}: {dict(Counter(outcome for outcome, _ in results))}")
            print(
                *(f"missed: {text}\n" for outcome, text in results if outcome == "missed"), sep="", end="", flush=True
            )
            outcomes.update(outcome for outcome, _ in results)
    share = outcomes["caught"] / (outcomes["caught"] + outcomes["missed"])
    print(f"{dict(outcomes)}: verify caught {share:.1%} of the mutants that change results")
    sys.exit(share < 0.98)
