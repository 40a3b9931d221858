"""Records PyTorch's side of test_pytorch.py. Run it with torch==2.13.0 and onnx installed.

It writes each network as PyTorch exports it, and runs.npz: for each case its recipe, the data, each step's loss and
the final parameters. PyTorch runs in float64, so that the tolerance is spent on the C alone.
"""

import json
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.optim import lr_scheduler

HERE = Path(__file__).parent
STEPS = 20


class Shared(nn.Module):
    def __init__(self, uses):
        super().__init__()
        self.uses, self.inner, self.last = uses, nn.Linear(6, 6), nn.Linear(6, 4)

    def forward(self, x):
        for _ in range(self.uses):
            x = torch.tanh(self.inner(x))
        return self.last(x)


class TwoWay(nn.Module):
    def __init__(self):
        super().__init__()
        self.left, self.right = nn.Linear(6, 5), nn.Linear(3, 5)
        self.classes, self.values = nn.Linear(5, 4), nn.Linear(5, 2)

    def forward(self, a, b):
        joined = torch.tanh(self.left(a)) * self.right(b)
        return self.classes(joined), self.values(joined)


def mlp():
    return nn.Sequential(nn.Linear(6, 9), nn.ReLU(), nn.Linear(9, 4))


def normalised():
    body = [nn.Conv2d(2, 3, 3, bias=False), nn.BatchNorm2d(3), nn.ReLU(), nn.Flatten()]
    return nn.Sequential(
        *body, nn.Linear(27, 5, bias=False), nn.BatchNorm1d(5, momentum=0.3), nn.Tanh(), nn.Linear(5, 4)
    )


NETWORKS = {
    "mlp": (mlp, [(6,)]),
    "shared2": (lambda: Shared(2), [(6,)]),
    "shared3": (lambda: Shared(3), [(6,)]),
    "two_way": (TwoWay, [(6,), (3,)]),
    "normalised": (normalised, [(2, 5, 5)]),
}
LOSSES = {
    "cross_entropy": functional.cross_entropy,
    "soft_cross_entropy": functional.cross_entropy,
    "binary_cross_entropy": functional.binary_cross_entropy_with_logits,
    "mse": functional.mse_loss,
    "mae": functional.l1_loss,
    "huber": functional.huber_loss,
}


def case(network="mlp", loss="cross_entropy", kind="sgd", lr=0.1, recipe=None, **optimizer):
    losses = [{"kind": loss}] if isinstance(loss, str) else loss
    return network, {
        "batch_size": 3,
        "loss": losses,
        "optimizer": {"kind": kind, "lr": lr, **optimizer},
        **(recipe or {}),
    }


SINGLY = {"batch_size": 1}
CASES = {
    "sgd": case(recipe=SINGLY),
    "sgd_decay": case(weight_decay=0.05),
    "momentum": case(momentum=0.9, lr=0.03),
    "nesterov": case(momentum=0.8, nesterov=True, weight_decay=0.01, lr=0.03, recipe=SINGLY),
    "adam": case(kind="adam", lr=0.01),
    "adam_decay": case(kind="adam", lr=0.01, weight_decay=0.1, beta1=0.8, beta2=0.9, epsilon=1e-3, recipe=SINGLY),
    "adamw": case(kind="adamw", lr=0.01),
    "adamw_decay": case(kind="adamw", lr=0.01, weight_decay=0.5, recipe=SINGLY),
    "polynomial": case(lr={"kind": "polynomial", "start": 0.2, "end": 0.01, "steps": 15, "power": 1.5}),
    "polynomial_cycle": case(
        lr={"kind": "polynomial", "start": 0.2, "end": 0.01, "steps": 6, "power": 2, "cycle": True}
    ),
    "cosine": case(lr={"kind": "cosine", "start": 0.2, "end": 0.02, "steps": 16}, recipe=SINGLY),
    "cosine_warmup": case(lr={"kind": "cosine", "start": 0.2, "steps": 20, "warmup": 5}),
    "exponential": case(lr={"kind": "exponential", "start": 0.2, "factor": 0.5, "steps": 7}),
    "step": case(lr={"kind": "step", "start": 0.2, "factor": 0.5, "steps": 6}),
    "soft_cross_entropy": case(loss="soft_cross_entropy"),
    "binary_cross_entropy": case(loss="binary_cross_entropy"),
    "mse_sum": case(loss=[{"kind": "mse", "reduction": "sum"}], lr=0.05),
    "mae": case(loss="mae"),
    "huber": case(loss=[{"kind": "huber", "delta": 0.4}]),
    "clip_value": case(clip_value=0.05),
    "clip_norm": case(clip_norm=0.7),
    "clip_both": case(clip_value=0.3, clip_norm=0.8, momentum=0.5, recipe=SINGLY),
    "groups": case(momentum=0.5, recipe={"group": [{"match": "all:bias", "kind": "adam", "lr": 0.02}]}),
    "shared_by_two": case("shared2", recipe=SINGLY),
    "shared_by_three": case("shared3", kind="adam", lr=0.01),
    "two_losses": case("two_way", [{"kind": "cross_entropy", "weight": 0.7}, {"kind": "mse", "weight": 2.0}]),
    "mixed_reductions": case("two_way", [{"kind": "cross_entropy"}, {"kind": "mae", "reduction": "sum"}], lr=0.05),
    "batch_norm": case("normalised", lr=0.05, recipe={"batch_norm": "batch", "batch_size": 6}),
    "batch_norm_adam": case("normalised", kind="adam", lr=0.01, recipe={"batch_norm": "batch", "batch_size": 6}),
    "batch_norm_frozen": case("normalised"),
}


