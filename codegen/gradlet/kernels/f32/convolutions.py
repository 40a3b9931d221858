"""Float convolutions, depthwise layers and average pools as products, in each direction."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

from gradlet.ir import Node
from gradlet.kernels.f32.product import Block, Product, Strides, simplified
from gradlet.kernels.f32.products import product_kernel
from gradlet.kernels.f32.spans import Span, by_pixel, by_place, by_tap, steps_between_meetings
from gradlet.kernels.f32.tiling import choose_tiling
from gradlet.kernels.geometry import Axis, Geometry
from gradlet.kernels.kernel import Kernel, named
from gradlet.kernels.nest import Nest, nest
from gradlet.ops import AveragePool, AveragePoolGrad, Conv, Layer, LayerGrad, Pair
from gradlet.targets.cores import InstructionSet


def _strides(layer: Geometry) -> tuple[Pair, Pair, Pair, int]:
    """Floats to the next pixel, place and tap, down and along; and to the next output's weights."""
    image, result = layer.image, layer.result
    tap, output = (result[3], 1) if layer.is_depthwise else (layer.depth, layer.terms)
    pixel = (image[2] * image[3], image[3])
    place = (result[2] * result[3], result[3])
    return pixel, place, (layer.window.size[1] * tap, tap), output


def _offsets(layer: Geometry, down: Span, along: Span) -> tuple[int, int, int]:
    """Into the image, the result and the weight."""
    pixel, place, tap, _ = _strides(layer)
    return (
        down.pixel * pixel[0] + along.pixel * pixel[1],
        down.place * place[0] + along.place * place[1],
        down.tap * tap[0] + along.tap * tap[1],
    )


def _repeated(product: Product, layer: Geometry, image: str, result: str, weight: str, images: int) -> Product:
    """For each image and group. The names say which of the product's arrays each is."""
    pixel, place, _, output = _strides(layer)
    strides = {
        image: (layer.image[1] * pixel[0], layer.depth),
        result: (layer.result[1] * place[0], layer.per_group),
        weight: (0, layer.per_group * output),
        "bias": (0, layer.per_group),
    }
    if not (layer.is_depthwise and layer.per_group == 1):
        return replace(product, repeats=nest((images, layer.groups), strides))
    # Groups of one channel lie side by side, and so can be the columns.
    repeats = nest((images, 1), strides)
    return replace(product, repeats=repeats, columns=layer.groups, column=Strides(1, 1, 1), kind="lanewise")


def _forward(layer: Geometry) -> Product:
    blocks, (pixel, place, tap, output) = [], _strides(layer)
    for down, along in itertools.product(*map(by_place, layer.axes)):
        x, y, w = _offsets(layer, down, along)
        blocks.append(_block(Strides(x, w, y), down.count, along.count, (down.terms, along.terms, layer.depth)))
    taps = [Strides(axis.dilation * pixel[n], tap[n]) for n, axis in enumerate(layer.axes)]
    line, row = (Strides(axis.stride * pixel[n], 0, place[n]) for n, axis in enumerate(layer.axes))
    product = Product(tuple(blocks), (*taps, Strides(1, 1)), layer.per_group, Strides(0, output, 1), row, line)
    return _repeated(product, layer, "a", "y", "b", layer.image[0])


def _input_grad(layer: Geometry, density: float = 1.0) -> Product:
    blocks, (pixel, place, tap, output) = [], _strides(layer)
    for down, along in itertools.product(*map(by_pixel, layer.axes)):
        dx, dy, w = _offsets(layer, down, along)
        blocks.append(_block(Strides(dy, w, dx), down.count, along.count, (down.terms, along.terms, layer.per_group)))
    steps = enumerate(map(steps_between_meetings, layer.axes))
    levels = (*(Strides(places * place[n], -taps * tap[n]) for n, (taps, places) in steps), Strides(1, output))
    line, row = (Strides(place[n], 0, axis.stride * pixel[n]) for n, axis in enumerate(layer.axes))
    product = Product(tuple(blocks), levels, layer.depth, Strides(0, 1, 1), row, line, density=density)
    return _repeated(product, layer, "y", "a", "b", layer.image[0])


