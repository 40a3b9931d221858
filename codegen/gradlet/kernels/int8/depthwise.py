"""Int8 depthwise convolutions."""

import numpy as np

from gradlet.ir import Node, Tensor, constant
from gradlet.kernels.geometry import Geometry
from gradlet.kernels.int8 import tiling
from gradlet.kernels.int8.layers import product
from gradlet.kernels.kernel import Kernel, Params
from gradlet.kernels.units import ceil_div
from gradlet.ops import NO_PADDING, Depthwise, Window
from gradlet.targets.cores import InstructionSet

_MOST_UNROLLED_TAPS = 9
_MOST_LINE_BYTES = 4096
_LONGEST_RUN = 4
_MOST_VECTOR_LINE_BYTES = 6144
_MOST_VECTOR_TAPS = 49
_TALLEST_VECTOR_WINDOW = 31
"""A load can step over no longer a column."""


class DepthwiseParams(tiling.TiledParams):
    on_vectors: bool
    unrolls_window: bool
    unrolls_rows: bool


def direct(node: Node, op: Depthwise, isa: InstructionSet) -> Kernel | None:
    """Reads the inputs where they lie, and passes over the padding."""
    if not (form := tiling.tunable_form(node)):
        return None
    (x, weight), y, window, layer = node.inputs[:2], node.output, op.window, Geometry.of(node)
    inputs, outputs = x.shape[3], y.shape[3]
    if inputs == 1 and outputs > 1 and weight.data is not None:
        return product(node, form, constant(weight.data.reshape(-1, outputs).T, weight.name), layer, isa)
    if outputs < 4 or (inputs < outputs and layer.per_group % 4) or not _always_meets(layer):
        return None
    on_vectors = isa.has_vectors and inputs == outputs >= 8
    tile = 8 if on_vectors else 4
    unrolls = [taps <= _MOST_UNROLLED_TAPS for taps in (window.taps, window.size[1])]
    rescaling, tables = tiling.rescaling_of(node, form, isa, on_vectors)
    tap_cycles = (17 if inputs < outputs else 12) + (0 if unrolls[1] else 8)
    tile_cycles = 35 + tile * rescaling.cycles + window.taps * tap_cycles + 14 * window.size[0]
    blocks = tiling.channel_blocks(layer, tile, tile_cycles, on_vectors)
    delay = _delay(layer) if outputs % tile == 0 and _may_replace(x, y, window) else 0
    scratch = {"ring": Tensor("ring", (delay, outputs), "int8")} if delay else {}
    if on_vectors:
        scratch["sums"] = Tensor("sums", (blocks.each,), "uint32")
    return Kernel(
        "int8/depthwise",
        {"x": x, "w": weight, "bias": tiling.bias_of(form), **tables, "sizes": tiling.size_table(form, layer, delay)},
        {"y": y},
        DepthwiseParams(layer.sizeless(), rescaling, blocks, tile, on_vectors, *unrolls),
        units=(layer.places + delay) * blocks.units,
        cycles=(160 + blocks.each // tile * (tile_cycles + (10 if delay else 0))) * isa.int8_slowdown,
        shape=layer.sizeless().label,
        headers=isa.int8_headers,
        scratch=scratch,
        in_place=(x,) if delay else (),
    )


class LinedParams(Params):
    layer: Geometry
    rescaling: tiling.Rescaling


def lined(node: Node, op: Depthwise, isa: InstructionSet) -> Kernel | None:
    """Copies rows out with their padding first, so that Helium finds each window in one piece."""
    (x, weight), y, window, layer = node.inputs[:2], node.output, op.window, Geometry.of(node)
    channels, (images, rows, columns, _), (tall, wide) = x.shape[3], y.shape, window.size
    lines = Tensor("lines", ((columns - 1) * window.stride[1] + wide, tall, 8), "int16")
    fits = y.shape[3] == channels >= 8 and window.dilation == (1, 1) and lines.nbytes <= _MOST_VECTOR_LINE_BYTES
    is_small = window.taps <= _MOST_VECTOR_TAPS and tall <= _TALLEST_VECTOR_WINDOW and not isa.is_frugal
    if not (isa.has_vectors and fits and is_small and _always_meets(layer) and (form := tiling.tunable_form(node))):
        return None
    copying = 30 + 6 * lines.shape[0]
    opening = 120 + (2 * tall - 1) * (15 + 6 * wide) + tall * copying
    row_cycles = 50 + min(window.stride[0], tall) * copying + columns * (35 + 6 * window.taps)
    down, along = _taps_met(layer)
    if opening + rows * row_cycles > rows * columns * (70 + 1000 / channels) + down * (13 * along + 8 * columns):
        return None
    rescaling, tables = tiling.rescaling_of(node, form, isa, on_vectors=True)
    taps = Tensor("taps", (wide, 2 * tall - 1, 8), "int16")
    return Kernel(
        "int8/vector_depthwise",
        {"x": x, "w": weight, "bias": tiling.bias_of(form), **tables, "sizes": tiling.size_table(form, layer)},
        {"y": y},
        LinedParams(layer.sizeless(), rescaling),
        units=images * ceil_div(channels, 8) * rows,
        cycles=2 * (opening + row_cycles) + lines.nbytes // 4,
        shape=layer.sizeless().label,
        headers=isa.int8_headers,
        scratch={"lines": lines, "taps": taps, "factors": Tensor("factors", (3, 8), "int32")},
        in_place=(x,) if _may_replace(x, y, window) and channels % 8 == 0 else (),
    )


class Step(Params):
    """Loads some columns of weights and of inputs, and then does `products`, each a result of the run and a tap."""

    taps: list[int]
    columns: list[int]
    products: list[tuple[int, int]]


class PairedParams(Params):
    layer: Geometry
    rescaling: tiling.Rescaling
    pairs: int
    """Of rows, that a window meets."""
    phases: int
    unit_rows: int
    run: int
    """Neighbouring results that share their loads."""
    is_ragged: bool
    schedule: list[Step]
    skips_padding: bool
    carries_factors: bool


def paired(node: Node, op: Depthwise, isa: InstructionSet) -> Kernel | None:
    """Halves the multiplications by copying rows out in pairs first, where the image is large enough to repay that."""
    (x, weight), y, window, layer = node.inputs[:2], node.output, op.window, Geometry.of(node)
    channels, (_, rows, columns, _) = x.shape[3], y.shape
    fits = y.shape[3] == channels >= 4 and window.dilation == (1, 1) and window.size[1] <= _MOST_UNROLLED_TAPS
    if not (fits and isa.has_dsp and not isa.has_vectors and _always_meets(layer)):
        return None
    phases = 1 + window.stride[0] % 2
    span = (columns - 1) * window.stride[1] + window.size[1]
    pairs = (window.size[0] + phases) // 2
    lines = Tensor("lines", (pairs, span, 4), "uint32")
    skips = pairs > 2
    if lines.nbytes > _MOST_LINE_BYTES or not (form := tiling.tunable_form(node)):
        return None
    rescaling, tables = tiling.rescaling_of(node, form, isa)

    def row_cycles(run: int) -> int:
        loads = sum(len(step.taps) + len(step.columns) + 1 for step in _schedule(window, run))
        per_run = (
            (20 if skips else 14)
            + run * rescaling.cycles
            + pairs * ((10 if skips else 4) + loads + run * window.size[1])
        )
        return 4 * (36 + ceil_div(columns, run) * per_run)

    run = min(range(1, (columns if columns <= _LONGEST_RUN + 1 else _LONGEST_RUN) + 1), key=row_cycles)
    copying = 75 + 18 * min(x.shape[2], span)
    opening = 110 + (pairs - 1) * copying + phases * (80 + pairs * (75 + 18 * window.size[1]))
    unit_rows = 2 if window.stride[0] == 1 else 1
    parts = ceil_div(rows, unit_rows)
    computing = 140 + 12 * pairs + ceil_div(unit_rows * window.stride[0], 2) * copying
    if opening + parts * computing + rows * row_cycles(run) > _direct_cycles(layer, rescaling):
        return None
    schedule, carries = _schedule(window, run), rescaling.is_quick and not skips and not isa.is_frugal
    params = PairedParams(
        layer.sizeless(), rescaling, pairs, phases, unit_rows, run, columns % run > 0, schedule, skips, carries
    )
    taps = Tensor("taps", (phases, pairs * window.size[1] + 3 * carries, 4), "uint32")
    return Kernel(
        "int8/paired_depthwise",
        {"x": x, "w": weight, "bias": tiling.bias_of(form), **tables, "sizes": tiling.size_table(form, layer)},
        {"y": y},
        params,
        units=x.shape[0] * ceil_div(channels, 4) * (parts + 1),
        cycles=max(opening + lines.nbytes // 2, computing + min(unit_rows, rows) * row_cycles(run)) * 9 // 8,
        shape=layer.sizeless().label,
        headers=isa.int8_headers,
        scratch={"lines": lines, "taps": taps},
        in_place=(x,) if _may_replace(x, y, window) and channels % 4 == 0 else (),
        stack=4 * pairs,
    )


def _schedule(window: Window, run: int) -> list[Step]:
    """Whichever needs fewer registers: keep the inputs and go tap by tap, or keep the taps and take inputs by twos."""
    stride, taps = window.stride[1], range(window.size[1])
    columns = {(n, tap): n * stride + tap for n in range(run) for tap in taps}
    if run > len(taps) + 1:
        turns = {product: column // 2 for product, column in columns.items()}
    else:
        turns = {(n, tap): tap % stride * len(taps) + tap for n, tap in columns}
    steps: list[Step] = []
    for turn in sorted(set(turns.values())):
        products = sorted((product for product in columns if turns[product] == turn), key=columns.__getitem__)
        new_taps = {tap for _, tap in products}.difference(*(step.taps for step in steps))
        new_columns = {columns[product] for product in products}.difference(*(step.columns for step in steps))
        steps.append(Step(sorted(new_taps), sorted(new_columns), products))
    return steps


def _taps_met(layer: Geometry) -> list[int]:
    """Down and along: how many taps lie inside the image, summed over the places."""
    met = []
    for axis in layer.axes:
        starts = np.arange(axis.places) * axis.stride - axis.padding
        met.append(int((np.minimum(starts + axis.taps, axis.pixels) - np.maximum(starts, 0)).sum()))
    return met


def _direct_cycles(layer: Geometry, rescaling: tiling.Rescaling) -> float:
    """About what four channels of one image cost the direct kernel."""
    (down, along), (_, rows, columns, channels) = _taps_met(layer), layer.result
    return rows * columns * (30 + 4 * rescaling.cycles + 400 / channels) + down * (11 * along + 12 * columns)


def _always_meets(layer: Geometry) -> bool:
    """Whether every window has a tap inside the image."""
    window = layer.window
    return window.padding == NO_PADDING or all(
        max(window.padding[n]) < window.span[n] and axis.dilation <= axis.pixels for n, axis in enumerate(layer.axes)
    )


def _may_replace(x: Tensor, y: Tensor, window: Window) -> bool:
    return (x.shape, x.dtype, window.stride) == (y.shape, y.dtype, (1, 1))


def _delay(layer: Geometry) -> int:
    """How many pixels late results must be written for them to replace the input, or 0 if that saves too little."""
    down, along = layer.axes
    delay = down.padding * along.pixels + along.padding + 1
    return delay if 4 * delay <= layer.places else 0