def make_optimizer(parameters, table):
    shared = {"lr": table["lr"]["start"] if isinstance(table["lr"], dict) else table["lr"]}
    shared |= {key: table[key] for key in ("weight_decay",) if key in table}
    if table["kind"] == "sgd":
        return torch.optim.SGD(parameters, momentum=table.get("momentum", 0), nesterov="nesterov" in table, **shared)
    betas = table.get("beta1", 0.9), table.get("beta2", 0.999)
    kind = torch.optim.AdamW if table["kind"] == "adamw" else torch.optim.Adam
    return kind(parameters, betas=betas, eps=table.get("epsilon", 1e-8), **shared)


def rate(lr, step):
    """From PyTorch's schedulers. They have no end rate, cycle or this warm-up, so those are put around them."""
    if not isinstance(lr, dict):
        return lr
    start, end, steps = lr["start"], lr.get("end", 0), lr["steps"]
    if step < lr.get("warmup", 0):
        return start * step / lr["warmup"]
    steps *= max(-(-step // steps), 1) if lr.get("cycle") else 1
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=start - end)
    scheduler = {
        "polynomial": lambda: lr_scheduler.PolynomialLR(optimizer, steps, lr["power"]),
        "cosine": lambda: lr_scheduler.CosineAnnealingLR(optimizer, steps),
        "exponential": lambda: lr_scheduler.ExponentialLR(optimizer, lr["factor"] ** (1 / steps)),
        "step": lambda: lr_scheduler.StepLR(optimizer, steps, lr["factor"]),
    }[lr["kind"]]()
    for _ in range(min(step, steps) if lr["kind"] == "cosine" else step):
        optimizer.step()
        scheduler.step()
    return scheduler.get_last_lr()[0] + end


def fresh(name):
    torch.manual_seed(0)
    network = NETWORKS[name][0]()
    # Exporters merge equal tensors, and BatchNorm starts with many.
    for module in network.modules():
        if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
            for tensor in (module.weight, module.bias, module.running_mean, module.running_var):
                tensor.data += torch.rand_like(tensor) / 4
    return network


def draw_target(kind, shape, rng):
    if kind == "cross_entropy":
        return rng.integers(0, shape[-1], shape[:-1])
    values = rng.dirichlet(np.ones(shape[-1]), shape[:-1]) if kind == "soft_cross_entropy" else rng.uniform(size=shape)
    return values.astype(np.float32)


def record(name, recipe):
    network, rng, table = fresh(name).double(), np.random.default_rng(0), recipe["optimizer"]
    network.train(recipe.get("batch_norm") == "batch")
    lead = STEPS, recipe["batch_size"]
    inputs = [rng.normal(size=(*lead, *shape)).astype(np.float32) for shape in NETWORKS[name][1]]
    targets = [draw_target(loss["kind"], (*lead, (4, 2)[n]), rng) for n, loss in enumerate(recipe["loss"])]
    tables = {
        key: recipe["group"][0] if "group" in recipe and "bias" in key else table
        for key, _ in network.named_parameters()
    }
    optimizers = [(make_optimizer([tensor], tables[key]), tables[key]) for key, tensor in network.named_parameters()]
    history = []
    for step in range(STEPS):
        outputs = network(*(torch.tensor(x[step]).double() for x in inputs))
        total, means = 0, []
        for loss, output, target in zip(
            recipe["loss"], outputs if name == "two_way" else [outputs], targets, strict=True
        ):
            wanted = torch.tensor(target[step])
            extra = {"delta": loss["delta"]} if "delta" in loss else {}
            mean = LOSSES[loss["kind"]](output, wanted.double() if wanted.is_floating_point() else wanted, **extra)
            total = total + mean * loss.get("weight", 1) * (len(output) if loss.get("reduction") == "sum" else 1)
            means.append(mean.item())
        history.append(means)
        network.zero_grad()
        total.backward()
        if "clip_value" in table:
            nn.utils.clip_grad_value_(network.parameters(), table["clip_value"])
        if "clip_norm" in table:
            nn.utils.clip_grad_norm_(network.parameters(), table["clip_norm"])
        for optimizer, own in optimizers:
            optimizer.param_groups[0]["lr"] = rate(own["lr"], step)
            optimizer.step()
    arrays = {"setup": np.array(json.dumps([name, recipe])), "losses": np.array(history)}
    arrays |= {f"x{n}": x for n, x in enumerate(inputs)} | {f"y{n}": y for n, y in enumerate(targets)}
    learned = network.state_dict() if network.training else dict(network.named_parameters())
    return arrays | {f"final/{k}": v.detach().float().numpy() for k, v in learned.items() if v.is_floating_point()}


def main():
    for name, (_, shapes) in NETWORKS.items():
        examples = tuple(torch.zeros(1, *shape) for shape in shapes)
        torch.onnx.export(fresh(name).eval(), examples, HERE / f"{name}.onnx", dynamo=False, do_constant_folding=False)
    runs = {f"{name}/{key}": array for name, setup in CASES.items() for key, array in record(*setup).items()}
    np.savez_compressed(HERE / "runs.npz", **runs)


if __name__ == "__main__":
    main()
