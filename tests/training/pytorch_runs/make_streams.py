"""Records PyTorch's truncated backpropagation for tests/streams. Run it with torch==2.13.0 and onnx installed.

It writes each network as PyTorch exports it, and streams.npz: the steps, the labels, and the gradients of each step's
loss through that call and the seven before it. PyTorch runs in float64.
"""

from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional

HERE = Path(__file__).parent
STEPS, UNROLL = 20, 8


class Gru(nn.Module):
    step_shape, state_shape = (1, 1, 4), (1, 1, 5)

    def __init__(self):
        super().__init__()
        self.first, self.gru, self.last = nn.Linear(4, 4), nn.GRU(4, 5), nn.Linear(5, 3)

    def forward(self, x, state):
        y, state = self.gru(self.first(x), state)
        return self.last(y[0]), state


class Convolution(nn.Module):
    """It keeps the last ten rows of its first layer, which is more than a gradient reaches."""

    step_shape, state_shape = (1, 2, 1), (1, 3, 10)

    def __init__(self):
        super().__init__()
        self.first, self.wide, self.last = nn.Conv1d(2, 3, 1), nn.Conv1d(3, 4, 11), nn.Linear(4, 3)

    def forward(self, x, state):
        rows = torch.cat([state, torch.tanh(self.first(x))], 2)
        return self.last(torch.tanh(self.wide(rows)).flatten(1)), rows[:, :, 1:]


def record(name, kind):
    torch.manual_seed(0)
    network, rng, fresh = kind(), np.random.default_rng(0), torch.zeros(kind.state_shape)
    names = {"input_names": ["x", "state"], "output_names": ["y", "next"]}
    torch.onnx.export(network, (torch.zeros(kind.step_shape), fresh), HERE / f"{name}.onnx", dynamo=False, **names)
    x, y = rng.normal(size=(STEPS, *kind.step_shape)).astype(np.float32), rng.integers(0, 3, (STEPS, 1))
    network, gradients = network.double(), []
    for last in range(STEPS):
        state = fresh.double()
        for step in range(last + 1):
            state = state.detach() if step == last + 1 - UNROLL else state
            scores, state = network(torch.tensor(x[step]).double(), state)
        loss = functional.cross_entropy(scores, torch.tensor(y[last]))
        gradients.append([each.numpy() for each in torch.autograd.grad(loss, list(network.parameters()))])
    found = zip(dict(network.named_parameters()), zip(*gradients, strict=True), strict=True)
    return {f"{name}/x": x, f"{name}/y": y} | {f"{name}/{key}": np.array(each) for key, each in found}


if __name__ == "__main__":
    np.savez_compressed(HERE / "streams.npz", **record("stream_gru", Gru), **record("stream_conv", Convolution))
