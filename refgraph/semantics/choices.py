"""What the specification leaves open, and how a meaning asks for a decision."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from refgraph.ir import dtypes
from refgraph.ir.dtypes import Array, DType

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Unspecified:
    """A question with several legal answers. The text gives the canonical one and the others."""

    text: str
    undefined: bool = False
    """Any answer is legal, and so is stopping with an error."""
    strict: bool = False
    """The strict profile allows only the canonical answer."""
    answers: tuple[str, ...] = ()
    """A few words for each answer, in the order in which the meaning offers them, so that a report
    can say which one a result takes. A question about rounding alone has none."""


OVERFLOW = Unspecified(
    "An integer result that does not fit its type is undefined. Canonically it wraps around.",
    undefined=True,
)
"""An operator only has to list this one: the interpreter watches for it."""

RANDOM = Unspecified(
    "Only the distribution is specified. Canonically the draw depends on the run's seed, on the"
    " `seed` attribute or else the node's place, and on how often the node has run."
)
SHADOWING = Unspecified(
    "A region that defines a name visible from outside is undefined. Canonically the inner one"
    " hides the outer.",
    undefined=True,
)


class Choices:
    """The canonical answers. A meaning gets one of these by having a parameter named `choose`."""

    def either(self, question: Unspecified, canonical: T, *others: T) -> T:
        """One of the legal answers. Arrays of one shape may be mixed element by element."""
        return canonical

    def undefined(
        self, question: Unspecified, canonical: Array, where: Array | bool = True
    ) -> Array:
        """`canonical`, except that any value may stand at the places that `where` marks."""
        return canonical

    def rounded(self, x: Array, dtype: DType, units: float = 0) -> Array:
        """Rounds arithmetic that will decide a size, an index or a quantised integer.

        The result is float64 and canonically a value of `dtype`. It may also be left unrounded,
        and be off by `units` roundings first.
        """
        return dtypes.round_to(np.asarray(x, np.float64), dtype).astype(np.float64)

    def fixed_point(self, scale: Array, shape: tuple[int, ...]) -> Array | int:
        """The error, in steps of the result, of multiplying integer sums by `scale` in fixed point.
        That rounds twice: after the product with its mantissa, and after the shift."""
        return 0

    def say(self, line: str) -> None:
        """Takes a line that the graph prints."""

    def generator(self, seed: float | None) -> np.random.Generator:
        """The source of one node's random draws; `seed` is its attribute of that name."""
        raise NotImplementedError("random draws need a run")
