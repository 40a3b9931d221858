"""Seeded random models with fan-out, shared weights and odd shapes, and random recipes for them."""

import numpy as np

from support.tflite_files import Net


def random_model(path, seed):
    net, rng = Net(seed), np.random.default_rng(seed)

    def pick(options):
        return options[rng.integers(len(options))]

    def activation():
        return pick([None, "relu", "relu", "relu6"])

    def window():
        size, stride = (tuple(rng.integers(1, top, 2).tolist()) for top in (4, 3))
        return {"size": size, "stride": stride, "dilation": pick([1, 1, 2]), "activation": activation()}

    def sibling(x):
        return pick([other for other in made if other.shape == x.shape])

    def shared(x):
        """The same convolution twice."""
        once = net.conv(x, x.shape[3], activation=activation())
        first = net.graph.operators[-1]
        twice = net.conv(net.tanh(once), x.shape[3])
        net.graph.operators[-1].inputs[1:] = first.inputs[1:]
        return twice

    layers = [
        lambda x: net.conv(x, int(rng.integers(1, 10)), bias=pick([True, True, False]), **window()),
        lambda x: net.conv(x, 2 * x.shape[3], groups=pick([g for g in (1, 2, 3) if x.shape[3] % g == 0]), **window()),
        lambda x: net.depthwise(x, pick([1, 1, 2]), **window()),
        lambda x: net.dense(x, int(rng.integers(1, 10)), activation(), keep_dims=True),
        lambda x: pick([net.max_pool, net.average_pool])(x, pick([2, 3]), pick([1, 2]), "same"),
        lambda x: net.add(x, sibling(x), activation()),
        lambda x: net.add(net.depthwise(x, activation=activation()), x, activation()),
        lambda x: net.binary(pick(["SUB", "MUL"]), sibling(x), net.tanh(x)),
        lambda x: net.mul(x, net.logistic(net.mean(x, pick([(1, 2), (3,), (1,)]), keep=True))),
        lambda x: net.binary(pick(["ADD", "MUL"]), x, net.weight(*x.shape[pick([0, 2, 3]) :], spread=1)),
        lambda x: net.concat([x, sibling(x)], pick([1, 3])),
        lambda x: net.transpose(net.pad(x, [[0, 0], [1, 0], [0, 2], [0, 0]]), (0, 2, 1, 3)),
        lambda x: net.softmax(x),
        shared,
    ]
    made = [net.input((1, *rng.integers(3, 10, 2).tolist(), int(rng.integers(1, 6))))]
    made.append(layers[0](made[0]))
    for _ in range(rng.integers(4, 10)):
        x = made[-1]
        made.append(pick(layers)(x) if np.prod(x.shape) < 1500 else net.conv(x, 3, stride=2))
    joined = net.concat([net.mean(made[-1]), net.mean(pick(made[1:]))])
    return net.save(path, net.softmax(net.dense(net.dense(joined, 6, "tanh"), 3)))


def random_selection(parameters, rng):
    terms = []
    for parameter in parameters:
        op, use = parameter.ops[0], parameter.uses[0]
        if rng.random() < 0.45:
            continue
        if use.makes_layer and rng.random() < 0.4:
            side = rng.choice(["in", "out"])
            tensor = use.node.output if side == "out" else use.node.inputs[0]
            count = tensor.shape[-1] // (getattr(use.node.op, "groups", 1) if side == "in" else 1)
            start = rng.integers(count)
            terms.append(f"{op}:{side}[{start}:{rng.integers(start, count) + 1}]")
        else:
            terms.append(f"{op}:{parameter.role}")
    return ",".join(terms) or "last:1"


def random_optimizer(rng):
    optimizers = [
        {"kind": "sgd"},
        {"kind": "sgd"},
        {"kind": "sgd", "lr": {"kind": "cosine", "start": 0.05, "steps": 4, "warmup": 1}},
        {"kind": "sgd", "momentum": 0.9, "nesterov": True, "clip_value": 0.02},
        {"kind": "adamw", "clip_norm": 0.1},
        {"kind": "lamb", "weight_decay": 0.1},
    ]
    return optimizers[rng.integers(len(optimizers))]
