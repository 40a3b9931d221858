"""What lies between quantised layers in the backward pass: packing floats, gates, global pools, bias gradients."""

from gradlet import ops
from gradlet.ir import Node, Op, Tensor
from gradlet.kernels.int8.backward import HEADERS, STACK, STORE_CYCLES, UNIT_CYCLES, can_gate_packed, row_cycles
from gradlet.kernels.int8.packed import Layout, Packed
from gradlet.kernels.kernel import Kernel, Params, dims, named
from gradlet.kernels.units import Cut
from gradlet.targets.cores import InstructionSet

_LONGEST_SUM = 1 << 16
_SPREAD_ROWS = 64


class PackParams(Params):
    target: Layout
    scans: Cut
    copies: Cut


class SpreadParams(Params):
    target: Layout
    blocks: Cut
    share: float


class RowsParams(Params):
    layout: Layout


def is_gate_of_bits(node: Node) -> bool:
    return type(node.op) is ops.Gate and node.inputs[1].dtype == "bits" and not node.epilogue


def is_sum_of_rows(node: Node) -> bool:
    if not isinstance(node.op, ops.Reduce) or node.op.kind != "sum" or not (x := node.inputs[0]).rank:
        return False
    layout = Layout.of(x)
    return x.rank - 1 not in node.op.axes and node.output.size == layout.channels and layout.rows <= _LONGEST_SUM


def spread_share(node: Node) -> float | None:
    """If the node gives every row of its output the same share of one row of floats, that share."""
    op = node.op
    if not isinstance(op, ops.Broadcast | ops.AveragePoolGrad) or node.epilogue.onto or node.epilogue.clamp:
        return None
    (x,), y = node.inputs, node.output
    if x.dtype != "float32" or not x.rank or Layout.of(x) != Layout(1, y.shape[-1]):
        return None
    if isinstance(op, ops.Broadcast):
        return 1.0
    return 1 / op.window.taps if op.window.size == y.shape[1:3] and op.window.padding == ops.NO_PADDING else None


def pack(node: Node, op: Op, isa: InstructionSet) -> Kernel | None:
    """Finds each channel's step, converts the rows, and puts the steps behind them."""
    (x,), y = node.inputs, node.output
    if not isinstance(y, Packed):
        return None
    target = Layout.of(y)
    scanning, copying = 40 + 14 * target.rows, 20 + 36 * target.pitch
    scans, copies = Cut.even(target.pitch, UNIT_CYCLES // scanning), Cut.even(target.rows, UNIT_CYCLES // copying)
    return Kernel(
        "int8/pack",
        {"x": x},
        {"y": y},
        PackParams(target, scans, copies),
        units=scans.units + copies.units + 1,
        cycles=100 + max(scans.each * scanning, copies.each * copying),
        shape=dims(target.rows, target.channels),
        headers=HEADERS,
        scratch={"steps": Tensor("steps", (target.pitch,), "uint32")},
        in_place=(x,) if target.pitch <= 2 * target.channels else (),
        label="pack",
    )


def spread(node: Node, op: Op, isa: InstructionSet) -> Kernel | None:
    share = spread_share(node)
    if share is None or not isinstance(node.output, Packed) or not can_gate_packed(node):
        return None
    target = Layout.of(node.output)
    blocks = Cut.even(target.rows, _SPREAD_ROWS)
    return Kernel(
        "int8/spread",
        {"x": node.inputs[0]},
        {"y": node.output},
        SpreadParams(target, blocks, share),
        units=target.quads * blocks.units,
        cycles=200 + 15 * blocks.each + row_cycles(node, blocks.each),
        shape=dims(target.rows, target.channels),
        headers=HEADERS,
        scratch={"sums": Tensor("sums", (blocks.each, 4), "int32")},
        stack=STACK,
    )


def gate(node: Node, op: Op, isa: InstructionSet) -> Kernel | None:
    if not (isinstance(node.output, Packed) and is_gate_of_bits(node)):
        return None
    layout, reads = Layout.of(node.output), named("dy gate", node.inputs)
    cycles, shape = 40 + 36 * layout.pitch, dims(layout.rows, layout.channels)
    params, writes = RowsParams(layout), {"y": node.output}
    return Kernel("int8/packed_gate", reads, writes, params, layout.rows, cycles, shape, HEADERS, {}, node.inputs[:1])


def sum_of_rows(node: Node, op: Op, isa: InstructionSet) -> Kernel | None:
    (dy,) = node.inputs
    if not isinstance(dy, Packed):
        return None
    layout = Layout.of(dy)
    cycles, shape = 60 + 18 * layout.rows + 4 * STORE_CYCLES, dims(layout.rows, layout.channels)
    writes = {"y": node.output}
    return Kernel("int8/packed_sum", {"dy": dy}, writes, RowsParams(layout), layout.quads, cycles, shape, HEADERS)
