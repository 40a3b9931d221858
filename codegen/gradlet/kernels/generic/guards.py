"""The kernels that judge whether a sample is too large to learn from."""

from gradlet.ir import Node, Tensor
from gradlet.kernels.kernel import Kernel, Params, named
from gradlet.ops.guards import BLANK, CheckDemand, Demand
from gradlet.targets.cores import InstructionSet


class GuardParams(Params):
    op: Demand | CheckDemand
    size: int
    """Of the tensor that it searches, or 0 if there is none."""
    blank: float = BLANK


def demand(node: Node, op: Demand, isa: InstructionSet) -> Kernel:
    reads = named("loss step scale x", node.inputs)
    size = reads["x"].size if "x" in reads else 0
    return Kernel("generic/demand", reads, {"y": node.output}, GuardParams(op, size), size or 1, 20 if size > 1 else 90)


def check_demand(node: Node, op: CheckDemand, isa: InstructionSet) -> Kernel:
    reads, scratch = named("demand record", node.inputs), {"found": Tensor("found", (1,), "uint32")}
    params = GuardParams(op, reads["record"].size)
    return Kernel("generic/check_demand", reads, {}, params, params.size, 14, scratch=scratch, status=op.status)
