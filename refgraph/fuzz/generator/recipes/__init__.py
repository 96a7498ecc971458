"""Recipes: each adds one operator, with operands and attributes that fit one another."""

from refgraph.fuzz.generator import aten
from refgraph.fuzz.generator.context import Context, Recipe
from refgraph.fuzz.generator.recipes import (
    containers,
    elementwise,
    encodings,
    indexing,
    layers,
    spatial,
    structure,
    sums,
    text,
    windows,
)
from refgraph.semantics import table

RECIPES: dict[str, Recipe] = {
    **elementwise.RECIPES,
    **structure.RECIPES,
    **indexing.RECIPES,
    **sums.RECIPES,
    **layers.RECIPES,
    **windows.RECIPES,
    **spatial.RECIPES,
    **encodings.RECIPES,
    **containers.RECIPES,
    **text.RECIPES,
}
"""Those of the standard domain that are not beside their definitions, since they use more of the
generator than its context."""


def _all_of_one_shape(s: Context) -> None:
    """For an operator without a recipe of its own, so that a new definition is generated too."""
    x = s.data()
    others = [i for i, slot in enumerate(s.signature.inputs) if i and not slot.optional]
    dtypes = (x.dtype if x.dtype in s.allowed(i) else s.dtype(i) for i in others)
    s.emit(x, *(s.operand(dtype, x.shape) for dtype in dtypes))


def recipe_for(op: str) -> Recipe:
    domain, name = table.split(op)
    own = table.DOMAINS[domain].recipes.get(name) or aten.RECIPES.get(op)
    return own or RECIPES.get(op, _all_of_one_shape)
