"""The C's gradient through each family of ops, against finite differences. `x` is a trained tensor times the input."""

import numpy as np
import pytest

from support import onnx_files
from support.compiled import assert_matches_finite_differences, trainer_for

CASES = {
    "transposed and 1-D convolution": (
        """t = ConvTranspose<strides=[2,3], pads=[1,0,0,2], output_padding=[1,0], dilations=[1,2], group=2>(x, k, b)
           r = Reshape(t, flat) y = Conv<strides=[2], pads=[3,0], dilations=[2]>(r, k1)""",
        {"k": (4, 3, 3, 2), "b": (6,), "flat": [1, 6, -1], "k1": (3, 6, 3)},
    ),
    "pools": (
        """a = AveragePool<kernel_shape=[3,2], strides=[2,2], pads=[1,0,1,1], ceil_mode=1, count_include_pad=1>(x)
           m = MaxPool<kernel_shape=[2,2], pads=[1,1,0,0], dilations=[2,1]>(a)
           y = AveragePool<kernel_shape=[2,3], strides=[2,2], ceil_mode=1>(m)""",
        {},
    ),
    "pads": (
        'a = Pad<mode="reflect">(x, p) e = Pad<mode="edge">(a, p) y = Pad(e, q, value)',
        {"p": [0, 0, 2, 1, 0, 1, 0, 3], "q": [0, 1, -1, 0, 0, 0, 2, -2], "value": 0.5},
    ),
    "moving data": (
        """a, b = Split<axis=1, num_outputs=2>(x) s = Slice(a, start, stop, axes, steps) g = Gather<axis=3>(b, rows)
           c = Concat<axis=3>(s, g, s) t = Transpose<perm=[3,0,2,1]>(c) y = Tile(t, times)""",
        {"start": [-1], "stop": [0], "axes": [3], "steps": [-2], "rows": [0, 2, 2, -1], "times": [1, 2, 1, 2]},
    ),
    "resizing": (
        'n = Resize<mode="nearest">(x, , up) l = Resize<mode="linear">(n, , down) y = DepthToSpace<blocksize=2>(l)',
        {"up": [1.0, 1, 2, 1.5], "down": [1.0, 1, 0.7, 1.3]},
    ),
    "products": (
        "a = MatMul(x, w) t = Transpose<perm=[0,1,3,2]>(a) s = MatMul(t, x) p = Softmax<axis=2>(s) y = MatMul(v, p)",
        {"w": (4, 6, 3), "v": (2, 3)},
    ),
    "reductions": (
        """a = ReduceMax(x, one) b = ReduceMin(x, two) c = ReduceL2(x, one) d = ReduceLogSumExp(x, two)
           e = ReduceSum(x, both) f = ReduceMean(x, both) s = Sum(a, b, c, d, e, f) y = LogSoftmax<axis=1>(s)""",
        {"one": [1], "two": [2], "both": [1, 3]},
    ),
    "activations": (
        """a = PRelu(x, slope) b = LeakyRelu(a) c = Elu<alpha=0.5>(b) d = HardSwish(c) e = Softplus(x) f = Div(d, e)
           g = Clip(f, low, high) h = HardSigmoid(x) up = Greater(x, low) i = Where(up, g, h) y = Max(i, x)""",
        {"slope": (4, 1, 1), "low": -0.2, "high": 0.4},
    ),
    "normalisations": (
        """a = InstanceNormalization(x, g, b) l = LayerNormalization<axis=2>(a, plane) n = LpNormalization<axis=1>(l)
           r = LRN<size=3>(n) y = BatchNormalization(r, g2, b2, m, v)""",
        {"g": (4,), "b": (4,), "plane": (5, 6), "g2": (4,), "b2": (4,), "m": (4,), "v": np.arange(1.0, 5)},
    ),
    "spectra": (
        """t = Tanh(x) s = Reshape(t, signal) f = STFT(s, step, , size) d = DFT<axis=1>(f) r = Reshape(d, signal)
           y = STFT<onesided=0>(r, far, , even)""",
        {"signal": [1, -1, 1], "step": 5, "size": 8, "far": 20, "even": 6},
    ),
    "bidirectional recurrence": (
        """s = Reshape(x, steps) l = LSTM<hidden_size=3, direction="bidirectional">(s, w, r, b, , , , p)
           j = Reshape(l, joined) all, y = GRU<hidden_size=2, direction="reverse">(j, w2, r2, b2)""",
        {"steps": [10, 2, 6], "w": (2, 12, 6), "r": (2, 12, 3), "b": (2, 24), "p": (2, 9), "joined": [10, 4, 3]}
        | {"w2": (1, 6, 3), "r2": (1, 6, 2), "b2": (1, 12)},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_gradients(case, tmp_path):
    body, constants = CASES[case]
    graph = f"(float[1,4,5,6] input) => (float[] y) {{ x = Mul(input, first) {body} }}"
    model, rng = tmp_path / "m.onnx", np.random.default_rng(0)
    model.write_bytes(onnx_files.build(graph, first=(1, 4, 5, 6), **constants).SerializeToString())
    recipe = {"loss": "mse", "gradients": "exposed", "target": "cortex-m4"}
    trainer, x = trainer_for(model, tmp_path / "out", recipe), rng.normal(size=(1, 4, 5, 6)).astype(np.float32)
    random_tensors = {name for name, value in constants.items() if isinstance(value, tuple)} - {"m"}
    assert set(trainer.weights()) == {"first", *random_tensors}
    target = rng.normal(size=trainer.manifest["outputs"][0]["shape"]).astype(np.float32)
    assert_matches_finite_differences(model, trainer, [x], target, lambda ys: np.mean((ys[0] - target) ** 2), recipe)
