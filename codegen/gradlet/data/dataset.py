"""Samples for all of a model's inputs and targets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from numpy.typing import ArrayLike

from gradlet.artifact.manifest import Port
from gradlet.data.labels import number_labels
from gradlet.data.values import as_array, conform
from gradlet.data.wording import listing
from gradlet.errors import GradletError
from gradlet.ir import Array

Ports = Sequence[Port]
Arrays = ArrayLike | Sequence[ArrayLike] | Mapping[str, ArrayLike]
"""One array or, for several ports, a sequence in their order or a mapping by name."""


@dataclass(frozen=True, eq=False)
class Dataset:
    """One C-contiguous [samples, *port.shape] array per port, in the port's type."""

    inputs: tuple[Array, ...]
    targets: tuple[Array, ...]
    class_names: tuple[str, ...] | None = None
    columns: tuple[str, ...] = ()
    """The names of a table's columns that fed the inputs, in the order of their elements."""
    recordings: tuple[range, ...] = ()
    """For a model that keeps state: the samples that are the steps of each."""
    labels_ends: bool = False
    """Whether only the last step of each is scored, since its target is that of the whole recording."""

    def __len__(self) -> int:
        return len(self.inputs[0])


def make_dataset(
    x: Arrays,
    y: Arrays | None,
    inputs: Ports,
    targets: Ports,
    class_names: Sequence[str] | None = None,
    may_add: bool = False,
) -> Dataset:
    """Fit arrays to a model. Without `y`, an autoencoder's target is its input.

    `class_names` fixes the numbering of text labels. With `may_add`, other labels take the numbers that are free.
    """
    fitted_inputs = [conform(values, port) for values, port in zip(_per_port(x, inputs, "x"), inputs, strict=True)]
    samples = len(fitted_inputs[0])
    if samples == 0:
        raise GradletError("the data holds no samples")
    if not targets:
        given: list[Array] = []
    elif y is not None:
        given = _per_port(y, targets, "y")
    elif reconstructs(inputs, targets):
        given = [_real(fitted_inputs[0], inputs[0]).reshape(samples, -1)]
    else:
        raise GradletError(f"the data has no targets; give y, for {listing(port.name for port in targets)}")

    names = class_names
    fitted_targets = []
    for values, port in zip(given, targets, strict=True):
        if values.dtype.kind in "US" and takes_names(port):
            values, names = number_labels(values, port, names, may_add)
            may_add = False  # There is one list of names, so a second target has no classes of its own.
        fitted_targets.append(conform(values, port, samples))
    for array, port in zip(fitted_inputs + fitted_targets, [*inputs, *targets], strict=True):
        if len(array) != samples:
            raise GradletError(
                f"'{inputs[0].name}' has {samples} samples, but '{port.name}' has {len(array)}; give as many of each"
            )
    return Dataset(tuple(fitted_inputs), tuple(fitted_targets), None if names is None else tuple(names))


def reconstructs(inputs: Ports, targets: Ports) -> bool:
    """Whether the input can serve as the target."""
    if len(inputs) != 1 or len(targets) != 1:
        return False
    target = targets[0]
    return target.dtype.startswith("float") and target.classes is None and target.size == inputs[0].size > 1


def takes_names(port: Port) -> bool:
    """Whether a target can be given as text. One float is a binary classifier's."""
    return port.classes is not None or port.size == 1


def _real(stored: Array, port: Port) -> Array:
    return stored if port.scale is None else (stored.astype("float32") - (port.zero_point or 0)) * port.scale


def _per_port(given: Arrays, ports: Ports, role: str) -> list[Array]:
    names = [port.name for port in ports]
    if isinstance(given, Mapping):
        if not set(names) <= set(given):
            raise GradletError(f"{role} needs the keys {listing(names)}, but has {listing(map(str, given))}")
        return [as_array(given[port.name], port) for port in ports]
    if len(ports) == 1:
        if isinstance(given, list | tuple) and len(given) == 1 and hasattr(given[0], "shape"):
            return [as_array(given[0], ports[0])]
        return [as_array(given, ports[0])]
    if not isinstance(given, list | tuple) or len(given) != len(ports):
        raise GradletError(f"{role} needs one array for each of {listing(names)}: a list in that order, or a dict")
    return [as_array(values, port) for values, port in zip(given, ports, strict=True)]
