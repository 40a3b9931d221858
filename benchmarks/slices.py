"""Meters one update in time slices on QEMU, and each kernel against the cycle bound that it declares.

    python benchmarks/slices.py MODEL LIMIT [KEY=VALUE ...]

A LIMIT of 0 asks for the smallest that works. The keys are a recipe's, and `lr`.
"""

from __future__ import annotations

import re
import sys
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from gradlet import GradletError
from gradlet.api import compile_module
from gradlet.artifact.folder import Folder, open_folder
from gradlet.emit.text import environment
from gradlet.link.extensions.time_slices import cycles_of
from gradlet.link.routines import Iteration, LinkedStatement
from gradlet.targets.boards import BOARDS, cross_compile, emulate
from gradlet.tools.profile import PLUGIN_OPTIONS, build_plugin

_RANGES = {"float32": (0, 1), "int8": (-128, 128), "uint8": (0, 256)}


@dataclass
class Region:
    """One call's cost, by function."""

    instructions: Counter[str] = field(default_factory=Counter)
    cycles: Counter[str] = field(default_factory=Counter)


def driver(folder: Folder, refusal: bool) -> str:
    rng, batch = np.random.default_rng(0), folder.recipe["batch_size"]
    rows = batch if folder.takes_batches else 1
    given = [
        rng.uniform(*_RANGES.get(port.dtype, (0, 2)), rows * port.size).astype(port.dtype)
        for port in (*folder.inputs, *folder.targets)
    ]
    template = environment().from_string(Path(__file__).with_suffix(".c.j2").read_text())
    return template.render(
        name=folder.name,
        train=folder.train_function,
        given=given,
        outputs=folder.outputs,
        rows=rows,
        calls=batch // rows,
        updates=0 if folder.is_one_pass else 1,
        refusal=refusal,
    )


def meter_slices(
    folder: Folder, scratch: Path, refusal: bool = False, flags: Sequence[str] = ()
) -> tuple[list[Region], list[Region]]:
    """The plain calls and the slices of one update, which must agree to the bit. `refusal` adds a NaN input."""
    build_plugin(scratch)
    (scratch / "main.c").write_text(driver(folder, refusal))
    board = BOARDS[folder.manifest["target"]]
    arguments: list[str | Path] = [
        *folder.manifest["cflags"],
        *flags,
        "-iquote",
        folder.path,
        scratch / "main.c",
        *folder.sources,
    ]
    emulate(board, cross_compile(board, arguments, scratch), PLUGIN_OPTIONS)
    plain: list[Region] = []
    slices: list[Region] = []
    for rows in (scratch / "counts").read_text().split("--\n")[:-1]:
        region = Region()
        for function, instructions, cycles in map(str.split, rows.splitlines()):
            region.instructions[function] += int(instructions)
            region.cycles[function] += int(cycles)
        (slices if f"{folder.name}_train_resume" in region.cycles else plain).append(region)
    return plain, slices


def declared(statements: Sequence[LinkedStatement], times: int) -> Counter[str]:
    bounds: Counter[str] = Counter()
    for statement in statements:
        if isinstance(statement, Iteration):
            bounds += declared(statement.statements, times * statement.trips)
        elif statement.function:
            bounds[statement.function] += times * cycles_of(statement)
    return bounds


def main(model: str, limit: int, options: Mapping[str, Any], scratch: Path) -> int:
    try:
        module = compile_module(model, scratch / "out", None, {**options, "slice_cycles": limit or 1})
    except GradletError as error:
        if limit or not (least := re.search(r"smallest that works is (\d+)", str(error))):
            raise
        return main(model, int(least[1]), options, scratch)
    # Merging identical functions would charge one kernel for another.
    plain, slices = meter_slices(open_folder(scratch / "out"), scratch, flags=["-fno-ipa-icf"])
    measure = "cycles" if options["target"] == "cortex-m4" else "instructions"
    costs = [getattr(region, measure).total() for region in slices]
    spent: Counter[str] = sum((getattr(region, measure) for region in plain), Counter())
    print(
        f"{len(costs):,} slices of at most {limit:,}; {measure}: longest {max(costs):,}, "
        f"mean {sum(costs) // len(costs):,}, plain {spent.total():,}, in all {sum(costs) / spent.total() - 1:+.2%}"
    )
    if measure != "cycles":
        return 0
    bounds = declared(module.routines["train"].statements, len(plain))
    if "apply" in module.routines:
        bounds += declared(module.routines["apply"].statements, 1)
    for rank, (function, bound) in enumerate(bounds.most_common()):
        if rank < 5 or spent[function] > bound:
            print(f"  {function:32} declares {bound:>13,}, takes {spent[function] / bound:.2f} of that (helpers apart)")
    return int(max(costs) > limit)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    if not Path(sys.argv[1]).is_file():
        sys.exit(f"{sys.argv[1]} is missing")
    pairs = (argument.split("=", 1) for argument in sys.argv[3:])
    keys = {key: float(value) if key == "lr" else int(value) if value.isdigit() else value for key, value in pairs}
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(main(sys.argv[1], int(sys.argv[2]), {"name": "net", "target": "cortex-m4", **keys}, Path(temporary)))
