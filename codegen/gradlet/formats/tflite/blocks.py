"""Ops that move blocks of an image into its depth or batch, and the dilated convolutions that are spelled with them."""

import math

from gradlet.formats.shapes import regroup
from gradlet.formats.tflite.layers import convolution_parts, convolve
from gradlet.formats.tflite.scope import Call, Translator
from gradlet.formats.tflite.subgraph import Operator, Subgraph
from gradlet.ir import Shape, Tensor, require
from gradlet.ops import NO_PADDING, Pair, Window
from gradlet.ops.compose import pad, reshape

_RESHAPES = ("EXPAND_DIMS", "RESHAPE", "SQUEEZE")
_CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D")
_LONGEST_CHAIN = 8


def _space_to_depth(call: Call) -> Tensor:
    x, block = call.input(0), call.options("SpaceToDepthOptions").blockSize
    require(x.rank == 4 and block > 0, f"blocks of {block} do not fit {list(x.shape)}")
    batch, rows, columns, depth = x.shape[0], x.shape[1] // block, x.shape[2] // block, x.shape[3]
    split = (batch, rows, block, columns, block, depth)
    return regroup(call.builder, x, split, (0, 1, 3, 2, 4, 5), (batch, rows, columns, block * block * depth))


def _depth_to_space(call: Call) -> Tensor:
    x, block = call.input(0), call.options("DepthToSpaceOptions").blockSize
    require(x.rank == 4 and block > 0, f"blocks of {block} do not fit {list(x.shape)}")
    batch, rows, columns, depth = *x.shape[:3], x.shape[3] // block**2
    split = (batch, rows, columns, block, block, depth)
    return regroup(call.builder, x, split, (0, 1, 3, 2, 4, 5), (batch, rows * block, columns * block, depth))


def _blocks(call: Call, x: Tensor) -> tuple[list[int], list[Pair]]:
    """The block's extents, and the padding or cropping of each spatial axis."""
    require(x.rank in (3, 4), f"expected 3 or 4 dimensions, not {list(x.shape)}")
    block, margins = call.ints(1, x.rank - 2), call.pairs(2, x.rank - 2)
    require(min(block) > 0 and min(map(min, margins)) >= 0, "its blocks must be positive and its margins not negative")
    return block, margins


