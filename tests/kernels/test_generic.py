"""The kernels that move, count and judge, against NumPy: whole and a unit at a time."""

import numpy as np

from gradlet.ir import Graph
from gradlet.ir.execute import execute
from support import needs
from support.generic_cases import CASES, FAILING_CHECKS, PASSING_CHECKS
from support.kernel_runs import SANITIZED, Run, play


def test_results_match_numpy_however_units_are_divided(tmp_path):
    needs.tool("gcc")
    runs = {name: (Run(*case), Run(*case, chunk=1)) for name, case in CASES.items()}
    play([run for pair in runs.values() for run in pair], "portable", tmp_path, False, SANITIZED)
    for name, (whole, singly) in runs.items():
        expected = execute(Graph((), (), (whole.node,)), whole.feed)
        for tensor, found, again in zip(whole.node.outputs, whole.outputs, singly.outputs, strict=True):
            allowed = 2e-6 * max(np.abs(expected[tensor]).max(), 1) if tensor.dtype == "float32" else 0
            np.testing.assert_allclose(found, expected[tensor], rtol=0, atol=allowed, err_msg=name)
            assert found.tobytes() == again.tobytes(), name


def test_checks_refuse_only_bad_values(tmp_path):
    needs.tool("gcc")
    passing, failing = (
        [Run(*case, chunk) for case in cases for chunk in (1, 99)] for cases in (PASSING_CHECKS, FAILING_CHECKS)
    )
    play([*passing, *failing], "portable", tmp_path, False, SANITIZED)
    assert not any(run.refused for run in passing)
    assert all(run.refused for run in failing)
