"""Sparse constants, fake quantisation and complex tensors, against LiteRT."""

import numpy as np
import pytest

from gradlet.formats import read_model, write_model
from gradlet.formats.changes import Changes, Rewrite
from gradlet.formats.tflite.reader import read_tflite
from gradlet.ir import ReadOptions
from gradlet.select.parameters import find_parameters
from support.tflite_checks import agrees_with_litert, run_model
from support.tflite_files import Net, run_litert, unpack
from support.tflite_kinds import pruned, sparse, spectrum

LAYOUTS = {
    "rows": ((0, 1), {1}),
    "columns": ((1, 0), {1}),
    "both": ((0, 1), {0, 1}),
    "runs": ((0, 1, 2), {1}, {1: 4}),
    "tiles": ((0, 1, 2, 3), {1}, {0: 2, 1: 4}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
def test_sparse_layouts(layout, dtype):
    net = Net()
    dense, quant = (pruned(net, 6, 8) * 8).astype(dtype), (0.5, 0) if dtype == "int8" else None
    dense[2:4] = 0
    weight = net.op("DENSIFY", [sparse(net, dense, *LAYOUTS[layout], quant=quant)], net.tensor((6, 8), dtype, quant))
    weight = weight if dtype == "float32" else net.dequantize(weight)
    model = agrees_with_litert(net, net.op("FULLY_CONNECTED", [net.input((1, 8)), weight, None], (1, 6)))
    np.testing.assert_array_equal(find_parameters(model.graph)[0].tensor.data, dense * (0.5 if quant else 1))


@pytest.mark.parametrize("is_direct", [False, True])
@pytest.mark.parametrize("shift", [0, 1])
def test_a_sparse_weight_is_exported_sparse_while_its_zeros_stay(tmp_path, is_direct, shift):
    net = Net()
    weight = sparse(net, dense := pruned(net, 6, 8), *LAYOUTS["rows"])
    y = net.op(
        "FULLY_CONNECTED", [net.input((1, 8)), weight if is_direct else net.op("DENSIFY", [weight]), None], (1, 6)
    )
    model = read_model(net.save(tmp_path / "m.tflite", y))
    origin, values = find_parameters(model.graph)[0].tensor.origin, 2 * dense + shift
    rewrite = Rewrite("w", origin.key, frozenset([origin.site]), values)
    written, _ = write_model(model, tmp_path, Changes([rewrite], [], None, [], None))
    (x,) = net.sample()
    np.testing.assert_allclose(run_litert(written.content, x, kernels="BUILTIN")[0], x @ values.T, atol=1e-5)
    assert any(tensor.sparsity for tensor in unpack(written.content).subgraphs[0].tensors) == (not shift)


@pytest.mark.parametrize("bits", [2, 4, 8, 11, 16])
def test_fake_quant_of_weights_and_activations(bits):
    def rounded(x, low, high):
        return net.op("FAKE_QUANT", [x], None, "FakeQuantOptions", min=low, max=high, numBits=bits)

    net = Net()
    x, weight = rounded(net.input((4, 8)), -0.7, 1.2), rounded(net.weight(3, 8), -0.6, 0.5)
    model = agrees_with_litert(net, net.op("FULLY_CONNECTED", [x, weight, None], (4, 3)))
    assert [parameter.tensor.shape for parameter in find_parameters(model.graph)] == [(3, 8)]


@pytest.mark.parametrize("code, least, most", [(17, -8, 7), (20, 0, 15), (16, 0, 65535)])
def test_a_weight_rounded_to_an_odd_type_by_channel(code, least, most):
    net = Net()
    dense, scales = net.rng.normal(size=(3, 8)).astype(np.float32), np.float32([[0.1], [0.2], [0.4]])
    coded = net.op("QUANTIZE", [dense], net.tensor((3, 8), "int8", (scales, 3, 0)))
    net.graph.tensors[coded.index].type = code
    y = net.op("FULLY_CONNECTED", [net.input((1, 8)), net.dequantize(coded), None], (1, 3))
    model, (x,) = read_tflite(net.build(y), ReadOptions()), net.sample()
    expected = x @ (np.clip(np.rint(dense / scales), least - 3, most - 3) * scales).T
    np.testing.assert_allclose(run_model(model, x)[0], expected, atol=1e-5)
    assert len(find_parameters(model.graph)) == 1


@pytest.mark.parametrize("lengths", [(1, 8), (2, 4), (4, 16)])
def test_spectra_are_cut_or_padded_to_their_lengths(lengths):
    net = Net()
    z = net.reshape(spectrum(net, net.input((2, 3, 8)), lengths), (2, -1))
    agrees_with_litert(net, *(net.op(kind, [z]) for kind in ("REAL", "IMAG", "COMPLEX_ABS")))
