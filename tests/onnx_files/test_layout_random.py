"""The layout pass on seeded random graphs: whatever it does, the values stay the same."""

import numpy as np
import pytest

from gradlet.ir import Builder, Origin, Source, Tensor, constant
from gradlet.ir.check import check
from gradlet.ir.execute import execute
from gradlet.ops.compose import apply, pad, reshape, softmax, transpose
from gradlet.ops.elementwise import RELU
from gradlet.ops.linear import Dense, MatMul
from gradlet.ops.movement import Concat, Gather, Reshape, Slice, Transpose
from gradlet.ops.reduce import ArgMax, Broadcast, Reduce
from gradlet.passes.layout import settle_layout


def weight(rng, *shape):
    data = rng.normal(size=shape).astype(np.float32)
    return Tensor("weight", shape, data=data, origin=Origin("weight", (0, 0, 0)))


def random_shape(rng, size):
    extents = [1] * int(rng.integers(1, 5))
    for factor in range(2, size + 1):
        while size % factor == 0:
            extents[rng.integers(len(extents))] *= factor
            size //= factor
    return extents


def random_step(rng, builder, x, earlier):
    axis = int(rng.integers(x.rank))
    twins = [tensor for tensor in earlier if tensor.shape == x.shape]
    twin = twins[rng.integers(len(twins))]
    match int(rng.integers(19)):
        case 0 | 1:
            return reshape(builder, x, random_shape(rng, x.size))
        case 2:
            return builder.add(RELU, x)
        case 3:
            return apply(builder, "sub", x, twin)
        case 4:
            return apply(builder, "mul", weight(rng, *(n if rng.random() < 0.5 else 1 for n in x.shape[axis:])), x)
        case 5:
            return builder.add(Concat(axis), x, twin, weight(rng, *x.shape))
        case 6:
            return builder.add(Slice(tuple(range(n)[:: rng.choice([1, 1, 2, -1])] for n in x.shape)), x)
        case 7:
            return pad(builder, x, rng.integers(0, 2, (x.rank, 2)).tolist(), value=0.5)
        case 8:
            return builder.add(Gather(axis), x, constant(rng.integers(0, x.shape[axis], (2, 3)[: rng.integers(3)])))
        case 9:
            return builder.add(Reduce("mean", (axis,), keep=bool(rng.integers(2))), x)
        case 10:
            return builder.add(Dense(), x, weight(rng, 6, x.shape[-1]), weight(rng, 6))
        case 11 if x.rank > 1:
            return builder.add(MatMul(transpose_b=True), x, twin)
        case 12:
            return builder.add(Broadcast((2, *(3 if n == 1 else n for n in x.shape))), x)
        case 13:
            return softmax(builder, x, axis)
        case 14:
            return builder.add(Gather(0), weight(rng, x.shape[axis]), builder.add(ArgMax(axis), x))
    return transpose(builder, x, rng.permutation(x.rank))


def random_graph(rng):
    builder = Builder()
    x = Tensor("x", tuple(rng.choice([1, 2, 3, 4], rng.integers(2, 5)).tolist()))
    tensors = [x]
    for index in range(14):
        builder.source = Source(index, "op", "")
        recent = tensors[-1] if rng.random() < 0.8 else tensors[rng.integers(len(tensors))]
        result = random_step(rng, builder, recent, tensors)
        if 0 < result.rank < 6 and result.size < 600:
            tensors.append(result)
    return builder.graph([x], [tensors[-1], *(tensors[k] for k in rng.integers(len(tensors), size=2))]).pruned()


def parameters(graph):
    return {tensor for node in graph.nodes for tensor in node.inputs if tensor.origin}


@pytest.mark.parametrize("seed", range(4))
def test_values_interface_and_parameters_are_kept(seed):
    rng = np.random.default_rng(seed)
    for _ in range(150):
        graph = random_graph(rng)
        settled = check(settle_layout(graph))
        assert (settled.inputs, settled.outputs) == (graph.inputs, graph.outputs)
        assert parameters(settled) == parameters(graph)
        assert all(node.source for node in settled.nodes)
        work = [[n.source for n in g.nodes if not isinstance(n.op, Reshape | Transpose)] for g in (graph, settled)]
        assert work[0] == work[1]
        feed = {graph.inputs[0]: rng.normal(size=graph.inputs[0].shape)}
        expected, found = execute(graph, feed), execute(settled, feed)
        for output in graph.outputs:
            np.testing.assert_allclose(found[output], expected[output], rtol=1e-9, atol=1e-9, strict=True)
