"""Feeding samples to the C on the PC, a call at a time."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from gradlet.data import Dataset
from gradlet.ir import Array
from gradlet.tools.features import are_features
from gradlet.tools.library import Library, succeed
from gradlet.tools.streams import StreamMemory, bound


@dataclass(frozen=True)
class Metrics:
    """Means over the samples. `accuracy` is a fraction; it and `mae` belong to the first loss that has them."""

    samples: int
    loss: float
    """The weighted sum of `losses`."""
    losses: tuple[float, ...]
    accuracy: float | None
    mae: float | None


def predictions(library: Library, data: Dataset, stream: StreamMemory | None) -> list[Array]:
    """For each output, a row for each sample."""
    outputs = [np.empty((len(data), *port.shape), port.dtype) for port in library.folder.outputs]
    stream, starts = _stream_for(library, data, stream)
    for index in range(len(data)):
        if stream and index in starts:
            stream.reset()
        rows = (array[index : index + 1] for array in (*data.inputs, *outputs))
        succeed(bound(library, _on("predict", data), stream, *rows)(), index)
    return outputs


def score(
    library: Library,
    function: str,
    data: Dataset,
    calls: Iterable[Array],
    stream: StreamMemory | None = None,
    after_batch: Callable[[], object] | None = None,
) -> Metrics:
    """`calls` has the samples of each. The metrics come from the generated C too."""
    folder, batch = library.folder, library.folder.recipe["batch_size"]
    losses = np.zeros(len(folder.manifest["losses"]), np.float32)
    group, totals, samples = batch if function == "train_batch" else 1, library.new_metrics(), 0
    arrays, count = (*data.inputs, *data.targets), len(data.inputs)
    given = [np.empty((group, *array.shape[1:]), array.dtype) for array in arrays]
    outputs = [np.empty((group, *port.shape), port.dtype) for port in folder.outputs]
    stream, starts = _stream_for(library, data, stream)
    run = bound(library, _on(function, data), stream, *given, *outputs, losses)
    scored, ends = (*given[count:], *outputs), {recording.stop - 1 for recording in data.recordings}
    adds = [library.bind("metrics_add", totals, *(a[n : n + 1] for a in scored), losses) for n in range(group)]
    for indices in calls:
        for array, buffer in zip(arrays, given, strict=True):
            buffer[...] = array[indices]
        if stream and indices[0] in starts:
            stream.reset()
        if data.labels_ends and indices[0] not in ends:
            succeed(bound(library, "predict", stream, *given[:count], *outputs)(), indices[0])
            continue
        succeed(run(), indices[0])
        for add in adds:
            add()
        samples += group
        if after_batch and samples % batch == 0:
            after_batch()
    means, accuracies, errors = (
        [library.call(f"metrics_{metric}", totals, number, returns="float") for number in range(len(losses))]
        for metric in ("loss", "accuracy", "mae")
    )
    total = sum(mean * table["weight"] for mean, table in zip(means, folder.recipe["loss"], strict=True))
    accuracy, mae = (next((value for value in values if value >= 0), None) for values in (accuracies, errors))
    return Metrics(samples, total, tuple(means), accuracy, mae)


def _stream_for(library: Library, data: Dataset, given: StreamMemory | None) -> tuple[StreamMemory | None, set[int]]:
    """And the samples ahead of which it starts afresh."""
    starts = {recording.start for recording in data.recordings}
    return given or (StreamMemory(library) if starts else None), starts


def _on(function: str, data: Dataset) -> str:
    return f"{function}_features" if are_features(data.inputs[0]) else function
