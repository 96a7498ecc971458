"""Recipes for the domain `aten`. Each makes only calls that PyTorch accepts on a CPU."""

from refgraph.fuzz.generator.aten import elementwise, layers, reductions, structure
from refgraph.fuzz.generator.context import Recipe
from refgraph.fuzz.generator.options import Options
from refgraph.ir import dtypes
from refgraph.ir.graphs import ATEN_DOMAIN
from refgraph.semantics.domains.aten.overloads import REALS

RECIPES: dict[str, Recipe] = {
    f"{ATEN_DOMAIN}.{name}": recipe
    for module in (elementwise, structure, reductions, layers)
    for name, recipe in module.RECIPES.items()
}

_NOT_ON_TENSORS = ("sym.", "sym_", "_assert", "_local_scalar", "empty")
_NUMBERS = ("sym_size.int", "sym.add", "sym.mul", "sym.floordiv", "sym.max")

OPTIONS = Options(
    operators={
        name
        for name in RECIPES
        if not (bare := name.removeprefix(f"{ATEN_DOMAIN}.")).startswith(_NOT_ON_TENSORS)
        or bare in _NUMBERS
    },
    features={"boundary_values", "fed_parameters", "symbolic_dims", "zero_dims"},
    dtypes=set(map(dtypes.name_of, REALS)),
)
"""For graphs of `aten` alone, whose inputs and outputs are tensors."""
