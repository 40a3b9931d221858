"""Checks a run on strips of rows by following the rows forwards, where the planner worked backwards."""

from dataclasses import dataclass, replace

from gradlet.ir import Node, Tensor
from gradlet.ops import Count, Frames, MaxPool, Pad, PutRows, RowLoop, Rows, Slice, SlideRows, TakeRows, Windowed


@dataclass(frozen=True)
class _Strip:
    of: Tensor
    start: int
    step: int
    count: int
    fill: float | None
    """What it holds in rows outside the tensor, if that is known."""


def validate_rows(loop: Node, op: RowLoop, trips: int) -> None:
    """Raises AssertionError unless each layer sees the rows and padding that it would see in the whole tensor."""
    outer = dict(zip(op.body.inputs, loop.inputs, strict=True))
    finals = dict(zip(op.body.outputs, loop.outputs, strict=True))
    strips: dict[Tensor, _Strip] = {}
    for node in op.body.nodes:
        step = node.op
        if node.output in op.layers:
            strips[node.output] = _through_layer(node, op.layers[node.output], strips)
        elif isinstance(step, TakeRows):
            rows, x = step.rows, outer.get(node.inputs[0], node.inputs[0])
            _expect(rows.extent == x.shape[rows.axis], node, "mistakes its tensor's height")
            strips[node.output] = _Strip(x, rows.start, rows.step, rows.count, step.fill)
        elif isinstance(step, SlideRows):
            strip, height = _arriving(node, step.rows, strips), node.output.shape[step.rows.axis]
            strips[node.output] = replace(strip, start=strip.start + strip.count - height, count=height, fill=step.fill)
        elif isinstance(step, PutRows):
            strip = _arriving(node, step.rows, strips)
            _expect(finals[node.output] is strip.of, node, "puts rows into another tensor")
            _expect(strip.start + trips * strip.step >= step.rows.extent, node, "stops short of the last row")
        elif isinstance(step, Slice):
            strip = strips[node.inputs[0]]
            (taken,) = (r for r, extent in zip(step.ranges, node.inputs[0].shape, strict=True) if len(r) < extent)
            strips[node.output] = replace(strip, start=strip.start + taken.start, count=len(taken))
        else:
            _expect(step == Count(1) and node is op.body.nodes[-1], node, "does not belong in a loop over strips")


def _arriving(node: Node, rows: Rows, strips: dict[Tensor, _Strip]) -> _Strip:
    strip = strips[node.inputs[1]]
    found = Rows(rows.axis, strip.start, strip.step, strip.count, strip.of.shape[rows.axis])
    _expect(rows == found and strip.step == strip.count, node, "is given other rows than it expects")
    _expect(strip.start <= 0, node, "misses the first row")
    return strip


def _through_layer(node: Node, whole: Node, strips: dict[Tensor, _Strip]) -> _Strip:
    (axis,) = (a for a, extent in enumerate(whole.output.shape) if node.output.shape[a] != extent)
    count, op = node.output.shape[axis], whole.op
    span, stride, before, after, fill = 1, 1, 0, 0, 0.0
    if isinstance(op, Windowed):
        span, stride, before = op.window.span[axis - 1], op.window.stride[axis - 1], op.window.padding[axis - 1][0]
    elif isinstance(op, Frames):
        span, stride = op.size, op.step
    elif isinstance(op, Pad | Slice):
        before, fill = (op.ranges[axis].start, op.value) if isinstance(op, Pad) else (-op.ranges[axis].start, 0.0)
    if isinstance(op, Windowed | Pad):
        after = (whole.output.shape[axis] - 1) * stride + span - before - whole.inputs[0].shape[axis]
    found = set()
    for part, x in zip(node.inputs, whole.inputs, strict=True):
        if strip := strips.get(part):
            is_padding = strip.fill is not None and (
                strip.fill < -1e38 if isinstance(op, MaxPool) else strip.fill == fill
            )
            _expect(strip.of is x, node, "reads rows of another tensor")
            _expect(max(before, after) <= 0 or is_padding, node, "reads other values than its padding")
            fits = (strip.start + before) % stride == 0 and strip.count == (count - 1) * stride + span
            _expect(fits and strip.step == count * stride, node, "reads rows that give no rows of its output")
            found.add((strip.start + before) // stride)
    _expect(len(found) == 1, node, "combines different rows")
    return _Strip(whole.output, found.pop(), count, count, None)


def _expect(condition: object, node: Node, problem: str) -> None:
    if not condition:
        raise AssertionError(f"invalid memory plan: {type(node.op).__name__} of {node.source} {problem}")
