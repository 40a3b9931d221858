"""The list of kernels: that the tests reach all of it, and that it can be added to."""

from importlib import resources
from pathlib import Path

import numpy as np
import pytest

from gradlet.ir import Node, Op, Tensor
from gradlet.kernels import registry
from gradlet.kernels.kernel import Kernel
from gradlet.ops.effects import Trace
from gradlet.targets.cores import TARGETS
from support import needs
from support.kernel_cases import cases
from support.kernel_runs import Run, play


@pytest.fixture(scope="module")
def chosen():
    """For each case: the entry that gives it its kernel, that kernel, and the op."""
    found = []
    for node, target in cases():
        entry = next(entry for entry in registry.KERNELS if entry.offer(node, TARGETS[target]))
        found.append((entry, entry.offer(node, TARGETS[target]), node.op))
    return found


def test_every_entry_has_a_case(chosen):
    reached = [entry for entry, _, _ in chosen]
    # A trace has no C.
    missing = [entry for entry in registry.KERNELS if entry not in reached and entry.kinds != [Trace]]
    assert not [f"{entry.chooser.__module__}.{entry.chooser.__name__}" for entry in missing]


def test_every_template_has_a_case(chosen):
    folder = Path(str(resources.files("gradlet.templates"))) / "kernels"
    templates = {path.relative_to(folder).as_posix().removesuffix(".c.j2") for path in folder.rglob("*.c.j2")}
    assert templates == {kernel.template for _, kernel, _ in chosen}


def test_each_template_has_one_frozen_record_or_takes_its_op(chosen):
    records = {}
    for _, kernel, op in chosen:
        if kernel.params not in (None, op):
            assert kernel.params.__dataclass_params__.frozen
            assert records.setdefault(kernel.template, type(kernel.params)) is type(kernel.params)


class Shift(Op):
    by: float

    def shape(self, x):
        return x.shape


def shift(node, op, isa):
    return Kernel("shift", {"x": node.inputs[0]}, {"y": node.output}, op, units=node.output.size)


def test_a_kernel_can_be_added(tmp_path, monkeypatch):
    needs.tool("gcc")
    loop = "for (int i = {{ first }}; i < {{ last }}; i++) y[i] = x[i] + {{ by | real }};"
    (tmp_path / "shift.c.j2").write_text("{{ signature }} { " + loop + " }")
    monkeypatch.setattr(registry, "KERNELS", [registry.Entry([Shift], shift), *registry.KERNELS])
    monkeypatch.setattr(registry, "TEMPLATE_FOLDERS", [tmp_path])
    x = Tensor("x", (3,))
    run = Run(Node(Shift(0.5), (x,), Shift(0.5).results(x)), {x: np.float32([1, 2, 3])}, chunk=2)
    play([run], "portable", tmp_path, on_qemu=False)
    assert run.outputs[0].tolist() == [1.5, 2.5, 3.5]
