"""A few connected nodes of a model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from refgraph.fuzz.generator.scope import Unfit
from refgraph.fuzz.generator.sources import Source
from refgraph.fuzz.like.operands import Operand
from refgraph.fuzz.like.survey import Survey
from refgraph.ir import analysis
from refgraph.ir.graphs import Node

_LENGTHS = (1, 2, 2, 3, 3, 4, 4, 5, 6, 8, 12, 20)


@dataclass(frozen=True)
class Cut:
    nodes: tuple[Node, ...]
    leaves: Mapping[str, Operand]
    """What they read from the rest of the model."""
    shown: tuple[str, ...] = ()
    """The values that are outputs although one of the nodes reads them."""

    def with_leaf(self, name: str, **changes: object) -> "Cut":
        changed = replace(self.leaves[name], **changes)  # type: ignore[arg-type]
        return replace(self, leaves={**self.leaves, name: changed})


def draw_cut(source: Source, model: Survey, allows: Callable[[Node], bool]) -> Cut:
    """Consecutive seeds start from each kind of node in turn."""
    kinds = [nodes for nodes in model.kinds if allows(nodes[0])]
    # A node that only prepares a weight comes with its reader.
    kinds = [nodes for nodes in kinds if not _is_constant(model, nodes[0])] or kinds
    if not kinds:
        raise Unfit
    chosen = [source.choice(source.turn(kinds) or source.choice(kinds))]
    for _ in range(source.choice(_LENGTHS) - 1):
        around = (x for node in chosen for x in _neighbours(model, node))
        if free := [x for x in around if x not in chosen and allows(x)]:
            chosen.append(source.choice(free))
    for node in chosen:  # which grows
        makers = (model.producers.get(name) for name in node.reads)
        chosen += {
            x: 0 for x in makers if x and x not in chosen and allows(x) and _goes_along(model, x)
        }
    nodes = tuple(node for node in model.nodes if node in set(chosen))
    inner = analysis.consumers(nodes)
    made = (name for node in nodes for name in node.outputs if name in inner)
    shown = (name for name in made if len(model.consumers[name]) > len(inner[name]))
    leaves = {name: model.operands[name] for name in analysis.live_in(nodes)}
    return Cut(nodes, leaves, tuple(shown) if source.chance(0.5) else ())


def _neighbours(model: Survey, node: Node) -> list[Node]:
    before = [model.producers[name] for name in node.reads if name in model.producers]
    after = [x for name in node.outputs for x in model.consumers.get(name, ())[:4]]
    return [x for x in (*before, *after) if not _is_constant(model, x)]


def _is_constant(model: Survey, node: Node) -> bool:
    return all(model.operands[name].is_constant for name in node.outputs if name)


def _goes_along(model: Survey, node: Node) -> bool:
    """A runtime picks a layer's kernel by how its operands were made."""
    is_list = model.operands[next(filter(None, node.outputs))].exactly is not None
    return node.op == "DequantizeLinear" or (_is_constant(model, node) and not is_list)