def _space_to_batch(call: Call) -> Tensor:
    x = call.input(0)
    block, pads = _blocks(call, x)
    x = pad(call.builder, x, [(0, 0), *pads, (0, 0)])
    batch, *space, depth = x.shape
    coarse = [extent // size for extent, size in zip(space, block, strict=True)]
    split = (batch, *(extent for pair in zip(coarse, block, strict=True) for extent in pair), depth)
    order = (2, 0, 1, 3) if x.rank == 3 else (2, 4, 0, 1, 3, 5)
    return regroup(call.builder, x, split, order, (batch * math.prod(block), *coarse, depth))


def _batch_to_space(call: Call) -> Tensor:
    x = call.input(0)
    block, crops = _blocks(call, x)
    batch, coarse, depth = x.shape[0] // math.prod(block), x.shape[1:-1], x.shape[-1]
    space = [extent * size for extent, size in zip(coarse, block, strict=True)]
    require(all(sum(crop) < extent for crop, extent in zip(crops, space, strict=True)), "it crops everything away")
    order = (1, 2, 0, 3) if x.rank == 3 else (2, 3, 0, 4, 1, 5)
    y = regroup(call.builder, x, (*block, batch, *coarse, depth), order, (batch, *space, depth))
    return pad(call.builder, y, [(0, 0), *((-before, -after) for before, after in crops), (0, 0)])


def _dilation_chain(graph: Subgraph, start: Operator) -> list[Operator]:
    """The ops after a SPACE_TO_BATCH_ND up to its BATCH_TO_SPACE_ND, if they are one convolution among reshapes."""
    chain = [start]
    while chain[-1].kind != "BATCH_TO_SPACE_ND":
        link = chain[-1].outputs[0]
        reader = graph.sole_reader(link)
        if not reader or reader.inputs[0] != link or not reader.outputs or len(chain) > _LONGEST_CHAIN:
            return []
        chain.append(reader)
    if any(len(operator.outputs) > 1 for operator in chain):
        return []
    others = [operator.kind for operator in chain[1:-1] if operator.kind not in _RESHAPES]
    return chain[1:] if len(others) == 1 and others[0] in _CONVOLUTIONS else []


def _dilate(call: Call, chain: list[Operator]) -> bool:
    """Emits the chain as one dilated convolution, if that is what it computes."""
    scope = call.scope
    start, end = call.operator, chain[-1]
    conv = next(operator for operator in chain if operator.kind in _CONVOLUTIONS)
    if sum(operator.kind == start.kind for operator in scope.graph.needed_for(end.outputs, scope.values)) > 1:
        return False
    # The literal translation checks the chain, and gives the shapes along it.
    trial = scope.scratch()
    trial.values[start.outputs[0]] = batched = _space_to_batch(Call(trial, start))
    result = trial.result(end.outputs[0])
    image, convolved, squeezed = map(trial.result, (conv.inputs[0], conv.outputs[0], end.inputs[0]))
    window, _ = convolution_parts(Call(trial, conv), image)
    x = call.input(0)
    if (window.stride, window.dilation, window.padding) != ((1, 1), (1, 1), NO_PADDING) or squeezed.rank != x.rank:
        return False
    block, pads = _blocks(call, x)
    end_block, crops = _blocks(Call(trial, end), squeezed)
    if block != end_block or (image.dtype, image.quant) != (x.dtype, x.quant) or convolved.quant != result.quant:
        return False
    margins = [(before - cut[0], after - cut[1]) for (before, after), cut in zip(pads, crops, strict=True)]
    # A sequence is convolved as an image of one row, or of one column.
    new_axis = 1 if image.shape[1] == 1 and window.size[0] == 1 else 2

    def as_image(shape: Shape) -> Shape:
        return shape if len(shape) == 4 else (*shape[:new_axis], 1, *shape[new_axis:])

    if (image.shape, convolved.shape) != (as_image(batched.shape), as_image(squeezed.shape)):
        return False
    if x.rank == 3:
        block.insert(new_axis - 1, 1)
        margins.insert(new_axis - 1, (0, 0))
    scope.compute(conv.inputs[1:])
    scope.enter(conv)
    x = reshape(call.builder, x, as_image(x.shape))
    x = pad(call.builder, x, [(0, 0), *((min(before, 0), min(after, 0)) for before, after in margins), (0, 0)])
    rows, columns = ((max(before, 0), max(after, 0)) for before, after in margins)
    layer = Call(scope, conv)
    _, (weight, *bias) = convolution_parts(layer, image)
    # The converter gives the convolution a bias of zeros, and adds the layer's own afterwards.
    bias = [vector for vector in bias if vector.data is None or vector.data.any()]
    y = convolve(layer, x, Window(window.size, (1, 1), (block[0], block[1]), (rows, columns)), [weight, *bias])
    scope.enter(end)
    scope.values[end.outputs[0]] = reshape(call.builder, y, result.shape)
    scope.fused.update([start, *chain])
    return True


def _space_to_batch_or_dilation(call: Call) -> list[Tensor]:
    chain = _dilation_chain(call.scope.graph, call.operator)
    return [] if chain and _dilate(call, chain) else [_space_to_batch(call)]


OPERATORS: dict[str, Translator] = {
    "BATCH_TO_SPACE_ND": _batch_to_space,
    "DEPTH_TO_SPACE": _depth_to_space,
    "SPACE_TO_BATCH_ND": _space_to_batch_or_dilation,
    "SPACE_TO_DEPTH": _space_to_depth,
}
