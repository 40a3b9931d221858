"""Training on the PC with the generated C: a preview of what the device will learn."""

import functools
import math
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from tqdm import tqdm

from gradlet.artifact.folder import Folder
from gradlet.artifact.names import Names
from gradlet.data import Dataset
from gradlet.errors import GradletError
from gradlet.ir import Array
from gradlet.recipe.table import suggestion
from gradlet.tools import checkpoints, front_end, watching
from gradlet.tools.class_names import ClassNames
from gradlet.tools.features import are_features, class_number, dataset_of, extract, require_setting
from gradlet.tools.library import Diverged, Library, Status, succeed
from gradlet.tools.replay import ReplayMemory
from gradlet.tools.scoring import Metrics, predictions, score
from gradlet.tools.streams import Stream, StreamMemory

__all__ = ["Diverged", "Epoch", "Metrics", "Trainer"]

_NOTHING_MOVED = (
    "training changed no weight. Likely causes: a learning rate of 0 (see lr, its schedule and scale_rate); "
    "gradients of 0 (dead ReLUs, saturated layers, inputs that are all 0, or a fit that is exact already); "
    "or updates that are lost in rounding (raise the rate)"
)


@dataclass(frozen=True)
class Epoch:
    number: int
    train: Metrics
    validation: Metrics | None


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A trainer's whole state, for its `keep_if_better`."""

    _library: Library
    _state: Array
    _class_names: tuple[str, ...]


