"""Measures workloads.toml on QEMU and rewrites docs/performance.md, or with --check compares with that page."""

import argparse
import os
import re
import sys
import tempfile
import tomllib
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

import gradlet
from gradlet.artifact.folder import open_folder
from gradlet.tools.profile import flash_bytes, measure
from gradlet.tools.script import Script

HERE = Path(__file__).resolve().parent
PAGE = HERE.parent / "docs" / "performance.md"
CORPUS = Path(os.environ.get("GRADLET_CORPUS", HERE.parents[1] / "shared" / "corpus"))
COLUMNS = ("m4", "m55", "m0plus", "ram", "code")
ALLOWED_GROWTH = 1.05
ROUNDS = 3

Figures = dict[str, int]


def run(workload: dict[str, Any], core: str) -> Figures:
    model, calls = CORPUS / workload["model"], workload.get("calls", 1)
    samples = np.load(model.with_suffix(".io.npz"))["in0"]
    with tempfile.TemporaryDirectory() as out:
        # A small rate keeps noise from diverging, and costs the same.
        gradlet.compile(model, out, name="net", target=f"cortex-{core}", lr=1e-5, **workload["options"])
        folder, rng = open_folder(Path(out)), np.random.default_rng(0)
        call = "train" if folder.trained_count else "predict"
        targets = [
            (rng.integers(0, 2, (3, *port.shape)) if port.classes else rng.uniform(0, 1, (3, *port.shape))).astype(
                port.dtype
            )
            for port in folder.targets
            if call == "train"
        ]
        script = Script(folder)
        script.add("init")
        for n in range(ROUNDS * calls):
            script.add(call, samples[n % len(samples)], *(rows[n % 3] for rows in targets))
        counted = measure(script)[1 + calls :]
        if refused := [reply.status.name for reply in script.replies if reply.status]:
            raise RuntimeError(f"{model.name} on {core} returned {refused[0]}")
        if core != "m4":
            return {core: sum(cost.instructions.total() for cost in counted) // (ROUNDS - 1)}
        memory, cycles = folder.manifest["memory"], sum(cost.cycles.total() for cost in counted)
        if not cycles:
            raise RuntimeError("this QEMU loads no plugins, so cycles cannot be modelled")
        ram = memory["state_bytes"] + memory["arena_bytes"] + max(cost.stack_bytes for cost in counted)
        return {
            "m4": cycles // (ROUNDS - 1),
            "ram": ram + samples[0].nbytes,
            "code": flash_bytes(folder, [call, "init"])[0],
        }


def published() -> dict[str, Figures]:
    """The page's first table is the baseline, so that each figure stands only there."""
    table = PAGE.read_text().split("\n## ")[1]
    rows = (row.split("|") for row in re.findall(r"^\| `(.*)\|$", table, re.MULTILINE))
    return {
        name.strip("` "): {
            key: int(cell.replace(",", "")) for key, cell in zip(COLUMNS, cells, strict=False) if cell.strip()
        }
        for name, *cells in rows
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="fail if a count has grown by more than 5%%")
    is_check = parser.parse_args().check
    if not CORPUS.is_dir():
        sys.exit(f"the model corpus is not at {CORPUS}; set GRADLET_CORPUS")
    workloads = tomllib.loads((HERE / "workloads.toml").read_text())
    jobs = [(name, core) for name, workload in workloads.items() for core in workload.get("cores", ["m4", "m55"])]
    figures: dict[str, Figures] = {name: {} for name in workloads}
    with ProcessPoolExecutor() as pool:
        results = pool.map(run, [workloads[name] for name, _ in jobs], [core for _, core in jobs])
        for (name, _), result in zip(jobs, results, strict=True):
            figures[name] |= result
    if not is_check:
        environment = jinja2.Environment(trim_blocks=True, keep_trailing_newline=True)
        template = environment.from_string((HERE / "performance.md.j2").read_text())
        PAGE.write_text(template.render(workloads=workloads, figures=figures, columns=COLUMNS))
        return 0
    baseline = published()
    grown = [
        f"{name} {key}: {value:,}, against {baseline[name][key]:,} in {PAGE.name}"
        for name, row in figures.items()
        for key, value in row.items()
        if value > baseline[name][key] * ALLOWED_GROWTH
    ]
    print(*grown or [f"no count is more than 5% above {PAGE.name}"], sep="\n")
    return int(bool(grown))


if __name__ == "__main__":
    sys.exit(main())