def _weight_grad(layer: Geometry, density: float) -> Product:
    """Rows are outputs. Columns are inputs, and run on through a line of taps if those all meet the same places."""
    (rows, columns), spans = layer.axes, by_tap(layer.axes[1])
    is_run = len(spans) == layer.groups == columns.dilation == 1 and not layer.is_depthwise
    blocks, (pixel, place, _, output) = [], _strides(layer)
    for down, along in itertools.product(_singly(by_tap(rows), rows), spans if is_run else _singly(spans, columns)):
        x, dy, dw = _offsets(layer, down, along)
        blocks.append(_block(Strides(dy, x, dw), 1, layer.per_group, (layer.image[0], down.terms, along.terms)))
    images = Strides(rows.places * place[0], rows.pixels * pixel[0])
    places = [Strides(place[n], axis.stride * pixel[n]) for n, axis in enumerate(layer.axes)]
    width = layer.depth * (columns.taps if is_run else 1)
    row = Strides(1, 0, output)
    product = Product(tuple(blocks), (images, *places), width, Strides(0, 1, 1), row, density=density)
    return _repeated(product, layer, "b", "a", "y", 1)


def _singly(spans: Sequence[Span], axis: Axis) -> list[Span]:
    return [
        replace(span, count=1, pixel=span.pixel + n * axis.dilation, tap=span.tap + n)
        for span in spans
        for n in range(span.count)
    ]


def _block(start: Strides, lines: int, width: int, counts: tuple[int, ...]) -> Block:
    """An empty sum has no first term to point at."""
    return Block(start if all(counts) else Strides(y=start.y), lines, width, counts)


def _transposed(product: Product) -> Product:
    """Rows and columns exchanged, and a with b. Every block must be one line of the same width."""

    def swapped(strides: Strides) -> Strides:
        return Strides(strides.b, strides.a, strides.y)

    moves = product.repeats.strides
    return Product(
        tuple(replace(block, start=swapped(block.start), width=product.columns) for block in product.blocks),
        tuple(map(swapped, product.levels)),
        product.blocks[0].width,
        swapped(product.row),
        swapped(product.column),
        repeats=Nest(product.repeats.extents, {**moves, "a": moves["b"], "b": moves["a"]}),
    )


def _unweighted(product: Product) -> Product:
    return replace(
        product,
        blocks=tuple(replace(block, start=replace(block.start, b=0)) for block in product.blocks),
        levels=tuple(replace(level, b=0) for level in product.levels),
        column=Strides(1, 0, 1),
        kind="sum",
    )


def conv(node: Node, op: Layer, isa: InstructionSet) -> Kernel:
    """Passing over zero activations pays only on the M7, whose loads are cheap."""
    layer, skips = Geometry.of(node), isa.dual_issues and not isa.is_frugal
    product = replace(_forward(layer), density=op.density if skips and isinstance(op, Conv) else 1.0)
    return product_kernel(node, product, named("a b bias", node.inputs), isa, layer.label)


def input_grad(node: Node, op: LayerGrad, isa: InstructionSet) -> Kernel:
    layer = Geometry.of(node)
    return product_kernel(node, _input_grad(layer, op.density), named("a b", node.inputs), isa, layer.label)


def weight_grad(node: Node, op: LayerGrad, isa: InstructionSet) -> Kernel:
    """With few inputs, as in a first layer, the outputs make better columns."""
    (x, dy), layer = node.inputs, Geometry.of(node)
    product = _weight_grad(layer, op.density)
    reads = {"a": dy, "b": x}
    if product.is_matrix and isa.float_lanes:
        usual, other = (choose_tiling(simplified(each), isa) for each in (product, _transposed(product)))
        if other.expected_cost() < 0.9 * usual.expected_cost():
            product, reads = _transposed(product), {"a": x, "b": dy}
    return product_kernel(node, product, reads, isa, layer.label)


def average_pool(node: Node, op: AveragePool | AveragePoolGrad, isa: InstructionSet) -> Kernel | None:
    """Only where every window has the same divisor."""
    if op.counted != op.window.padding:
        return None
    layer = Geometry.of(node)
    product = _unweighted(_forward(layer) if isinstance(op, AveragePool) else _input_grad(layer))
    return product_kernel(node, product, {"a": node.inputs[0]}, isa, layer.label, 1 / op.window.taps)
