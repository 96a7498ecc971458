"""Recipes: each adds one operator, with operands and attributes that fit one another."""

from refgraph.fuzz.generating.recipes import (
    containers,
    elementwise,
    encodings,
    indexing,
    layers,
    sampling,
    shaping,
    sums,
    text,
    windows,
)
from refgraph.fuzz.generating.site import Recipe

RECIPES: dict[str, Recipe] = {
    **elementwise.RECIPES,
    **shaping.RECIPES,
    **indexing.RECIPES,
    **sums.RECIPES,
    **layers.RECIPES,
    **windows.RECIPES,
    **sampling.RECIPES,
    **encodings.RECIPES,
    **containers.RECIPES,
    **text.RECIPES,
}
"""The simplest come first, since that is where Hypothesis shrinks to."""
