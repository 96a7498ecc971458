"""Programs with their inputs, from a seed and without Hypothesis."""

from refgraph.errors import InputError
from refgraph.fuzz.generator.options import Options
from refgraph.fuzz.generator.programs import Case, generate
from refgraph.fuzz.generator.sources import Seeded

_EVERYTHING = Options()


def case(seed: int, options: Options | None = None) -> Case:
    """A valid program, and feeds on which nothing in it is undefined. Equal seeds and options give
    equal cases, and consecutive seeds take each operator and motif in turn."""
    if not isinstance(seed, int) or seed < 0:
        raise InputError(f"the seed must be an integer from 0 up, not {seed!r}")
    return generate(Seeded(seed), options or _EVERYTHING)
