"""Running part of a model on many samples in NumPy, as it predicts."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gradlet.errors import GradletError
from gradlet.integer import exact
from gradlet.ir import Array, Graph, Tensor
from gradlet.ir.execute import execute
from gradlet.passes.fold import fold_constants
from gradlet.passes.modes import with_running_averages, without_dropout


def values_of(graph: Graph, tensors: Sequence[Tensor], inputs: Sequence[Array]) -> Iterator[list[Array]]:
    """For each sample, the real values of those tensors."""
    graph = fold_constants(with_running_averages(without_dropout(replace(graph, outputs=tuple(tensors)).pruned())))
    for number, sample in enumerate(zip(*inputs, strict=True)):
        try:
            values = execute(graph, dict(zip(graph.inputs, sample, strict=True)), exact=exact)
        except IndexError:
            raise GradletError(f"sample {number} holds an index outside its table; correct or drop it") from None
        yield [tensor.decode(values[tensor]) for tensor in graph.outputs]
