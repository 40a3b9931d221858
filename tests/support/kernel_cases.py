"""Every node that the kernels' tests run, with the targets that they run it for."""

import tempfile
from pathlib import Path

from gradlet import ops
from support import float_cases, generic_cases, int8_nodes, int8_training_nodes, int16_nodes
from support.compiled import design_of
from support.lessons import new_model

CORES = ("cortex-m4", "cortex-m55", "cortex-m0plus")


_STATISTICS = (ops.SampleKey, ops.KeepSample, ops.AddToGroups, ops.FitGroups, ops.AddToFactor, ops.FitLeastSquares)
_STATISTICS += (ops.NoteScore, ops.SetThreshold)


def statistics_nodes():
    """These mean something only over many calls, so tests/learning runs them through `verify`."""
    recipes = [
        {"method": "one_pass"} | each for each in ({"classes": 3, "novelty": 0.1}, {"novelty": 0.1}, {"values": 2})
    ]
    with tempfile.TemporaryDirectory() as scratch:
        model = new_model(Path(scratch), "5-3-5")
        designs = [design_of(model, recipe) for recipe in (*recipes, {"loss": "mse", "novelty": 0.1})]
    graphs = (program.graph for design in designs for program in design.programs.values())
    return [node for graph in graphs for node in graph.nodes if isinstance(node.op, _STATISTICS)]


def cases():
    generic = [*generic_cases.CASES.values(), *generic_cases.PASSING_CHECKS, *generic_cases.FAILING_CHECKS]
    families = [
        (float_cases.CASES.values(), CORES),
        (int8_nodes.TILED.values(), CORES),
        (int8_nodes.PLAIN.values(), ["cortex-m4"]),
        (int16_nodes.NODES.values(), ["cortex-m4"]),
        (int8_training_nodes.nodes().values(), ["cortex-m4", "cortex-m55"]),
        ([node for node, _ in generic], ["portable"]),
        (statistics_nodes(), ["portable"]),
    ]
    return [(node, target) for nodes, targets in families for node in nodes for target in targets]
