"""The backward pass of quantised depthwise layers, through a padded plane: of one channel in integers, skipping zero
gradients, or with vectors of four channels in floats."""

import math
from dataclasses import replace

from gradlet.ir import Node, Op, Tensor
from gradlet.kernels.epilogue import has_gate_of_bits
from gradlet.kernels.geometry import Geometry
from gradlet.kernels.int8 import backward
from gradlet.kernels.int8.backward import STORE_CYCLES, UNIT_CYCLES, BackwardParams, backward_kernel, coding_of
from gradlet.kernels.kernel import Kernel
from gradlet.kernels.units import Cut
from gradlet.targets.cores import LANES, QUAD_HEADERS, InstructionSet

_QUAD_HEADERS = (*QUAD_HEADERS, "gradlet_gradients_quad.h")
_LONGEST_UNROLLED_ROW, _LONGEST_UNROLLED_CLEAR = 12, 16


class PlaneParams(BackwardParams):
    plane: tuple[int, int]
    parts: int
    """The units that one plane takes."""
    run: int
    """Taps of a row that are written out together."""


class InputGradParams(PlaneParams):
    spreads: Cut
    copies: Cut
    copy_run: int
    same_bit: list[int]
    """Which results of such a run find their gate in the same bit of a word as the first does."""
    unrolls_clear: bool
    skips_border: bool
    largest: int
    """What the peak gradient is scaled to, so that no sum overflows."""


def _plane(layer: Geometry) -> tuple[int, int]:
    return layer.image[1] + sum(layer.window.padding[0]), layer.image[2] + sum(layer.window.padding[1])


def _fits_quads(layer: Geometry, coded: Tensor, isa: InstructionSet) -> bool:
    """With only four channels, the plane would be as large as the gradient."""
    is_regular = layer.per_group == 1 and layer.groups % LANES == 0 and layer.groups > LANES
    return isa.has_vectors and is_regular and coded.dtype == "int8"


def input_grad(node: Node, op: Op, isa: InstructionSet) -> Kernel | None:
    """Clears the plane, spreads each gradient over it, and copies it out, even over `dy`."""
    if not backward.takes_input_grad(node, depthwise=True):
        return None
    (dy, weight), layer = node.inputs, Geometry.of(node)
    (down, along), taps, plane = layer.axes, layer.window.taps, _plane(layer)
    run = along.taps if along.taps <= _LONGEST_UNROLLED_ROW else 1
    on_quads = _fits_quads(layer, weight, isa) and (has_gate_of_bits(node) or not node.epilogue.gate)
    if on_quads:
        scratch = {"plane": Tensor("plane", (*plane, LANES)), "taps": Tensor("taps", (taps, LANES))}
        clearing = 20 * taps + down.pixels * (20 + 6 * along.pixels)
    else:
        scratch = {"plane": Tensor("plane", plane, "uint32"), "peak": Tensor("peak", (1,), "uint32")}
        clearing = layer.per_group * (60 + 10 * down.places * along.places) + down.pixels * (40 + 2 * along.pixels)
    spreading = layer.per_group * (40 + along.places * (35 + 10 * taps // run + (10 if on_quads else 5) * taps))
    copying = 20 + along.pixels * STORE_CYCLES
    spreads = Cut.even(down.places, UNIT_CYCLES // spreading)
    copies = Cut.even(down.pixels, UNIT_CYCLES // copying)
    phases = clearing, spreads.each * spreading, copies.each * copying
    parts = 1 if spreads.units == copies.units == 1 and sum(phases) <= UNIT_CYCLES else 1 + spreads.units + copies.units
    params = InputGradParams(
        layer,
        coding_of(node),
        plane,
        parts,
        run,
        spreads,
        copies,
        copy_run=max(n for n in range(1, 5) if along.pixels % n == 0),
        same_bit=[
            n for n in range(4) if n * layer.groups % 32 == 0 and has_gate_of_bits(node) and not node.epilogue.onto
        ],
        unrolls_clear=along.pixels <= _LONGEST_UNROLLED_CLEAR,
        skips_border=down.dilation == 1 and 4 * max(layer.window.padding[0]) >= down.pixels and down.taps > 3,
        largest=min((2**31 - 1) // (255 * taps * layer.per_group) - 1, 1 << 20),
    )
    units = layer.image[0] * layer.groups * parts
    cycles = 200 + (sum(phases) if parts == 1 else max(phases))
    kernel = backward_kernel(node, "int8/depthwise_input_grad", params, units, cycles, scratch)
    kernel = replace(kernel, in_place=(dy,) if layer.image == layer.result else ())
    return _on_quads(kernel) if on_quads else kernel


def weight_grad(node: Node, op: Op, isa: InstructionSet) -> Kernel | None:
    """Lists the nonzero gradients, copies the input to the plane, and sums a run of taps at a time."""
    if not backward.takes_weight_grad(node):
        return None
    layer = Geometry.of(node)
    on_quads = _fits_quads(layer, node.inputs[0], isa)
    planes = (layer.image[0], *_plane(layer))
    run = max(n for n in range(1, 6 if on_quads else 8) if layer.window.size[1] % n == 0)
    if on_quads:
        lanes, parts = LANES, 1 + layer.window.taps // run
        scratch = {"plane": Tensor("plane", (*planes, LANES))}
    else:
        lanes, parts = 1, 2 + layer.window.taps // run
        scratch = {"plane": Tensor("plane", planes, "int16"), "places": Tensor("places", (2 + layer.places,), "uint32")}
        scratch["values"] = Tensor("values", (layer.places,), "int16")
    summing = layer.places * (14 + 5 * run) + lanes * run * backward.result_cycles(node)
    cycles = 300 + max(24 * math.prod(planes), 55 * layer.places, summing)
    params = PlaneParams(layer, coding_of(node), _plane(layer), parts, run)
    kernel = backward_kernel(node, "int8/depthwise_weight_grad", params, layer.result[3] * parts, cycles, scratch)
    return _on_quads(kernel) if on_quads else kernel


def _on_quads(kernel: Kernel) -> Kernel:
    headers = (*kernel.headers, *_QUAD_HEADERS)
    return replace(kernel, template=f"{kernel.template}_quads", units=kernel.units // LANES, headers=headers)
