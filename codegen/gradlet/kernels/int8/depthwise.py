"""Int8 depthwise convolutions."""

from __future__ import annotations

import numpy as np

from gradlet.ir import Node, Shape, Tensor, constant
from gradlet.kernels.int8.layers import product
from gradlet.kernels.int8.tiling import (
    MOST_VECTOR_SUMS,
    Rescaling,
    bias_of,
    blocks,
    geometry,
    on_target,
    rescaling_of,
    size_table,
    tunable_form,
    tuned_headers,
)
from gradlet.kernels.kernel import USUAL_STEPS, Kernel, kernel_for
from gradlet.ops.conv import Depthwise
from gradlet.ops.window import NO_PADDING, Window
from gradlet.targets.cores import Target

_MOST_UNROLLED_TAPS = 9
_MOST_LINE_BYTES = 4096
_LONGEST_RUN = 4


@kernel_for(Depthwise, priority=2, epilogue=USUAL_STEPS, quantized=True)
def depthwise(node: Node, op: Depthwise, target: Target) -> Kernel | None:
    if not (form := tunable_form(node)):
        return None
    (x, weight), y, window = node.inputs[:2], node.output, op.window
    inputs, outputs = x.shape[3], y.shape[3]
    if inputs == 1 and outputs > 1 and weight.data is not None:
        rows = constant(weight.data.reshape(-1, outputs).T, weight.name)
        return product(node, form, rows, window, x.shape, target)
    if outputs < 4 or (inputs < outputs and outputs // inputs % 4) or not _always_meets(window, x.shape):
        return None
    tile = 8 if target.helium and inputs == outputs >= 8 else 4
    rescaling, tables = rescaling_of(node, form, target.dsp and tile == 4)
    is_unrolled, has_short_rows = window.taps <= _MOST_UNROLLED_TAPS, window.size[1] <= _MOST_UNROLLED_TAPS
    tap_cycles = 12 + 5 * (inputs < outputs) + 8 * (not has_short_rows)
    tile_cycles = 35 + tile * rescaling.cycles + window.taps * tap_cycles + 14 * window.size[0]
    params = geometry(window, x.shape) | blocks(outputs, tile, tile_cycles, MOST_VECTOR_SUMS if tile == 8 else None)
    params |= {"rescaling": rescaling, "is_unrolled": is_unrolled, "has_short_rows": has_short_rows}
    delay = _delay(window, x, y) if outputs % tile == 0 else 0
    scratch = {"ring": Tensor("ring", (delay, outputs), "int8")} if delay else {}
    if tile == 8:
        scratch["sums"] = Tensor("sums", (params["block"],), "uint32")
    return Kernel(
        "int8/depthwise",
        {
            "x": x,
            "w": weight,
            "bias": bias_of(form),
            **tables,
            "layer": size_table(form, window, x.shape, y.shape, delay),
        },
        {"y": y},
        params,
        scratch=scratch,
        in_place=(x,) if delay else (),
        units=(y.size // outputs + delay) * params["blocks"],
        cycles=on_target(160 + params["block"] // tile * (tile_cycles + 10 * bool(delay)), target),
        headers=tuned_headers(target),
    )


@kernel_for(Depthwise, priority=3, epilogue=USUAL_STEPS, quantized=True)
def paired_depthwise(node: Node, op: Depthwise, target: Target) -> Kernel | None:
    """Halves the multiplications by copying rows out in pairs first, where the image is large enough to repay that."""
    (x, weight), y, window = node.inputs[:2], node.output, op.window
    channels, (_, rows, columns, _) = x.shape[3], y.shape
    fits = y.shape[3] == channels >= 4 and window.dilation == (1, 1) and window.size[1] <= _MOST_UNROLLED_TAPS
    if not (fits and target.dsp and not target.helium and _always_meets(window, x.shape)):
        return None
    phases, span = 1 + window.stride[0] % 2, (columns - 1) * window.stride[1] + window.size[1]
    pairs = (window.size[0] + phases) // 2
    lines = Tensor("lines", (pairs, span, 4), "uint32")
    if lines.nbytes > _MOST_LINE_BYTES or not (form := tunable_form(node)):
        return None
    rescaling, tables = rescaling_of(node, form, True)

    def row_cycles(run: int) -> int:
        loads = sum(len(fresh) + 2 for _, fresh in _schedule(window, run))
        per_run = 20 + run * rescaling.cycles + pairs * (4 + 6 * (pairs > 2) + loads + run * window.size[1])
        return 4 * (36 + -(-columns // run) * per_run)

    run = min(range(1, (columns if columns <= _LONGEST_RUN + 1 else _LONGEST_RUN) + 1), key=row_cycles)
    copying = 75 + 21 * min(x.shape[2], span)
    opening = 110 + (pairs - 1) * copying + phases * pairs * (75 + 21 * window.size[1])
    band = 2 if window.stride[0] == 1 else 1
    steps, copies = -(-rows // band), -(-band * window.stride[0] // 2)
    computing = 140 + 12 * pairs + copies * copying
    if opening + steps * computing + rows * row_cycles(run) > _direct_cycles(window, x, y, rescaling):
        return None
    groups = -(-channels // 4)
    params = geometry(window, x.shape) | {"rescaling": rescaling, "groups": groups, "pairs": pairs, "phases": phases}
    params |= {"run": run, "is_ragged": columns % run > 0, "schedule": _schedule(window, run), "skips": pairs > 2}
    params["band"] = band
    replaces_input = (x.shape, x.dtype, window.stride) == (y.shape, y.dtype, (1, 1)) and channels % 4 == 0
    return Kernel(
        "int8/paired_depthwise",
        {"x": x, "w": weight, "bias": bias_of(form), **tables, "layer": size_table(form, window, x.shape, y.shape)},
        {"y": y},
        params,
        scratch={"lines": lines, "taps": Tensor("taps", (phases, pairs, window.size[1], 4), "uint32")},
        in_place=(x,) if replaces_input else (),
        units=x.shape[0] * groups * (steps + 1),
        cycles=max(opening + lines.nbytes // 2, computing + min(band, rows) * row_cycles(run)) * 9 // 8,
        stack=4 * pairs,
        label="int8_depthwise",
        headers=tuned_headers(target),
    )


def _schedule(window: Window, run: int) -> list[tuple[int, list[int]]]:
    """Columns of taps in an order that keeps few inputs alive, each with the inputs that it is the first to meet."""
    stride, loaded, steps = window.stride[1], set[int](), []
    for tap in sorted(range(window.size[1]), key=lambda column: column % stride):
        steps.append((tap, [column for column in range(tap, tap + run * stride, stride) if column not in loaded]))
        loaded.update(steps[-1][1])
    return steps


def _direct_cycles(window: Window, x: Tensor, y: Tensor, rescaling: Rescaling) -> float:
    """About what four channels of one image cost the kernel that reads them where they lie, and passes over padding."""
    met = []
    for axis in (0, 1):
        starts = np.arange(y.shape[1 + axis]) * window.stride[axis] - window.padding[axis][0]
        met.append(int((np.minimum(starts + window.size[axis], x.shape[1 + axis]) - np.maximum(starts, 0)).sum()))
    per_pixel = 30 + 4 * rescaling.cycles + 400 / x.shape[3]
    return y.shape[1] * y.shape[2] * per_pixel + met[0] * (11 * met[1] + 12 * y.shape[2])


def _always_meets(window: Window, x: Shape) -> bool:
    """Whether every window has a tap inside the image."""
    return window.padding == NO_PADDING or all(
        max(window.padding[axis]) < window.span[axis] and window.dilation[axis] <= x[1 + axis] for axis in (0, 1)
    )


def _delay(window: Window, x: Tensor, y: Tensor) -> int:
    """How many pixels late results must be written for them to replace the input, or 0 if that saves too little."""
    if (x.shape, x.dtype, window.stride) != (y.shape, y.dtype, (1, 1)):
        return 0
    delay = window.padding[0][0] * x.shape[2] + window.padding[1][0] + 1
    return delay if 4 * delay * x.shape[3] <= x.size else 0
