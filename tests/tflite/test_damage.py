"""Whatever is done to a file, the reader gives a sound model or a GradletError, in bounded memory."""

import os
import struct
import tracemalloc

import numpy as np
import pytest

from gradlet.errors import GradletError
from gradlet.formats.tflite.operators import OPERATORS
from gradlet.formats.tflite.reader import read_tflite
from gradlet.ir import ReadOptions
from gradlet.ir.check import check
from support import needs
from support.int16_cases import ShortNet, integer_lstm
from support.tflite_files import Net, circle, pack, unpack
from support.tflite_kinds import by_sign, listed_rnn, pruned, sparse, spectrum
from support.tflite_loops import below, fused_lstm, looped_rnn, while_loop, with_variables

pytestmark = pytest.mark.filterwarnings("error")
ROUNDS = int(os.environ.get("GRADLET_MUTATIONS", "120"))
BUILTINS = sorted(kind for kind in OPERATORS if not kind.startswith("CUSTOM"))
AWKWARD = [0, 1, 2, 3, 4, 7, -1, -2, 127, 255, 1 << 12, 1 << 16, 1 << 24, (1 << 31) - 1, -(1 << 31)]


def image_model(int8=False):
    net = Net(int8=int8)
    x = net.conv(net.pad(net.input((-1, 6, 6, 2)), [[0, 0], [1, 1], [1, 1], [0, 0]]), 2, activation="relu")
    x = net.max_pool(net.add(x, net.depthwise(x)))
    x = net.op("SPACE_TO_BATCH_ND", [x, [2, 2], [[1, 1], [1, 1]]], net.like(x, (4, 3, 3, 2)))
    x = net.conv(x, 2, size=2, padding="valid")
    x = net.op("BATCH_TO_SPACE_ND", [x, [2, 2], [[0, 1], [0, 1]]], net.like(x, (1, 3, 3, 2)))
    return net.build(net.softmax(net.dense(net.mean(x), 2)))


def shuffling_model():
    net = Net()
    x = net.op("RESIZE_BILINEAR", [net.input((1, 2, 2, 2)), [3, 3]], None, "ResizeBilinearOptions")
    inputs = [[1, 6, 6, 2], net.weight(2, 2, 2, 2), x]
    x = net.op("TRANSPOSE_CONV", inputs, (1, 6, 6, 2), "TransposeConvOptions", strideH=2, strideW=2)
    x = net.op("STRIDED_SLICE", [x, [0, 1], [1, 5], [1, 2]], None, "StridedSliceOptions", shrinkAxisMask=1)
    x = net.op("MIRROR_PAD", [net.op("TILE", [x, [2, 1, 1]]), [[1, 1], [0, 2], [0, 0]]], None, "MirrorPadOptions")
    a, b = net.op("SPLIT_V", [x, [2, -1], 1], [net.like(x), net.like(x)], "SplitVOptions")
    picked = net.op("GATHER", [net.concat([b, a], 1), [1, 0]], None, "GatherOptions", axis=2)
    return net.build(net.transpose(picked, [2, 1, 0]))


def recurrent_model():
    net = Net()
    x = fused_lstm(net, net.input((3, 1, 2)), 2, cifg=True)
    return net.build(looped_rnn(net, x, 2, return_sequences=True))


def encoded_model():
    net = Net()
    z = net.reshape(spectrum(net, net.input((2, 4)), (2, 8)), (1, 10))
    x = net.op("FAKE_QUANT", [net.op("COMPLEX_ABS", [z])], None, "FakeQuantOptions", min=0.0, max=4.0, numBits=6)
    weight = net.op("DENSIFY", [sparse(net, pruned(net, 4, 10), (0, 1, 2), {1}, {1: 2})])
    weight = net.dequantize(net.quantize(weight, ([0.1, 0.2, 0.1, 0.3], 0, 0)))
    return net.build(net.op("FULLY_CONNECTED", [x, weight, None], (1, 4)))


def frontier(name):
    return needs.corpus(f"frontier/{name}.tflite").read_bytes


MODELS = {
    "float": image_model,
    "int8": lambda: image_model(int8=True),
    "shuffling": shuffling_model,
    "recurrent": recurrent_model,
    "variables": lambda: (net := Net()).build(with_variables(net)),
    "int8 LSTM": lambda: (net := Net(int8=True)).build(
        integer_lstm(net, net.input((1, 3, 2)), 2, peephole=True, projection=2)
    ),
}
SLOW_MODELS = {
    "branches": lambda: (net := Net()).build(by_sign(net)),
    "lists": lambda: (net := Net()).build(listed_rnn(net, net.input((3, 1, 2)), 2, from_list=True)),
    "16x8": lambda: (net := ShortNet()).build(
        net.softmax(net.dense(net.tanh(net.conv(net.input((1, 4, 4, 2)), 2)), 3))
    ),
    "encoded": encoded_model,
    "mfcc": frontier("mfcc_front"),
    "signatures": frontier("variable_weights"),
}


