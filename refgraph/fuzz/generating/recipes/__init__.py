"""Recipes: each adds one operator, with operands and attributes that fit one another."""

from refgraph.fuzz.generating.options import OPERATORS
from refgraph.fuzz.generating.permits import CONTROL_FLOW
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
from refgraph.fuzz.generating.site import Recipe, Site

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


def _all_of_one_shape(s: Site) -> None:
    """For an operator without a recipe of its own, so that a new definition is generated too."""
    x = s.data()
    others = [i for i, slot in enumerate(s.signature.inputs) if i and not slot.optional]
    dtypes = (x.dtype if x.dtype in s.allowed(i) else s.dtype(i) for i in others)
    s.emit(x, *(s.operand(dtype, x.shape) for dtype in dtypes))


RECIPES |= dict.fromkeys(sorted(OPERATORS.difference(RECIPES, CONTROL_FLOW)), _all_of_one_shape)
