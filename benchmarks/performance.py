"""Measures the workloads of workloads.toml on QEMU, and writes baseline.json and docs/performance.md."""

import argparse
import json
import os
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
BASELINE = HERE / "baseline.json"
WORKLOADS = tomllib.loads((HERE / "workloads.toml").read_text())
OWN_CORPUS = HERE.parent / "tests" / "corpus"
THIRD_PARTY_CORPUS = Path(os.environ.get("GRADLET_CORPUS", HERE.parents[1] / "shared" / "corpus"))
COLUMNS = ("m4", "m55_cycles", "m55", "m0plus", "ram", "code")
ALLOWED_GROWTH_PERCENT = 2
ROUNDS = 3

Figures = dict[str, int]


def files_of(workload: dict[str, Any]) -> list[Path]:
    """The model and its recorded inputs. Either may be ours or a third party's."""
    model = Path(workload["model"])
    names = (model, model.with_suffix(".io.npz"))
    return [OWN_CORPUS / name if (OWN_CORPUS / name).exists() else THIRD_PARTY_CORPUS / name for name in names]


def run(workload: dict[str, Any], core: str) -> Figures:
    model, recording = files_of(workload)
    samples = np.load(recording)["in0"]
    calls = workload.get("calls", 1)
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
        if core != "m0plus" and counted[0].problem:
            raise RuntimeError(f"there are no cycles: {counted[0].problem}")
        memory, cycles = folder.manifest["memory"], sum(cost.cycles.total() for cost in counted)
        if core != "m4":
            instructions = {core: sum(cost.instructions.total() for cost in counted) // (ROUNDS - 1)}
            return instructions | ({f"{core}_cycles": cycles // (ROUNDS - 1)} if cycles else {})
        ram = memory["state_bytes"] + memory["arena_bytes"] + max(cost.stack_bytes for cost in counted)
        return {
            "m4": cycles // (ROUNDS - 1),
            "ram": ram + samples[0].nbytes,
            "code": flash_bytes(folder, [call, "init"])[0],
        }


def run_all(names: list[str]) -> dict[str, Figures]:
    jobs = [(name, core) for name in names for core in WORKLOADS[name].get("cores", ["m4", "m55"])]
    figures: dict[str, Figures] = {name: {} for name in names}
    with ProcessPoolExecutor() as pool:
        results = pool.map(run, [WORKLOADS[name] for name, _ in jobs], [core for _, core in jobs])
        for (name, _), result in zip(jobs, results, strict=True):
            figures[name] |= result
    return figures


def runnable(names: list[str]) -> list[str]:
    """Those whose files are all here. Prints what each of the others lacks."""
    found = []
    for name in names:
        if absent := [str(path) for path in files_of(WORKLOADS[name]) if not path.exists()]:
            print(f"{name} is left out, for want of {' and '.join(absent)}", flush=True)
        else:
            found.append(name)
    return found


def compare(figures: dict[str, Figures], baseline: dict[str, Figures]) -> list[str]:
    """Prints each figure's change, and returns the figures that grew too much or have no baseline."""
    failed = []
    for name, row in figures.items():
        for key, value in row.items():
            before = baseline.get(name, {}).get(key)
            change = "no baseline" if before is None else f"{value / before - 1:+7.2%} from {before:,}"
            print(f"{name:26}{key:11}{value:>12,}  {change}")
            if before is None or 100 * value > (100 + ALLOWED_GROWTH_PERCENT) * before:
                failed.append(f"{name} {key}")
    return failed


def read_baseline() -> dict[str, Figures]:
    baseline: dict[str, Figures] = json.loads(BASELINE.read_text())
    return baseline


def page() -> str:
    environment = jinja2.Environment(trim_blocks=True, keep_trailing_newline=True)
    template = environment.from_string((HERE / "performance.md.j2").read_text("utf-8"))
    return template.render(
        workloads=WORKLOADS, figures=read_baseline(), columns=COLUMNS, allowed_growth=ALLOWED_GROWTH_PERCENT
    )


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help="run only these (default: all)")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument(
        "--check", action="store_true", help=f"write nothing; fail if a figure grew by over {ALLOWED_GROWTH_PERCENT}%%"
    )
    mode.add_argument("--page", action="store_true", help="measure nothing; render the page from baseline.json")
    arguments = parser.parse_args(argv)
    if unknown := [name for name in arguments.names if name not in WORKLOADS]:
        parser.error(f"no workload is named {', '.join(unknown)}; choose from {', '.join(WORKLOADS)}")
    if arguments.page:
        PAGE.write_text(page(), "utf-8")
        return 0

    wanted = arguments.names or list(WORKLOADS)
    names = runnable(wanted)
    if names != wanted:
        print("tests/corpus/README.md says how to get third-party files", flush=True)
        if arguments.names or (os.environ.get("GRADLET_NO_SKIPS") and THIRD_PARTY_CORPUS.is_dir()):
            return 1

    figures = run_all(names)
    baseline = read_baseline()
    failed = compare(figures, baseline)
    if not arguments.check:
        latest = baseline | figures
        BASELINE.write_text(json.dumps({name: latest[name] for name in WORKLOADS if name in latest}, indent=2) + "\n")
        PAGE.write_text(page(), "utf-8")
        return 0
    if failed:
        print(f"more than {ALLOWED_GROWTH_PERCENT}% above {BASELINE.name}, or not in it: {', '.join(failed)}")
        return 1
    print(f"{len(names)} of {len(WORKLOADS)} workloads ran; no figure grew by more than {ALLOWED_GROWTH_PERCENT}%")
    return 0


if __name__ == "__main__":
    sys.exit(main())
