"""The names of a model's classes: which output they belong to, and where they come from."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from gradlet.artifact.folder import Folder
from gradlet.artifact.manifest import Port
from gradlet.data.labels import default_names, trimmed, unnamed
from gradlet.formats import read_labels
from gradlet.select.factory import factory_names
from gradlet.tools.added_nodes import in_file
from gradlet.tools.jobs import job_of, signature_of


@dataclass(frozen=True)
class NamedOutput:
    position: int
    target: Port

    @property
    def classes(self) -> int:
        return self.target.classes or 2


def named_output(folder: Folder) -> NamedOutput | None:
    """None if there is no such output, or if names could belong to several."""
    losses = [loss for loss in folder.recipe.get("loss", ()) if loss["kind"] != "model"]
    pairs = [(loss, port) for loss, port in zip(losses, folder.targets, strict=False) if port.classes or port.size == 1]
    pairs = [(loss, port) for loss, port in pairs if loss["kind"].endswith("entropy")] or pairs
    if len(pairs) != 1:
        return None
    ((loss, target),) = pairs
    positions = (number for number, port in enumerate(folder.outputs) if loss["output"] in (number, port.name))
    return next((NamedOutput(position, target) for position in positions), None)


def names_in_model(folder: Folder) -> tuple[str, ...]:
    """The factory's or the source file's labels, if they can number the classes of this folder."""
    output = named_output(folder)
    if output and folder.factory and folder.is_one_pass and (names := factory_names(folder.factory)):
        return names
    if not output or folder.recipe.get("classes") or folder.recipe.get("values"):
        return ()
    carried = job_of(folder).model.carried_outputs if isinstance(folder.recipe.get("carry"), dict) else ()
    labels = read_labels(folder.model.read_bytes(), in_file(output.position, carried), signature_of(folder))
    return default_names(labels, output.classes - folder.recipe.get("spare_classes", 0))


def filled(names: Sequence[str], classes: int) -> tuple[str, ...]:
    return (*names, *map(unnamed, range(len(names), classes)))


class ClassNames:
    """A trainer's: those that it was trained with or has loaded, or else the source file's."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self.learned: tuple[str, ...] = ()

    @property
    def known(self) -> tuple[str, ...]:
        return self.learned or self._in_model

    def adopt(self, names: Sequence[str] | None) -> None:
        self.learned = tuple(names or self.learned)

    def forget(self, label: int) -> None:
        self.learned = trimmed([unnamed(label) if at == label else name for at, name in enumerate(self.learned)])

    @functools.cached_property
    def _in_model(self) -> tuple[str, ...]:
        return names_in_model(self._folder)
