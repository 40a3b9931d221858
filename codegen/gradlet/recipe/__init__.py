"""What the user asks for: the recipe file, the flags and the model's own training metadata, merged and checked."""

from gradlet.recipe.resolve import read_options, read_recipe, resolve
from gradlet.recipe.settings import Group, LossSpec, Recipe

__all__ = ["Group", "LossSpec", "Recipe", "read_options", "read_recipe", "resolve"]
