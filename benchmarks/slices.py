"""Meters one update in time slices on QEMU, and each kernel against the cycle bound that it declares.

    PYTHONPATH=tests python benchmarks/slices.py MODEL LIMIT [KEY=VALUE ...]

A LIMIT of 0 asks for the smallest that works. The keys are a recipe's, and `lr`.
"""

import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

from gradlet import GradletError
from gradlet.api import compile_unit
from gradlet.emit.features.slices import cycles_of
from gradlet.folder import open_folder
from support.firmware import meter_slices


def declared(statements, times, bounds):
    for statement in statements:
        if statement.is_loop:
            declared(statement.statements, times * statement.trips, bounds)
        elif statement.function:
            bounds[statement.function] += times * cycles_of(statement)


def main(model, limit, options, scratch):
    try:
        unit = compile_unit(model, scratch / "out", None, options | {"slice_cycles": limit or 1})
    except GradletError as error:
        if limit or not (least := re.search(r"smallest that works is (\d+)", str(error))):
            raise
        print(error)
        return main(model, int(least[1]), options, scratch)
    # Merging identical functions would charge one kernel for another.
    plain, slices = meter_slices(open_folder(scratch / "out"), scratch, flags=["-fno-ipa-icf"])
    measure = "cycles" if options["target"] == "cortex-m4" else "instructions"
    costs = [getattr(region, measure).total() for region in slices]
    spent = sum((getattr(region, measure) for region in plain), Counter())
    print(
        f"{len(costs):,} slices of at most {limit:,}; {measure}: longest {max(costs):,}, "
        f"mean {sum(costs) // len(costs):,}, plain {spent.total():,}, in all {sum(costs) / spent.total() - 1:+.2%}"
    )
    if measure != "cycles":
        return 0
    bounds = Counter()
    declared(unit.routines["train"], len(plain), bounds)
    declared(unit.routines.get("apply", ()), 1, bounds)
    for rank, (function, bound) in enumerate(bounds.most_common()):
        if rank < 5 or spent[function] > bound:
            print(f"  {function:32} declares {bound:>13,}, takes {spent[function] / bound:.2f} of that (helpers apart)")
    return int(max(costs) > limit)


if __name__ == "__main__":
    pairs = (argument.split("=", 1) for argument in sys.argv[3:])
    given = {key: float(value) if key == "lr" else int(value) if value.isdigit() else value for key, value in pairs}
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(main(sys.argv[1], int(sys.argv[2]), {"name": "net", "target": "cortex-m4"} | given, Path(folder)))
