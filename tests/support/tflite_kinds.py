"""Branches, tensor lists, sparse constants, signatures and spectra for `Net`."""

import numpy as np

from support.tflite_files import Net, circle, table
from support.tflite_loops import below, row_of, while_loop


def custom(net, name, inputs, output):
    result = net.op("CUSTOM", inputs, output)
    codes, operator = net.tree.operatorCodes, net.graph.operators[-1]
    shared = codes[operator.opcodeIndex]
    if shared.customCode:
        operator.opcodeIndex = len(codes)
        codes.append(table("OperatorCode", **vars(shared)))
    codes[operator.opcodeIndex].customCode = name
    return result


def branch(net, condition, inputs, then, otherwise, shape):
    """`then` and `otherwise` take a Net for their subgraph, then the inputs."""
    indices = []
    for build in (then, otherwise):
        inner = Net(parent=net)
        inner.returns(build(inner, *(inner.input(x.shape, x.dtype) for x in inputs)))
        indices.append(inner.index)
    return net.op(
        "IF", [condition, *inputs], shape, "IfOptions", thenSubgraphIndex=indices[0], elseSubgraphIndex=indices[1]
    )


def by_sign(net):
    """Each branch makes NaN of what the other one is for."""
    x = net.input((1, 3))
    scale = net.op("SLICE", [x, [0, 0], [1, 1]], (1, 1))
    h = net.mul(net.op("EXP", [net.dense(x, 3)]), scale)

    def positive(inner, h):
        return inner.dense(inner.dense(inner.op("LOG", [h]), 3, "relu"), 2, name="positive")

    def negative(inner, h):
        return inner.dense(inner.op("RSQRT", [inner.op("NEG", [h])]), 2, name="negative")

    return branch(net, net.op("GREATER", [scale, 0.0], net.tensor((1, 1), "bool")), [h], positive, negative, (1, 2))


def listed_rnn(net, sequence, units, prefix="Flex", from_list=False):
    """As `looped_rnn` with return_sequences, and with the same weights from the same seed."""
    steps, batch, width = sequence.shape

    def of_list(graph, name, inputs, shape=None):
        return custom(
            graph, f"{prefix}TensorList{name}", inputs, graph.tensor(shape or (), None if shape else "variant")
        )

    def step(body, time, outputs, h, xs):
        x = of_list(body, "GetItem", [xs, time, [-1, width]], (batch, width)) if from_list else row_of(body, xs, time)
        h = body.tanh(body.add(body.dense(x, units), body.dense(h, units, bias=False)))
        return body.add(time, 1), of_list(body, "SetItem", [outputs, time, h]), h, xs

    xs = of_list(net, "FromTensor", [sequence, [-1, width]]) if from_list else sequence
    initial = [
        net.constant(0),
        of_list(net, "Reserve", [[-1, units], steps]),
        net.constant(np.zeros((batch, units))),
        xs,
    ]
    return of_list(net, "Stack", [while_loop(net, initial, below(steps), step)[1], [-1, units]], (steps, batch, units))


def sparse(net, dense, order, indexed, blocks=None, quant=None):
    """`order` is that of the axes, with those inside `blocks` last. `indexed` lists the levels that skip zeros."""
    blocks = blocks or {}
    cut = [n for axis, extent in enumerate(dense.shape) for n in (extent // blocks.get(axis, 1), blocks.get(axis, 1))]
    inside = [2 * axis + 1 for axis in blocks]
    axes = [*range(0, len(cut), 2), *inside]
    parts = dense.reshape(cut).transpose(*axes, *(a for a in range(len(cut)) if a not in axes))
    nodes, levels = [parts.reshape(parts.shape[: len(axes)]).transpose(order)], []
    for level in range(len(order)):
        extent = len(nodes[0])
        kept = [[k for k in range(extent) if level not in indexed or node[k].any()] for node in nodes]
        nodes = [node[k] for node, children in zip(nodes, kept, strict=True) for k in children]
        levels.append(table("DimensionMetadata", denseSize=extent))
        if level in indexed:
            kinds = circle.SparseIndexVector.SparseIndexVector
            levels[-1] = table(
                "DimensionMetadata",
                format=1,
                arraySegmentsType=kinds.Int32Vector,
                arraySegments=table("Int32Vector", values=np.cumsum([0, *map(len, kept)]).tolist()),
                arrayIndicesType=kinds.Uint8Vector,
                arrayIndices=table("Uint8Vector", values=[k for children in kept for k in children]),
            )
    value = net.constant(np.array(nodes, dense.dtype))
    layout = table("SparsityParameters", traversalOrder=list(order), blockMap=list(blocks), dimMetadata=levels)
    return net.tensor(dense.shape, value.dtype, quant, buffer=len(net.tree.buffers) - 1, sparsity=layout)


def pruned(net, *shape):
    return (net.rng.normal(size=shape) * (net.rng.random(shape) < 0.3)).astype(np.float32)


def sign(net, name):
    """Gives a net's subgraph a signature, whose inputs are x0, x1 and so on. Its outputs must be set."""
    inputs, outputs = (
        [table("TensorMap", name=f"{letter}{k}", tensorIndex=index) for k, index in enumerate(ports)]
        for letter, ports in (("x", net.graph.inputs), ("y", net.graph.outputs))
    )
    made = table("SignatureDef", signatureKey=name, subgraphIndex=net.index, inputs=inputs, outputs=outputs)
    net.tree.signatureDefs = [*(net.tree.signatureDefs or []), made]


def spectrum(net, x, lengths):
    shape = (*x.shape[:-2], lengths[0], lengths[1] // 2 + 1)
    return net.op("RFFT2D", [x, list(lengths)], net.tensor(shape, "complex64"))
