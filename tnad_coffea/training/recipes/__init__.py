"""Recipes, and the names that `tnad.train` knows them by."""

from tnad_coffea.registry import Registry
from tnad_coffea.training.recipes.base import Recipe, Trained, TrainingSet
from tnad_coffea.training.recipes.features import FeatureRecipe
from tnad_coffea.training.recipes.paper import PUBLISHED, PaperRecipe, PaperSchedules
from tnad_coffea.training.recipes.search import SearchRecipe

__all__ = [
    "PUBLISHED",
    "RECIPES",
    "FeatureRecipe",
    "PaperRecipe",
    "PaperSchedules",
    "Recipe",
    "SearchRecipe",
    "Trained",
    "TrainingSet",
    "register_recipe",
]

RECIPES = Registry[Recipe]("recipe", "Call register_recipe first, as docs/extending.md shows.")


def register_recipe(name: str, recipe: Recipe) -> None:
    """Let `tnad.train(recipe=name)` use `recipe`. Loading its models needs only their encoder and score."""
    RECIPES.register(name, recipe)


register_recipe("search", SearchRecipe())
register_recipe("paper", PaperRecipe())
