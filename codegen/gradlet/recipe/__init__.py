"""What the user asks for: the recipe file, the flags and the model's own training metadata, merged and checked."""

from gradlet.recipe.resolve import input_shapes, read_recipe, resolve
from gradlet.recipe.settings import Group, LossSpec, Optimizer, Recipe, Schedule

__all__ = ["Group", "LossSpec", "Optimizer", "Recipe", "Schedule", "input_shapes", "read_recipe", "resolve"]
