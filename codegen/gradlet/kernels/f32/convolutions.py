"""Float convolutions, depthwise layers and average pools as products, in each direction."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gradlet.ir import Node, Shape
from gradlet.kernels.f32.product import Block, Product, Strides, simplified
from gradlet.kernels.f32.products import product_kernel
from gradlet.kernels.f32.spans import Axis, Span, by_pixel, by_place, by_tap
from gradlet.kernels.f32.tiling import choose_tiling
from gradlet.kernels.kernel import USUAL_STEPS, Kernel, kernel_for
from gradlet.kernels.nest import Nest, nest
from gradlet.ops.conv import Conv, ConvTranspose, ConvWeightGrad, Depthwise, DepthwiseInputGrad, DepthwiseWeightGrad
from gradlet.ops.pool import AveragePool, AveragePoolGrad
from gradlet.ops.window import Window
from gradlet.targets.cores import Target


@dataclass(frozen=True)
class _Layer:
    """A depthwise layer is a convolution with a group per input, whose weight has its outputs innermost."""

    window: Window
    image: Shape
    outputs: int
    groups: int
    is_depthwise: bool

    @property
    def axes(self) -> tuple[Axis, Axis]:
        return Axis.both(self.window, self.image)

    @property
    def is_lanewise(self) -> bool:
        """Whether the channels are the product's columns. Otherwise each group is a product of its own."""
        return self.is_depthwise and self.outputs == self.groups

    @property
    def depth(self) -> int:
        return self.image[3] // self.groups

    @property
    def per_group(self) -> int:
        return self.outputs // self.groups

    @property
    def pixel(self) -> tuple[int, int]:
        """Floats from one to the next, along each axis. So are `place` and `tap`."""
        return self.image[2] * self.image[3], self.image[3]

    @property
    def place(self) -> tuple[int, int]:
        return self.axes[1].places * self.outputs, self.outputs

    @property
    def tap(self) -> tuple[int, int]:
        step = self.outputs if self.is_depthwise else self.depth
        return self.window.size[1] * step, step

    @property
    def filter(self) -> int:
        """Floats from one output's weights to the next one's."""
        return 1 if self.is_depthwise else self.window.taps * self.depth

    def offsets(self, down: Span, along: Span) -> tuple[int, int, int]:
        """Into the image, the result and the weight."""
        return (
            down.pixel * self.pixel[0] + along.pixel * self.pixel[1],
            down.place * self.place[0] + along.place * self.place[1],
            down.tap * self.tap[0] + along.tap * self.tap[1],
        )

    def repeats(self, image: str, result: str, weight: str, images: int) -> Nest:
        """Over images and groups. The names say which of the product's arrays each is."""
        strides = {
            image: (self.image[1] * self.pixel[0], self.depth),
            result: (self.axes[0].places * self.place[0], self.per_group),
            weight: (0, self.per_group * self.filter),
            "bias": (0, self.per_group),
        }
        return nest((images, 1 if self.is_lanewise else self.groups), strides)

    def channelwise(self, product: Product) -> Product:
        if not self.is_lanewise:
            return product
        return replace(product, columns=self.outputs, column=Strides(1, 1, 1), kind="lanewise")


def _layer(op: object, window: Window, image: Shape, outputs: int) -> _Layer:
    if isinstance(op, Conv | ConvTranspose | ConvWeightGrad):
        return _Layer(window, image, outputs, op.groups, False)
    return _Layer(window, image, outputs, image[3], True)


def _forward(layer: _Layer) -> Product:
    blocks = []
    for down, along in itertools.product(*map(by_place, layer.axes)):
        x, y, w = layer.offsets(down, along)
        blocks.append(_block(Strides(x, w, y), down.count, along.count, (down.terms, along.terms, layer.depth)))
    taps = [Strides(axis.dilation * layer.pixel[n], layer.tap[n]) for n, axis in enumerate(layer.axes)]
    line, row = (Strides(axis.stride * layer.pixel[n], 0, layer.place[n]) for n, axis in enumerate(layer.axes))
    repeats, column = layer.repeats("a", "y", "b", layer.image[0]), Strides(0, layer.filter, 1)
    return layer.channelwise(
        Product(tuple(blocks), (*taps, Strides(1, 1)), layer.per_group, column, row, line, repeats)
    )


