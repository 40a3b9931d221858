"""The Python API's two entry points."""

import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gradlet import pipeline
from gradlet.artifact.folder import open_folder
from gradlet.errors import GradletError
from gradlet.ir import Model
from gradlet.link.module import Module
from gradlet.recipe import Recipe, read_recipe
from gradlet.tools.trainer import Trainer

PathLike = str | os.PathLike[str]
RecipeLike = PathLike | Mapping[str, Any] | None


def compile(model: PathLike, out: PathLike, recipe: RecipeLike = None, **options: Any) -> dict[str, Any]:
    """Writes the output folder and returns its manifest.

    `recipe` is a TOML file or a mapping of the same keys. `options` are those keys too, and `lr`; they beat the recipe.
    What the command prints as a note is a warning here.
    """
    for note in compile_module(model, out, recipe, options).report.notes:
        warnings.warn(note, stacklevel=2)
    return dict(open_folder(Path(out)).manifest)


def load(folder: PathLike) -> Trainer:
    """Builds an output folder's C for this machine."""
    return Trainer(open_folder(Path(folder)))


def read_job(model: PathLike, recipe: RecipeLike, options: Mapping[str, Any]) -> tuple[Model, Recipe]:
    return pipeline.read(Path(model), *settings_of(recipe, options))


def compile_module(model: PathLike, out: PathLike, recipe: RecipeLike, options: Mapping[str, Any]) -> Module:
    return pipeline.compile_model(Path(model), *settings_of(recipe, options), Path(out))


def settings_of(recipe: RecipeLike, options: Mapping[str, Any]) -> tuple[Mapping[str, Any], Mapping[str, Any]]:
    if not isinstance(recipe, Mapping | str | os.PathLike | None):
        raise GradletError(f"recipe must be a TOML file or a mapping, not {recipe!r}")
    if isinstance(recipe, str | os.PathLike):
        recipe = read_recipe(Path(recipe))
    return recipe or {}, {key: value for key, value in options.items() if value is not None}
