"""Programs with their inputs, from a seed and without Hypothesis."""

from refgraph.errors import InputError
from refgraph.fuzz.generating.options import Options
from refgraph.fuzz.generating.programs import Case, generate
from refgraph.fuzz.generating.sources import Seeded

_EVERYTHING = Options()


def case(seed: int, options: Options | None = None) -> Case:
    """A valid program, and feeds on which nothing in it is undefined. Equal seeds and options give
    equal cases, and consecutive seeds take each operator and motif in turn."""
    if not isinstance(seed, int) or seed < 0:
        raise InputError(f"the seed must be an integer from 0 up, not {seed!r}")
    return generate(Seeded(seed), options or _EVERYTHING)