def _input_grad(layer: _Layer, density: float = 1.0) -> Product:
    blocks = []
    for down, along in itertools.product(*map(by_pixel, layer.axes)):
        dx, dy, w = layer.offsets(down, along)
        blocks.append(_block(Strides(dy, w, dx), down.count, along.count, (down.terms, along.terms, layer.per_group)))
    taps = [
        Strides(axis.place_step * layer.place[n], -axis.tap_step * layer.tap[n]) for n, axis in enumerate(layer.axes)
    ]
    line, row = (Strides(layer.place[n], 0, axis.stride * layer.pixel[n]) for n, axis in enumerate(layer.axes))
    repeats, levels = layer.repeats("y", "a", "b", layer.image[0]), (*taps, Strides(1, layer.filter))
    return layer.channelwise(
        Product(tuple(blocks), levels, layer.depth, Strides(0, 1, 1), row, line, repeats, density=density)
    )


def _weight_grad(layer: _Layer, density: float) -> Product:
    """Rows are outputs. Columns are inputs, and run on through a line of taps if those all meet the same places."""
    (rows, columns), spans = layer.axes, by_tap(layer.axes[1])
    is_run = len(spans) == layer.groups == columns.dilation == 1 and not layer.is_depthwise
    blocks = []
    for down, along in itertools.product(_singly(by_tap(rows), rows), spans if is_run else _singly(spans, columns)):
        x, dy, dw = layer.offsets(down, along)
        blocks.append(_block(Strides(dy, x, dw), 1, layer.per_group, (layer.image[0], down.terms, along.terms)))
    images = Strides(rows.places * layer.place[0], rows.pixels * layer.pixel[0])
    places = [Strides(layer.place[n], axis.stride * layer.pixel[n]) for n, axis in enumerate(layer.axes)]
    width, row = layer.depth * (columns.taps if is_run else 1), Strides(1, 0, layer.filter)
    product = Product(tuple(blocks), (images, *places), width, Strides(0, 1, 1), row, density=density)
    return layer.channelwise(replace(product, repeats=layer.repeats("b", "a", "y", 1)))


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


@kernel_for(Conv, Depthwise, priority=1, epilogue=USUAL_STEPS)
def conv(node: Node, op: Conv | Depthwise, target: Target) -> Kernel:
    layer = _layer(op, op.window, node.inputs[0].shape, node.output.shape[3])
    reads = dict(zip(("a", "b", "bias"), node.inputs, strict=False))
    return product_kernel(node, _forward(layer), reads, target, "depthwise" if layer.is_depthwise else "conv")


@kernel_for(ConvTranspose, DepthwiseInputGrad, priority=1, epilogue=USUAL_STEPS)
def conv_input_grad(node: Node, op: ConvTranspose | DepthwiseInputGrad, target: Target) -> Kernel:
    dy, weight = node.inputs
    layer = _layer(op, op.window, op.to, dy.shape[3])
    label = "depthwise_dx" if layer.is_depthwise else "conv_dx"
    return product_kernel(node, _input_grad(layer, op.density), {"a": dy, "b": weight}, target, label)


@kernel_for(ConvWeightGrad, DepthwiseWeightGrad, priority=1, epilogue=USUAL_STEPS)
def conv_weight_grad(node: Node, op: ConvWeightGrad | DepthwiseWeightGrad, target: Target) -> Kernel:
    """With few inputs, as in a first layer, the outputs make better columns."""
    x, dy = node.inputs
    layer = _layer(op, op.window, x.shape, dy.shape[3])
    product, reads = _weight_grad(layer, op.density), {"a": dy, "b": x}
    if product.is_matrix and target.fpu:
        usual, other = (choose_tiling(simplified(each), target) for each in (product, _transposed(product)))
        if other.expected_cost() < 0.9 * usual.expected_cost():
            product, reads = _transposed(product), {"a": x, "b": dy}
    return product_kernel(node, product, reads, target, "depthwise_dw" if layer.is_depthwise else "conv_dw")


@kernel_for(AveragePool, AveragePoolGrad, priority=1, epilogue=USUAL_STEPS)
def average_pool(node: Node, op: AveragePool | AveragePoolGrad, target: Target) -> Kernel | None:
    """Only where every window has the same divisor."""
    (x,), is_forward = node.inputs, isinstance(op, AveragePool)
    if op.counted != op.window.padding:
        return None
    layer = _layer(op, op.window, x.shape if is_forward else node.output.shape, x.shape[3])
    product = _unweighted(_forward(layer) if is_forward else _input_grad(layer))
    label = "average_pool" if is_forward else "average_pool_dx"
    return product_kernel(node, product, {"a": x}, target, label, 1 / op.window.taps)
