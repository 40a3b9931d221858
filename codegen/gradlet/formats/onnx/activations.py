"""Activation functions, which are ops of their own and also attributes of the recurrent ops."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from gradlet.ir import Builder, Tensor, constant, require
from gradlet.ops import RELU, Clip, Map
from gradlet.ops.compose import apply


@dataclass(frozen=True)
class ActivationKind:
    build: Callable[..., Tensor]
    """(builder, x, *parameters)"""
    defaults: Mapping[str, float] = field(default_factory=dict)


def _plain(function: str) -> ActivationKind:
    return ActivationKind(lambda builder, x: apply(builder, function, x))


def _affine(builder: Builder, x: Tensor, alpha: float, beta: float) -> Tensor:
    return apply(builder, "add", _scaled(builder, x, alpha), beta)


def _scaled(builder: Builder, x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else apply(builder, "mul", x, factor)


def _elu(builder: Builder, x: Tensor, alpha: float) -> Tensor:
    return builder.add(Map("elu", (alpha,)), x)


def _selu(builder: Builder, x: Tensor, alpha: float, gamma: float) -> Tensor:
    return _scaled(builder, _elu(builder, x, alpha), gamma)


def _celu(builder: Builder, x: Tensor, alpha: float) -> Tensor:
    require(alpha > 0, "its alpha must be positive")
    return _scaled(builder, _elu(builder, _scaled(builder, x, 1 / alpha), 1.0), alpha)


def _hard_sigmoid(builder: Builder, x: Tensor, alpha: float, beta: float) -> Tensor:
    return builder.add(Clip((0.0, 1.0)), _affine(builder, x, alpha, beta))


def _thresholded_relu(builder: Builder, x: Tensor, alpha: float) -> Tensor:
    return builder.add(Map("where"), apply(builder, "less", alpha, x), x, constant(0.0))


def _scaled_tanh(builder: Builder, x: Tensor, alpha: float, beta: float) -> Tensor:
    return _scaled(builder, apply(builder, "tanh", _scaled(builder, x, beta)), alpha)


def _softsign(builder: Builder, x: Tensor) -> Tensor:
    return apply(builder, "div", x, apply(builder, "add", apply(builder, "abs", x), 1.0))


def _mish(builder: Builder, x: Tensor) -> Tensor:
    return apply(builder, "mul", x, apply(builder, "tanh", apply(builder, "softplus", x)))


def _swish(builder: Builder, x: Tensor, alpha: float) -> Tensor:
    return apply(builder, "mul", x, apply(builder, "sigmoid", _scaled(builder, x, alpha)))


ACTIVATIONS = {
    "Celu": ActivationKind(_celu, {"alpha": 1.0}),
    "Elu": ActivationKind(_elu, {"alpha": 1.0}),
    "HardSigmoid": ActivationKind(_hard_sigmoid, {"alpha": 0.2, "beta": 0.5}),
    "HardSwish": _plain("hard_swish"),
    "LeakyRelu": ActivationKind(lambda builder, x, alpha: apply(builder, "prelu", x, alpha), {"alpha": 0.01}),
    "Mish": ActivationKind(_mish),
    "Relu": ActivationKind(lambda builder, x: builder.add(RELU, x)),
    "Selu": ActivationKind(_selu, {"alpha": 1.67326319217681884765625, "gamma": 1.05070102214813232421875}),
    "Sigmoid": _plain("sigmoid"),
    "Softplus": _plain("softplus"),
    "Softsign": ActivationKind(_softsign),
    "Swish": ActivationKind(_swish, {"alpha": 1.0}),
    "Tanh": _plain("tanh"),
    "ThresholdedRelu": ActivationKind(_thresholded_relu, {"alpha": 1.0}),
}

RECURRENT_ACTIVATIONS = {
    **ACTIVATIONS,
    "Affine": ActivationKind(_affine, {"alpha": 1.0, "beta": 0.0}),
    "ScaledTanh": ActivationKind(_scaled_tanh, {"alpha": 1.0, "beta": 1.0}),
}
