"""Learning what the code under test does not support, from what it takes and what it declines."""

from collections import Counter
from collections.abc import Collection, Set
from contextlib import suppress
from functools import lru_cache
from typing import Any

from refgraph.check import extract
from refgraph.check.case import Case, Settings
from refgraph.check.counterexample import System
from refgraph.errors import InputError, RefgraphError
from refgraph.fuzz import cases, on_pytorch
from refgraph.fuzz.campaign.traits import Trait, TraitKind, Traits, of_kind
from refgraph.fuzz.generator import aten
from refgraph.fuzz.generator.options import DOMAINS, OPERATORS, Options
from refgraph.fuzz.generator.usage import uses
from refgraph.ir.graphs import ATEN_DOMAIN
from refgraph.semantics.domains.onnx.text.extras import require_extra

_ENOUGH = {TraitKind.PAIR: 2, TraitKind.OPERATOR: 3}
_ENOUGH_OTHERWISE = 8
"""How often a trait has to be the suspect. One attribute may be all that was declined, so the more
a trait would take away, the more it takes."""
_FIELDS = {
    TraitKind.OPERATOR: "operators",
    TraitKind.DTYPE: "dtypes",
    TraitKind.OPSET: "opsets",
    TraitKind.FEATURE: "features",
}
"""Those of `Options`."""


def traits_of(case: Case) -> Traits:
    used = uses(case.program, case.main)
    return frozenset(
        [
            *(Trait(TraitKind.OPERATOR, name) for name in used.operators),
            *(Trait(TraitKind.PAIR, *pair) for pair in used.pairs),
            *(Trait(TraitKind.DTYPE, name) for name in used.dtypes),
            *(Trait(TraitKind.FEATURE, name) for name in used.features),
            Trait(TraitKind.OPSET, used.opset),
        ]
    )


def try_nodes(
    case: Case, accepted: Traits, system: System, settings: Settings
) -> tuple[set[Trait], list[Traits], Case | None]:
    """For a declined case, offers alone each node that has something not yet accepted.

    Gives the traits that were taken, those of each node that was not, and the case without these.
    """
    taken: set[Trait] = set()
    declined, rest = [], None
    with suppress(RefgraphError):  # without a run there are no operands to offer
        flat = case.lowered()
        values = flat.values(flat.readers, settings)
        kept = []
        for node in flat.computing:
            alone = extract.subgraph(flat, [node], values)
            traits = traits_of(alone)
            if not traits <= accepted and system.run(alone).declined:
                declined.append(traits)
            else:
                taken |= traits
                kept.append(node)
        rest = extract.subgraph(flat, kept, values) if kept and declined else None
    return taken, declined or [traits_of(case)], rest


def unsupported(declined: Counter[Traits], accepted: Set[Trait]) -> Traits:
    """The traits that were, again and again, all that a decline could be due to."""
    counts: Counter[Traits] = Counter()
    for traits, count in declined.items():
        left = traits - accepted
        # A pair explains nothing while one of its halves would.
        counts[left.difference(of_kind(TraitKind.PAIR, left)) or left] += count
    return frozenset().union(
        *(
            group
            for group, count in counts.items()
            if all(count >= _ENOUGH.get(trait.kind, _ENOUGH_OTHERWISE) for trait in group)
        )
    )


def select(operators: Collection[str], without: Collection[str]) -> tuple[Traits, frozenset[str]]:
    """A plan's `left_out` and `added`: these operators, if any are named, and none of `without`."""
    named = frozenset(Options(operators=operators or OPERATORS).operators)
    for operator in operators:
        require_extra(operator)
        if operator.partition(".")[0] == ATEN_DOMAIN:
            raise InputError(f"{operator} is PyTorch's; give --backend inductor or eager")
    everything = Options(operators=[*OPERATORS, *DOMAINS, *named])
    whole = {name: Options(operators=[name]).operators for name in DOMAINS}
    traits = _named([one for given in without for one in whole.get(given, [given])], everything)
    traits |= {Trait(TraitKind.OPERATOR, name) for name in OPERATORS - named}
    selection = traits, named - OPERATORS
    cases.case(0, options_without(*selection))  # which refuses to make nothing
    return selection


def select_aten(operators: Collection[str], without: Collection[str]) -> Traits:
    """A plan's `left_out`, for a backend that runs PyTorch."""
    everything = frozenset(aten.OPTIONS.operators)
    named = set(on_pytorch.overloads(operators)) or everything
    if unknown := sorted(named - everything):
        raise InputError(f"{unknown[0]!r} is not a generated operator of aten, such as add.Tensor")
    traits = _named([*on_pytorch.overloads(without), *(everything - named)], aten.OPTIONS)
    cases.case(0, options_without(traits, frozenset(), is_aten=True))
    return traits


def _named(names: Collection[str], everything: Options) -> Traits:
    known = {
        str(name): Trait(kind, name)
        for kind, field in _FIELDS.items()
        for name in getattr(everything, field)
    }
    for name in names:
        if name not in known:
            features = ", ".join(sorted(everything.features))
            raise InputError(f"{name!r} is no operator, dtype or opset, nor one of {features}")
    return frozenset(known[name] for name in names)


@lru_cache(maxsize=4)
def options_without(traits: Traits, added: frozenset[str], is_aten: bool = False) -> Options:
    """Raises an InputError if that leaves nothing to generate."""
    everything = aten.OPTIONS if is_aten else Options(operators=OPERATORS | added)
    fields: dict[str, Collection[Any]] = {
        field: {one for one in getattr(everything, field) if Trait(kind, one) not in traits}
        for kind, field in _FIELDS.items()
    }
    fields["excluded"] = {pair.values for pair in of_kind(TraitKind.PAIR, traits)}
    return Options(**fields)  # type: ignore[arg-type]
