"""Everything that persists between calls: the members of the generated state struct."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from gradlet.errors import GradletError
from gradlet.ir import Tensor, rounded_up
from gradlet.recipe import Recipe
from gradlet.select.variables import Variable

_LEARNING_TYPES = ("int8", "uint8", "int16", "uint16", "int32")


@dataclass(frozen=True, eq=False)
class Slots:
    """What the state holds for one variable."""

    variable: Variable
    moments: tuple[Tensor, ...]
    accumulator: Tensor | None

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return (self.variable.tensor, *self.moments, *filter(None, [self.accumulator]))


@dataclass(frozen=True, eq=False)
class State:
    step: Tensor
    pending: Tensor
    """Samples in the accumulators."""
    seed: Tensor
    rate_scale: Tensor
    slots: tuple[Slots, ...]
    statistics: Mapping[str, Tensor]
    """Of the samples so far: for learning in one pass, for a threshold and for calibrating."""

    @property
    def counters(self) -> tuple[Tensor, ...]:
        return self.step, self.pending, self.seed, self.rate_scale

    @property
    def trained(self) -> list[Slots]:
        return [slots for slots in self.slots if slots.variable.optimizer]

    @property
    def learns(self) -> bool:
        """By either method."""
        return any(slots.variable.is_learned for slots in self.slots)

    def variable(self, key: str) -> Tensor:
        """One that the recipe added."""
        return next(slots.variable.tensor for slots in self.slots if slots.variable.parameter.key == key)

    @property
    def accumulates(self) -> bool:
        return any(slots.accumulator for slots in self.slots)

    def tensors(self) -> Iterator[Tensor]:
        yield from self.counters
        for slots in self.slots:
            yield from slots.tensors
        yield from self.statistics.values()

    @property
    def nbytes(self) -> int:
        """Members are padded to whole words."""
        return sum(rounded_up(tensor.nbytes, 4) for tensor in self.tensors())


def plan_state(variables: Sequence[Variable], recipe: Recipe, statistics: Mapping[str, Tensor]) -> State:
    accumulates = recipe.gradients == "exposed" or (recipe.batch_size > 1 and recipe.batch_norm == "frozen")

    def slots(variable: Variable) -> Slots:
        if not variable.optimizer:
            return Slots(variable, (), None)
        shape, quant = variable.tensor.shape, variable.tensor.quant
        if quant and (variable.tensor.dtype not in _LEARNING_TYPES or len(set(quant.zero_points)) > 1):
            raise GradletError(
                f"train: {variable.name!r} cannot learn, which takes 8 or 16 bits, or int32, with the same zero point "
                f"in every channel; add --freeze {variable.parameter.op}, or quantise the weights symmetrically"
            )
        moments = tuple(Tensor(name, shape) for name in ("m", "v")[: variable.optimizer.moments])
        return Slots(variable, moments, Tensor("gradient", shape) if accumulates else None)

    step, pending, seed = (Tensor(name, (1,), "uint32") for name in ("step", "pending", "seed"))
    return State(step, pending, seed, Tensor("rate_scale", (1,)), tuple(map(slots, variables)), statistics)
