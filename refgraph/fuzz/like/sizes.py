"""Giving a cut other sizes. Which sizes have to change together is found by trial."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from fractions import Fraction
from itertools import islice
from typing import Any

import numpy as np

from refgraph.errors import RefgraphError
from refgraph.fuzz.generator.scope import Unfit
from refgraph.fuzz.generator.sources import Source
from refgraph.fuzz.like.cuts import Cut
from refgraph.fuzz.like.operands import Operand
from refgraph.ir import dtypes
from refgraph.ir.graphs import Node
from refgraph.ir.values import Tensor, Value
from refgraph.semantics import shapes
from refgraph.semantics.link import Linker
from refgraph.semantics.rules import RuleViolation
from refgraph.semantics.verify import Verifier

MOST_ELEMENTS = 2**18
"""In one tensor of a cut that cannot be made smaller."""
_AIMS = (2**11, 2**12, 2**13, 2**15)
_TRIALS = 24
_COUNTS = """K N group hidden_size kv_num_heads num_groups num_heads q_num_heads qkv_hidden_sizes
rotary_embedding_dim split"""
"""The attributes that restate a size."""

Shapes = dict[str, tuple[int, ...]]


def shapes_of(cut: Cut) -> Shapes | None:
    """Of its leaves and results, as far as their types tell. None if it is not valid."""
    types: dict[str, Value | None] = {
        name: Tensor(x.dtype, x.shape, x.exactly) for name, x in cut.leaves.items()
    }
    try:
        for node in cut.nodes:
            read = {name: types[name] for name in node.reads}
            types |= Verifier().node(Linker({}).node(node), read).types
    except (RuleViolation, RefgraphError):
        return None
    known = (
        (name, shapes.all_known(x.shape)) for name, x in types.items() if isinstance(x, Tensor)
    )
    return {name: tuple(shape) for name, shape in known if shape is not None}


def largest(cut: Cut) -> int:
    """The elements of its largest tensor."""
    return max(map(math.prod, (shapes_of(cut) or {}).values()), default=0)


def made_small(source: Source, cut: Cut) -> Cut:
    aim, stuck = source.choice(_AIMS), set[int]()
    while (found := shapes_of(cut)) is not None:
        largest = max(found.values(), key=math.prod)
        free = sorted({size for size in largest if size > 4} - stuck, reverse=True)
        if math.prod(largest) <= aim or not free:
            if math.prod(largest) > MOST_ELEMENTS:
                break
            return cut
        size = source.early(free)
        wanted = min(math.prod(largest) / aim, size / 4, 8 if size < 2**12 else 256)
        ratios = [2**power for power in range(max(int(math.log2(wanted)), 1), 0, -1)]
        even = [size // ratio for ratio in ratios if size % ratio == 0]
        for new in dict.fromkeys([*even[:1], -(-size // ratios[0]), *even[-1:]]):
            if smaller := resized(source, cut, found, size, new):
                cut = smaller
                break
        else:
            stuck.add(size)
    raise Unfit


def resized(source: Source, cut: Cut, found: Shapes, old: int, new: int) -> Cut | None:
    """With `new` in place of the size `old`, and whatever else that takes."""
    sizes = sorted({size for shape in found.values() for size in shape} - {0, 1})
    for mapping in islice(_mappings(source, sizes, old, new), _TRIALS):
        changed = Cut(
            tuple(_node(node, mapping) for node in cut.nodes),
            {name: _leaf(x, mapping) for name, x in cut.leaves.items()},
            cut.shown,
        )
        after = shapes_of(changed)
        emptied = any(0 in x and 0 not in found.get(name, ()) for name, x in (after or {}).items())
        if after and after != found and not emptied:
            return changed
    return None


def _mappings(source: Source, sizes: list[int], old: int, new: int) -> Iterator[dict[int, int]]:
    """The size alone. Then with its multiples, as a packed axis needs; then also with a factor of
    it, such as the number of heads; and with the products of two such, as flat scales need."""
    ratio, tried = Fraction(new, old), []
    multiples = [size for size in sizes if size % old == 0]
    factors = source.shuffled([size for size in sizes if size < old and old % size == 0])
    groups = [[old], multiples, *([*multiples, factor] for factor in factors)]
    groups += [[size for size in sizes if size % factor == 0] for factor in factors]
    for group in groups:
        products = {a * b for a in group for b in group}
        for twice in (set(), products):
            scaled = {size: size * ratio ** (1 + (size in twice)) for size in group}
            if all(x.denominator == 1 for x in scaled.values()) and scaled not in tried:
                tried.append(scaled)
                yield {size: int(x) for size, x in scaled.items()}
    # The sizes that are a sum with it, as of a cache and the new tokens.
    for size in (size for size in sizes if size > old):
        yield {old: new, size: size + new - old}


def _node(node: Node, sizes: Mapping[int, int]) -> Node:
    def mapped(x: Any) -> Any:
        return tuple(map(mapped, x)) if isinstance(x, tuple) else sizes.get(x, x)

    counts = {name: mapped(x) for name, x in node.attributes.items() if name in _COUNTS.split()}
    return replace(node, attributes={**node.attributes, **counts})


def _leaf(x: Operand, sizes: Mapping[int, int]) -> Operand:
    if x.exactly is not None and dtypes.is_integer(x.dtype):
        # A list keeps its length, and a small number in it is more likely an axis than a size.
        entries = [sizes.get(n, n) if n > 3 else n for n in x.exactly.ravel().tolist()]
        return replace(x, exactly=np.array(entries, x.dtype).reshape(x.shape))
    if x.exactly is not None:
        return x
    levels = x.levels
    if x.dtype in (dtypes.INT32, dtypes.INT64) and levels:  # they may be indices
        ratios = [new / old for old, new in sizes.items() if new <= max(levels) < old]
        levels = tuple(float(math.trunc(level * min(ratios, default=1))) for level in levels)
    return replace(x, shape=tuple(sizes.get(size, size) for size in x.shape), levels=levels)