class Trainer:
    """Data is one sample or many, as an array, or as a sequence or mapping by name where the model has several.

    Wherever inputs are taken, so are the features that `extract` gives.
    """

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        folder.require_unchanged()
        self._library = Library(folder)
        self._names = ClassNames(folder)
        self._columns: tuple[str, ...] = ()

    @property
    def manifest(self) -> Mapping[str, Any]:
        return self._folder.manifest

    @property
    def step(self) -> int:
        """Updates so far."""
        return int(self._library.call("step", self._library.state, returns="uint32_t"))

    def reset(self) -> None:
        self._library.call("init", self._library.state, returns="void")
        self._names.learned = self._columns = ()

    def scale_rate(self, factor: float) -> None:
        if not 0 <= factor < 1e38:
            raise GradletError(f"the rate's factor must be a finite number of 0 or more, not {factor!r}")
        self._library.call("scale_rate", self._library.state, float(factor), returns="void")

    def prepare(self, signal: ArrayLike) -> Array:
        """Runs the front end from its start over `[samples]` or `[samples, channels]`: an input for each hop."""
        return front_end.prepare(self._library, signal)

    def predict(self, x: Any) -> Any:
        """The output in the file's type, or a tuple of them. Samples lie along the first axis, as they do in `x`."""
        return self._predict(None, x)

    def evaluate(self, x: Any, y: Any = None) -> Metrics:
        return self._evaluate(None, x, y)

    def train(self, x: Any, y: Any = None) -> Metrics:
        """Takes the samples in order, as firmware would. A short last batch stays pending until `flush`."""
        return self._train(None, x, y)

    def stream(self) -> Stream:
        """A fresh one, of a model that keeps state. The trainer's own calls start afresh at every sample."""
        memory = StreamMemory(self._library)
        calls = (functools.partial(call, memory) for call in (self._predict, self._evaluate, self._train))
        predict, evaluate, train = calls
        return Stream(predict, evaluate, train, memory.reset)

    def flush(self) -> None:
        if self._folder.trained_count or self._folder.observes:
            succeed(self._library.call("flush", self._library.state, self._library.arena))

    def observe(self, x: Any, y: Any = None) -> None:
        """Shows samples to the calibration, or else to the threshold of `novelty`. It takes effect at `flush`."""
        require_setting(self._folder, self._folder.observes, "calibrate or novelty")
        is_labelled = y is not None or (isinstance(x, Dataset) and x.targets)
        watching.observe(self._library, self._dataset(x, y, may_add=True) if is_labelled else self._inputs(x))

    def novelty(self, x: Any) -> Any:
        """A score for each sample. Above 1, it is like nothing that was learned."""
        require_setting(self._folder, "novelty" in self._folder.recipe, "novelty = 0.02")
        scores = watching.novelty(self._library, self._inputs(x))
        return scores[0] if len(scores) == 1 and self._extra_axes(x) < 0 else scores

    def fit(
        self,
        x: Any,
        y: Any = None,
        *,
        epochs: int | None = None,
        validate: tuple[Any, Any] | None = None,
        in_order: bool = False,
        progress: bool = False,
        on_epoch: Callable[[Epoch], None] | None = None,
    ) -> list[Epoch]:
        """Shuffles by the seed and the step count, so a run resumed between epochs goes on as it would have.

        `epochs` are the recipe's by default. It warns if no weight has changed by the end.
        `in_order` makes one pass by default, with no shuffling, whose metrics test each sample before it is learned.
        """
        epochs = (1 if in_order else self._folder.epochs) if epochs is None else epochs
        if not isinstance(epochs, int) or epochs < 1:
            raise GradletError(f"epochs must be a whole number of 1 or more, not {epochs!r}")
        data, group = self._trainable(x, y), self._samples_per_call
        held_out = self._dataset(*validate, class_names=data.class_names) if validate else None
        if len(data) < group:
            raise GradletError(f'batch_norm = "batch" needs at least one batch of {group} samples; lower batch_size')
        self._calibrate_once(data)
        self._names.adopt(data.class_names)
        self._columns = data.columns or self._columns
        history, before = [], self._trained_weights()
        after_batch = self.flush if self._folder.exposes_gradients else None
        after_batch = self._solve_if_possible if in_order and self._folder.is_one_pass else after_batch
        for number in range(1, epochs + 1):
            order = np.arange(len(data)) if in_order else self._shuffled(data)
            calls = order[: len(data) // group * group].reshape(-1, group)
            with tqdm(calls, f"epoch {number}/{epochs}", leave=False, disable=None if progress else True) as bar:
                trained = score(self._library, self._folder.train_function, data, bar, after_batch=after_batch)
            self.flush()
            if self._folder.is_one_pass and not in_order:  # whose samples met the head from before
                trained = self.evaluate(data)
            history.append(Epoch(number, trained, None if held_out is None else self.evaluate(held_out)))
            if on_epoch:
                on_epoch(history[-1])
        if np.array_equal(self._trained_weights(), before):
            warnings.warn(_NOTHING_MOVED, stacklevel=2)
        return history

    def extract(self, x: Any) -> Array:
        """Runs the frozen layers. The result has one opaque element for each sample: index it, join it or save it."""
        return extract(self._library, dataset_of(self._folder, x, None, ()))

    @functools.cached_property
    def replay(self) -> ReplayMemory:
        return ReplayMemory(self._library, self._names)

    @property
    def live_classes(self) -> list[int]:
        library = self._library
        return [label for label in range(self._class_count) if library.call("has_class", library.state, label)]

    def add_class(self, x: Any, label: int | None = None) -> int:
        """Starts a spare class from samples of it, and returns its label. By default that is the first spare one."""
        library, spare = self._library, sorted(set(range(self._class_count)).difference(self.live_classes))
        if not spare:
            raise GradletError("every class is live; remove one, or compile with more spare_classes")
        label = spare[0] if label is None else class_number(label, self._class_count)
        if label not in spare:
            raise GradletError(f"class {label} is live already; the first spare one is {spare[0]}")
        features = self.extract(x)
        status = library.call("add_class", library.state, library.arena, label, len(features), features)
        if status == Status.BAD_ARGUMENT:
            raise GradletError("the classifier sees only zeros of these samples, or an index is wrong; give others")
        succeed(status, "a sample of the new class")
        return label

    def remove_class(self, label: int) -> None:
        if self._library.call("remove_class", self._library.state, class_number(label, self._class_count)):
            raise GradletError(f"class {label} is not one that add_class added, so it cannot be removed")
        self._names.forget(label)

    def snapshot(self) -> Snapshot:
        require_setting(self._folder, self._folder.recipe.get("keep_if_better"), 'keep_if_better = "loss"')
        return Snapshot(self._library, self._library.state.copy(), self._names.learned)

    def keep_if_better(self, before: Snapshot, x: Any, y: Any = None) -> bool:
        """Goes back to `before` if that does better on these held-back samples. True if the training was kept."""
        library, kept = self._library, np.zeros(1, np.intc)
        if not isinstance(before, Snapshot) or before._library is not library:
            raise GradletError("`before` must come from this trainer's snapshot(); take one before training")
        data = self._dataset(x, y)
        samples = extract(library, data), *data.targets
        status = library.call("keep_if_better", library.state, library.arena, before._state, len(data), *samples, kept)
        succeed(status, "a held-back sample")
        if not kept[0]:
            self._names.learned = before._class_names
        return bool(kept[0])

    def weights(self) -> dict[str, Array]:
        """Real values in the source file's layout, by the manifest's names."""
        return self._by_name(self._library.read_vector("get_weights", self._folder.weight_count))

    def set_weights(self, weights: Mapping[str, ArrayLike]) -> None:
        """Any of them. Nothing changes unless all are right."""
        self._write("set_weights", weights, self.manifest["parameters"])

    def gradients(self) -> dict[str, Array]:
        self._require_exposed()
        return self._by_name(self._library.read_vector("get_gradients", self._folder.trained_count))

    def apply_gradients(self, gradients: Mapping[str, ArrayLike] | None = None) -> None:
        """Clips, updates and clears. Any gradients given take the place of the accumulated ones."""
        self._require_exposed()
        self._write("set_gradients", gradients or {}, [p for p in self.manifest["parameters"] if p["trained"]])
        succeed(self._library.call("apply_gradients", self._library.state, self._library.arena))

    def save(self, path: str | os.PathLike[str], weights_only: bool = False) -> None:
        """Writes a checkpoint in the device's own format, and the class names, atomically. Pending samples stay out."""
        checkpoints.save(self._library, Path(path), Names(self._names.learned, self._columns), weights_only)

    def load(self, path: str | os.PathLike[str], compatible: bool = False) -> bool:
        """Reads a checkpoint or a flash dump. False means that only the weights fit: the optimizer starts afresh.

        With `compatible` it may be an earlier firmware's, of which it takes what still means the same.
        """
        is_whole, (self._names.learned, self._columns) = checkpoints.load(self._library, Path(path), compatible)
        return is_whole

    def _inputs(self, x: Any) -> Dataset:
        data = dataset_of(self._folder, x, None, ())
        if are_features(data.inputs[0]):
            raise GradletError("novelty and observe take inputs, and not cached features")
        return data

    def _calibrate_once(self, data: Dataset) -> None:
        """The first samples to be trained on set the standardising, unless `observe` and `flush` have."""
        if watching.awaits_calibration(self._library):
            if len(data) < 2 or are_features(data.inputs[0]):
                raise GradletError("nothing is standardised yet; call observe with two or more samples, and then flush")
            watching.observe(self._library, data)
            self.flush()

    def _trained_weights(self) -> Array:
        return self._library.read_vector("get_weights", self._folder.trained_count)

    @property
    def _samples_per_call(self) -> int:
        return int(self._folder.recipe["batch_size"]) if self._folder.takes_batches else 1

    @property
    def _class_count(self) -> int:
        require_setting(self._folder, "classes" in self.manifest, "spare_classes = 1, or more,")
        return int(self.manifest["classes"]["count"])

    def _extra_axes(self, x: Any) -> int:
        """1 if the samples lie along an axis ahead of the model's batch axis, and below 0 if `x` lacks even that."""
        if are_features(x) or isinstance(x, Dataset):
            return 0
        ports = self._folder.inputs
        if isinstance(x, Mapping):
            x = x[ports[0].name]
        elif len(ports) > 1:
            x = x[0]
        return int(np.ndim(x)) - len(ports[0].shape)

    def _require_exposed(self) -> None:
        if not self._folder.exposes_gradients:
            raise GradletError(f'{self._folder.path} hides its gradients; compile it with gradients = "exposed"')

    def _dataset(self, x: Any, y: Any, class_names: Sequence[str] | None = None, may_add: bool = False) -> Dataset:
        if not self.manifest["losses"]:
            raise GradletError(f"{self._folder.path} has no loss; compile it with --loss")
        return dataset_of(self._folder, x, y, self._folder.targets, class_names or self._names.known, may_add)

    def _trainable(self, x: Any, y: Any) -> Dataset:
        if not self._folder.trained_count:
            raise GradletError(f"{self._folder.path} trains nothing; compile it with another --train")
        return self._dataset(x, y, may_add=True)

    def _predict(self, stream: StreamMemory | None, x: Any) -> Any:
        outputs = predictions(self._library, data := dataset_of(self._folder, x, None, ()), stream)
        if self._extra_axes(x) <= 0:
            outputs = [y[0] if len(data) == 1 else _without_batch_axis(y) for y in outputs]
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _evaluate(self, stream: StreamMemory | None, x: Any, y: Any = None) -> Metrics:
        data = self._dataset(x, y)
        return score(self._library, "evaluate", data, np.arange(len(data)).reshape(-1, 1), stream)

    def _train(self, stream: StreamMemory | None, x: Any, y: Any = None) -> Metrics:
        data, group = self._trainable(x, y), self._samples_per_call
        if len(data) % group:
            raise GradletError(f'batch_norm = "batch" takes whole batches of {group}, and got {len(data)} samples')
        self._calibrate_once(data)
        self._names.adopt(data.class_names)
        return score(self._library, self._folder.train_function, data, np.arange(len(data)).reshape(-1, group), stream)

    def _shuffled(self, data: Dataset) -> Array:
        """The steps of a recording stay in order."""
        rng = np.random.default_rng([self._folder.recipe["seed"], self.step])
        if data.recordings:
            return np.concatenate([data.recordings[each] for each in rng.permutation(len(data.recordings))])
        return rng.permutation(len(data))

    def _solve_if_possible(self) -> None:
        status = self._library.call("flush", self._library.state, self._library.arena)
        succeed(Status.OK if status == Status.NO_FIT else status)

    def _by_name(self, vector: Array) -> dict[str, Array]:
        inside = (p for p in self.manifest["parameters"] if p["offset"] < len(vector))
        return {p["name"]: vector[p["offset"] :][: p["size"]].reshape(p["shape"]) for p in inside}

    def _write(self, function: str, arrays: Mapping[str, ArrayLike], parameters: Sequence[Mapping[str, Any]]) -> None:
        known, checked = {parameter["name"]: parameter for parameter in parameters}, []
        for name, values in arrays.items():
            if name not in known:
                raise GradletError(f"no parameter is named {name!r}; {suggestion(name, known)}")
            with np.errstate(over="ignore"):
                array, shape = np.array(values, np.float32, order="C"), known[name]["shape"]
            if list(array.shape) not in (shape, [math.prod(shape)]) or not np.isfinite(array).all():
                raise GradletError(f"{name!r} needs finite values of shape {shape}; got shape {list(array.shape)}")
            checked.append((known[name]["offset"], array))
        for offset, array in checked:
            succeed(self._library.call(function, self._library.state, offset, array.size, array.reshape(-1)))


def _without_batch_axis(samples: Array) -> Array:
    return samples[:, 0] if samples.shape[1:2] == (1,) else samples