def damage_bytes(content, rng):
    damaged = bytearray(content)
    if rng.random() < 0.1:
        return content[: rng.integers(len(content))]
    for _ in range(rng.integers(1, 4)):
        if rng.random() < 0.5:
            damaged[rng.integers(len(content))] ^= 1 << rng.integers(8)
        else:
            struct.pack_into("<i", damaged, 4 * rng.integers(len(content) // 4), rng.choice(AWKWARD))
    return bytes(damaged)


def damage_graph(content, rng):
    """Keeps the FlatBuffer sound, so that the damage reaches the translators."""
    tree = unpack(content)

    def pick(items):
        return items[rng.integers(len(items))]

    def altered(vector, value):
        items = [] if vector is None else list(vector)
        start = rng.integers(len(items) + 1)
        items[start : start + pick([0, 1, 1, 1, 9])] = pick([[], [value], [value], [value]])
        return items

    for _ in range(rng.integers(1, 3)):
        graph = pick(tree.subgraphs)
        operator, tensor, buffer = pick(graph.operators), pick(graph.tensors), pick(tree.buffers[1:])
        match rng.integers(7):
            case 0:
                code = tree.operatorCodes[operator.opcodeIndex]
                code.builtinCode = getattr(circle.BuiltinOperator.BuiltinOperator, pick(BUILTINS))
                code.deprecatedBuiltinCode, operator.builtinOptions, operator.builtinOptionsType = 127, None, 0
            case 1 | 2:
                owner, field = pick([operator, operator, operator, graph]), pick(["inputs", "inputs", "outputs"])
                setattr(owner, field, altered(getattr(owner, field), rng.integers(-1, len(graph.tensors))))
            case 3:
                tensor.shape = altered(tensor.shape, pick(AWKWARD))
            case 4:
                tensor.type = pick([0, 1, 2, 3, 4, 6, 7, 8, 9, 14, 17])
            case 5 if buffer.data is not None and len(buffer.data) >= 4:
                struct.pack_into("<i", buffer.data, 4 * rng.integers(len(buffer.data) // 4), pick(AWKWARD))
            case 6 if operator.builtinOptions and vars(operator.builtinOptions):
                field = pick(sorted(vars(operator.builtinOptions)))
                narrow = field in ("padding", "mode", "weightsFormat") or field.endswith(("Function", "Type"))
                is_flag = isinstance(getattr(operator.builtinOptions, field), bool)
                value = pick(AWKWARD[: 2 if is_flag else 8 if narrow else None])
                setattr(operator.builtinOptions, field, str(value) if field in ("container", "sharedName") else value)
    return pack(tree)


def is_accepted(content, skips=False):
    try:
        check(read_tflite(content, ReadOptions(skips_unsupported=skips)).graph)
    except GradletError:
        return False
    return True


@pytest.mark.parametrize("damage", [damage_bytes, damage_graph])
@pytest.mark.parametrize("name", MODELS | SLOW_MODELS)
def test_seeded_mutations(name, damage):
    content, rounds = (MODELS | SLOW_MODELS)[name](), ROUNDS // 5 if name in SLOW_MODELS else ROUNDS
    assert is_accepted(content)
    accepted = [is_accepted(damage(content, np.random.default_rng(seed)), seed % 3 == 0) for seed in range(rounds)]
    assert any(accepted) and not all(accepted)


def peak_while_refusing(content, message):
    tracemalloc.start()
    try:
        with pytest.raises(GradletError, match=message):
            read_tflite(content, ReadOptions())
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_an_absurd_vector_length_is_refused_before_unpacking():
    content = bytearray(image_model() + bytes(1 << 23))
    graph = circle.Model.Model.GetRootAs(content, 0).Subgraphs(0)._tab
    struct.pack_into("<I", content, graph.Vector(graph.Offset(4)) - 4, 1 << 21)
    assert peak_while_refusing(bytes(content), "damaged or too large") < 1 << 26


@pytest.mark.parametrize("kind", ["FILL", "RANGE", "TILE"])
def test_a_small_file_cannot_ask_for_endless_constants(kind):
    net, size = Net(), 1 << 24
    attributes = {"FILL": [[size], 1.0], "RANGE": [0, size, 1], "TILE": [[1], [size]]}[kind]
    for _ in range(100):
        net.op(kind, attributes, net.tensor((size,), "float32" if kind == "FILL" else "int32"))
    assert peak_while_refusing(net.build(net.input((1,))), "absurdly large") < 1 << 30


def test_a_huge_window_over_a_constant_is_refused():
    net = Net()
    net.max_pool(net.op("FILL", [[1, 512, 512, 1], 1.0], (1, 512, 512, 1)), 512, 1, "same")
    assert peak_while_refusing(net.build(net.input((1,))), "absurdly large") < 1 << 26


def test_a_computed_index_is_checked():
    net = Net()
    index = net.op("CAST", [9.0], net.tensor((), "int32"))
    with pytest.raises(GradletError, match="index leaves"):
        read_tflite(net.build(net.op("GATHER", [net.input((3,)), index], None, "GatherOptions")), ReadOptions())


def test_a_counter_that_leaves_its_table_is_refused():
    def step(body, time, x):
        return body.op("GATHER", [[1, 2, 3], time], body.like(time), "GatherOptions"), body.tanh(x)

    net = Net()
    outputs = while_loop(net, [net.constant(0), net.input((2,))], below(9), step)
    with pytest.raises(GradletError, match="counter leaves"):
        read_tflite(net.build(outputs[1]), ReadOptions())
