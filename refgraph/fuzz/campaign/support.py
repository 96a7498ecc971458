"""Learning what the code under test does not support, from what it takes and what it declines.

A *trait* is something that a program has and the generator can leave out, as words: `operator Erf`,
`dtype float64`, `opset 13`, `feature calls`, or a pair such as `pair Erf float64` or `pair Erf 13`.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Set
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeAlias

from refgraph import fuzz
from refgraph.check import extract
from refgraph.check.case import Case, Settings
from refgraph.check.counterexample import System
from refgraph.errors import InputError, RefgraphError
from refgraph.fuzz.generator.options import Options
from refgraph.fuzz.generator.usage import uses

Traits: TypeAlias = frozenset[str]

_ENOUGH = {"pair": 2, "operator": 3, "dtype": 8, "opset": 8, "feature": 8}
"""How often a trait has to be the suspect. One attribute may be all that was declined, so the more
a trait would take away, the more it takes."""
_FIELDS = {"operator": "operators", "dtype": "dtypes", "opset": "opsets", "feature": "features"}


def traits_of(case: Case) -> Traits:
    used = uses(case.program, case.main)
    return frozenset(
        [
            *(f"operator {name}" for name in used.operators),
            *(f"pair {name} {other}" for name, other in used.pairs),
            *(f"dtype {name}" for name in used.dtypes),
            *(f"feature {name}" for name in used.features),
            f"opset {used.opset}",
        ]
    )


def of_kind(kind: str, traits: Iterable[str]) -> list[str]:
    """The names of the traits of one kind, in order."""
    return sorted(trait.partition(" ")[2] for trait in traits if _kind(trait) == kind)


def try_nodes(
    case: Case, accepted: Traits, system: System, settings: Settings
) -> tuple[set[str], list[Traits], Case | None]:
    """For a declined case, offers alone each node that has something not yet accepted.

    Gives the traits that were taken, those of each node that was not, and the case without these.
    """
    taken: set[str] = set()
    declined, rest = [], None
    with suppress(RefgraphError):  # without a run there are no operands to offer
        flat = case.in_standard_operators()
        values = flat.values(flat.readers, settings)
        kept = []
        for node in flat.computing:
            alone = extract.excerpt(flat, [node], values)
            traits = traits_of(alone)
            if not traits <= accepted and system.run(alone).declined:
                declined.append(traits)
            else:
                taken |= traits
                kept.append(node)
        rest = extract.excerpt(flat, kept, values) if kept and declined else None
    return taken, declined or [traits_of(case)], rest


def unsupported(declined: Counter[Traits], accepted: Set[str]) -> Traits:
    """The traits that were, again and again, all that a decline could be due to."""
    counts: Counter[Traits] = Counter()
    for traits, count in declined.items():
        left = traits - accepted
        # A pair explains nothing while one of its halves would.
        counts[frozenset(trait for trait in left if _kind(trait) != "pair") or left] += count
    return frozenset().union(
        *(
            group
            for group, count in counts.items()
            if all(count >= _ENOUGH[_kind(trait)] for trait in group)
        )
    )


def left_out(operators: Collection[str], without: Collection[str]) -> list[str]:
    """The traits to avoid for just these operators, if any are named, and none of `without`."""
    everything = Options()
    Options(operators=operators or everything.operators)  # which refuses an unknown one
    traits = {f"operator {x}" for x in everything.operators if operators and x not in operators}
    known = {
        str(name): f"{kind} {name}"
        for kind, field in _FIELDS.items()
        for name in getattr(everything, field)
    }
    for name in without:
        if name not in known:
            features = ", ".join(sorted(everything.features))
            raise InputError(f"{name!r} is no operator, dtype or opset, nor one of {features}")
        traits.add(known[name])
    fuzz.case(0, options_without(frozenset(traits)))  # which refuses to make nothing
    return sorted(traits)


@lru_cache(maxsize=4)
def options_without(traits: Traits) -> Options:
    """Raises an InputError if that leaves nothing to generate."""
    everything = Options()
    fields: dict[str, Collection[Any]] = {
        field: {one for one in getattr(everything, field) if f"{kind} {one}" not in traits}
        for kind, field in _FIELDS.items()
    }
    pairs = (pair.split() for pair in of_kind("pair", traits))
    fields["excluded"] = {(name, int(other) if other.isdigit() else other) for name, other in pairs}
    return Options(**fields)  # type: ignore[arg-type]


def _kind(trait: str) -> str:
    return trait.partition(" ")[0]
