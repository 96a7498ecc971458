"""Reducing a case when another program does the search, as Hypothesis does.

Each part of the case has a few numbered edits, the boldest first. A set of choices names a smaller
case, and a choice keeps its meaning whatever the others are.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from refgraph.check import extract
from refgraph.check.bodies import extract_bodies
from refgraph.check.case import Case, Settings
from refgraph.check.reduce import structure, values
from refgraph.errors import GraphError
from refgraph.ir import analysis, dtypes
from refgraph.ir.edit import rename_node
from refgraph.ir.graphs import Node, Program, Region
from refgraph.ir.values import Tensor

_CUT, _FIRST_BODY, _LAST_BODY, _BYPASS = range(4)
"""The edits of a node. What a node that is cut has made becomes an input."""
_FEW = 4


class Part(NamedTuple):
    kind: str
    name: str | int = ""
    depth: int = 0
    """Of a node: how many calls, branches and loops are around it."""
    attribute: str = ""


def parts_of(case: Case, settings: Settings) -> list[dict[Part, int]]:
    """Each with its number of edits, in the stages in which they are made."""
    forms = [case]
    with suppress(GraphError):
        forms += [] if case.is_lowered else [case.lowered()]
    nodes = [x for one in forms for x in _nodes(one.program, one.program.main, 0)]
    stages = [{Part("effects"): 1}] if len(forms) > 1 else []
    for level in sorted({depth for _, depth in nodes}):
        stages.append({_part(node, depth): _BYPASS + 1 for node, depth in nodes if depth == level})
    details = {Part("digits"): 2, Part("features"): 1}
    details |= {_part(x, depth, key): 1 for x, depth in nodes for key in _options(x)}
    details |= {Part("size", size): len(_slices(size)) for size in _sizes(case, settings)}
    return [*stages, details]


def parts_left(case: Case, chosen: Mapping[Part, int]) -> set[Part]:
    """Those that are still worth an edit, in a case that these choices have made."""
    depth = sum(
        x.kind == "node" and edit in (_FIRST_BODY, _LAST_BODY) for x, edit in chosen.items()
    )
    left = {Part("effects"), *(_part(node, depth) for node in case.computing)}
    if len(case.computing) > _FEW:  # the details of most nodes go with those nodes
        return left
    tensors = values.tensors_of(case).values()
    left |= {_part(node, depth, key) for node in case.computing for key in _options(node)}
    left |= {Part("size", size) for x in tensors for size in x.shape}
    left |= {Part("digits") for x in tensors if dtypes.is_float(x.dtype)}
    return left | {Part("features") for _ in islice(structure.fewer_features(case), 1)}


def edited(case: Case, chosen: Mapping[Part, int], settings: Settings) -> Case:
    """Raises a RefgraphError if the choices make no valid case."""
    case, depth = case.lowered() if Part("effects") in chosen else case, 0
    while body := _entered(
        case := _with_fewer_nodes(case, chosen, depth, settings), chosen, depth, settings
    ):
        case, depth = body, depth + 1
    while Part("features") in chosen and (plainer := next(structure.fewer_features(case), None)):
        case = plainer()
    if any(part.attribute for part in chosen):
        case = structure.with_nodes(
            case, [_plainer(x, chosen, depth) for x in case.program.main.nodes]
        )
    for size in sorted(part.name for part in chosen if part.kind == "size"):
        assert isinstance(size, int)
        case = _shorter(case, size, _slices(size)[chosen[Part("size", size)]])
    if (digits := chosen.get(Part("digits"))) is not None:
        floats = {
            name: x for name, x in values.tensors_of(case).items() if dtypes.is_float(x.dtype)
        }
        case = values.with_tensors(
            case, {name: values.rounded(x, digits) for name, x in floats.items()}
        )
    return case


def _nodes(program: Program, region: Region, depth: int) -> Iterator[tuple[Node, int]]:
    for node in (node for node in region.nodes if any(node.outputs)):
        called = program.functions.get(node.callee)
        for body in [called.body] if called else node.regions.values():
            yield from _nodes(program, body, depth + 1)
        yield node, depth


def _part(node: Node, depth: int, attribute: str = "") -> Part:
    return Part("node", next(filter(None, node.outputs), ""), depth, attribute)


def _options(node: Node) -> list[str]:
    return [key for key in node.attributes if key not in node.regions and node.reads]


def _plainer(node: Node, chosen: Mapping[Part, int], depth: int) -> Node:
    kept = {key: x for key, x in node.attributes.items() if _part(node, depth, key) not in chosen}
    return replace(node, attributes=kept)


def _with_fewer_nodes(
    case: Case, chosen: Mapping[Part, int], depth: int, settings: Settings
) -> Case:
    def having(edit: int) -> list[Node]:
        return [x for x in case.program.main.nodes if chosen.get(_part(x, depth)) == edit]

    def require_plain(node: Node) -> None:
        types = (case.main.types[name] for name in (*node.reads, *node.outputs) if name)
        if not case.is_lowered and not all(isinstance(x, Tensor) for x in types):
            raise GraphError("an effect cannot be taken out")

    if cut := having(_CUT):
        for node in cut:
            require_plain(node)
        kept = [node for node in case.computing if node not in cut]
        if not kept:
            raise GraphError("no node is left")
        case = extract.subgraph(case, kept, case.values(analysis.live_in(kept), settings))
    if bypassed := having(_BYPASS):
        nodes, names = [], dict[str, str]()
        for node in case.program.main.nodes:
            if node not in bypassed:
                nodes.append(rename_node(node, names))
                continue
            require_plain(node)
            data = [x for x in node.reads if x not in case.program.main.constants] or node.reads
            if not data:
                raise GraphError("there is no operand to stand in for it")
            names |= dict.fromkeys(filter(None, node.outputs), names.get(data[0], data[0]))
        case = structure.with_nodes(case, nodes)
    return case


def _entered(case: Case, chosen: Mapping[Part, int], depth: int, settings: Settings) -> Case | None:
    """The body of a call, a branch or a loop, if one is chosen to be the whole graph."""
    for step in case.main.block.steps:
        if (edit := chosen.get(_part(step.node, depth))) in (_FIRST_BODY, _LAST_BODY):
            operands = case.values(step.reads, settings) if step.bodies and case.is_lowered else {}
            bodies = list(extract_bodies(case, step, operands, settings)) if operands else []
            if not bodies:
                raise GraphError("it has no body that runs")
            return bodies[0 if edit == _FIRST_BODY else -1]
    return None


def _sizes(case: Case, settings: Settings) -> list[int]:
    found = case.values(case.program.main.names, settings).values()
    return sorted({n for x in found if isinstance(x, Tensor) for n in x.array.shape} - {0, 1})


def _slices(size: int) -> list[range]:
    """What may be left of an axis. Either end may hold the fault."""
    lengths = [n for n in (1, 2, 3, 5, 9, 17, 33, 65, 129, 257) if n < size]
    return [range(start, start + n) for n in lengths for start in (0, size - n)]


def _shorter(case: Case, size: int, left: range) -> Case:
    """Every axis of one size at once, since such axes usually have to agree."""
    tensors, changed = values.tensors_of(case), dict[str, dtypes.Array]()
    for name, x in tensors.items():
        axes = [left if n == size else range(n) for n in x.shape]
        changed |= {name: x[np.ix_(*axes)]} if size in x.shape else {}
    with suppress(GraphError):
        return values.with_tensors(case, changed)
    return values.with_tensors(case, changed | values.restating(tensors | changed, size, len(left)))
