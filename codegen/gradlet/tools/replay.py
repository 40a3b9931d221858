"""A replay memory on the PC, driven through the generated C."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from gradlet.artifact.manifest import identities
from gradlet.artifact.records import find_records
from gradlet.artifact.samples import REPLAY
from gradlet.errors import GradletError
from gradlet.tools.checkpoint_files import read_dump, write_record
from gradlet.tools.checkpoints import call_on_region
from gradlet.tools.class_names import ClassNames
from gradlet.tools.features import are_features, class_number, dataset_of, extract, require_setting
from gradlet.tools.library import Library, Status, succeed


class ReplayMemory:
    """What `Trainer.replay` gives. Resetting or loading the trainer leaves it as it is."""

    def __init__(self, library: Library, names: ClassNames) -> None:
        require_setting(library.folder, "replay" in library.folder.manifest, "a [replay] table")
        self._library, self._entry = library, library.folder.manifest["replay"]
        self._names, self._is_raw = names, library.folder.recipe["replay"].get("keep") == "inputs"
        self._memory = np.zeros(self._entry["bytes"] // 4, np.uint32)
        self.reset()

    def reset(self) -> None:
        self._library.call("replay_init", self._memory, returns="void")

    def add(self, x: Any, y: Any) -> None:
        """Offers inputs or features, in order. Nothing changes unless all are right."""
        library = self._library
        data = dataset_of(library.folder, x, y, library.folder.targets, self._names.known, may_add=True)
        labels = data.targets[0].reshape(-1)
        if not np.isin(labels, range(self._entry["classes"])).all():
            raise GradletError("a replay memory takes class labels; give targets of 0 and 1 only")
        if self._is_raw and are_features(data.inputs[0]):
            raise GradletError('this replay memory has keep = "inputs"; give it inputs, and not cached features')
        # Extracting also refuses what the frozen layers cannot take.
        features, memory = extract(library, data), self._memory.copy()
        for index, label in enumerate(labels):
            sample = (array[index : index + 1] for array in (data.inputs if self._is_raw else [features]))
            succeed(library.call("replay_add", memory, *sample, int(label)), index)
        self._memory = memory
        self._names.adopt(data.class_names)

    def forget(self, label: int) -> None:
        succeed(self._library.call("replay_forget", self._memory, class_number(label, self._entry["classes"])))

    def counts(self) -> list[int]:
        """The samples of each class, seeds included."""
        return [self._library.call("replay_count", self._memory, label) for label in range(self._entry["classes"])]

    def train(self, epochs: int = 1) -> list[float]:
        """Returns each epoch's mean loss."""
        if not isinstance(epochs, int) or epochs < 1:
            raise GradletError(f"epochs must be a whole number of 1 or more, not {epochs!r}")
        library, losses = self._library, np.zeros((epochs, 1), np.float32)
        for loss in losses:
            status = library.call("replay_train", library.state, library.arena, self._memory, loss)
            if status == Status.BAD_ARGUMENT:
                raise GradletError("the replay memory holds no sample of a live class that the model takes; add some")
            succeed(status, "a sample in the replay memory")
        return [float(loss) for (loss,) in losses]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the device's own record, atomically. It can be flashed to the start of an erased region."""
        size = self._entry["record_bytes"]
        region = bytearray(2 * size)
        succeed(call_on_region(self._library, "replay_save", region, size, self._memory))
        write_record(Path(path), next(find_records(bytes(region))))

    def load(self, path: str | os.PathLike[str]) -> None:
        """Reads such a file, or a dump of flash. A failure changes nothing."""
        whole = [record for record in find_records(read_dump(Path(path))) if REPLAY in record.sections()]
        # Its own come first, as on a device. The C knows which others it takes.
        for record in sorted(whole, key=lambda each: each.identity.hex() not in identities(self._entry)):
            region, memory = bytearray(record.packed()), self._memory.copy()
            if call_on_region(self._library, "replay_load", region, len(region), memory) == Status.OK:
                self._memory = memory
                return
        alike = 'keep = "inputs", and the same inputs, front end' if self._is_raw else "the same model, frozen layers"
        raise GradletError(
            f"{path} holds no whole replay memory that fits {self._library.folder.path}; "
            f"give one that was saved with {alike}, classes and bits"
        )
