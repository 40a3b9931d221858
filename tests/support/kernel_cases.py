"""Every node that the kernels' tests run, with the targets that they run it for."""

from support import float_cases, generic_cases, int8_nodes, int8_training_nodes

CORES = ("cortex-m4", "cortex-m55", "cortex-m0plus")


def cases():
    generic = [*generic_cases.CASES.values(), *generic_cases.PASSING_CHECKS, *generic_cases.FAILING_CHECKS]
    families = [
        (float_cases.CASES.values(), CORES),
        (int8_nodes.TILED.values(), CORES),
        (int8_nodes.PLAIN.values(), ["cortex-m4"]),
        (int8_training_nodes.nodes().values(), ["cortex-m4", "cortex-m55"]),
        ([node for node, _ in generic], ["portable"]),
    ]
    return [(node, target) for nodes, targets in families for node in nodes for target in targets]
