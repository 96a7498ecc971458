"""Finding the one tree of a forest that a system gets wrong.

The other trees are silenced, not removed: their votes weigh nothing. So each keeps its place.
"""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from refgraph.check.case import Settings
from refgraph.check.counterexample import Fault, reproduces
from refgraph.ir.dtypes import Array
from refgraph.ir.graphs import Node
from refgraph.semantics.domains.onnx_ml import forests, trees
from refgraph.semantics.link import Step


def with_its_tree(fault: Fault, settings: Settings) -> Fault:
    """Names a tree if the fault shows with that one alone, and does not show with all the rest."""
    case, system = fault.counterexample.case, fault.system
    made = fault.node.outputs if fault.node else ()
    steps = [step for step in case.main.block.steps if step.node.outputs == made]
    if not system or not steps or steps[0].operator.meaning.__module__ != trees.__name__:
        return fault
    (step,) = steps
    name, owners = _votes(step)

    def shows(kept: Collection[int]) -> bool:
        settings.progress(f"trying {len(kept)} of the trees")
        silenced = _with_weights(step.node, name, np.isin(owners, list(kept)))
        nodes = tuple(silenced if x is step.node else x for x in case.program.main.nodes)
        found = reproduces(case.with_main(nodes=nodes), system, settings, quick=True)
        return found is not None and found.symptom == fault.counterexample.symptom

    left = everyone = np.unique(owners[owners >= 0]).tolist()
    while len(left) > 1:
        halves = left[: len(left) // 2], left[len(left) // 2 :]
        left = next(filter(shows, halves), [])
    if len(everyone) < 2 or not left or shows(set(everyone) - set(left)):
        return fault
    return replace(fault, remark=f"only tree {left[0]} is wrong")


def _votes(step: Step) -> tuple[str, Array]:
    """The attribute with the votes' weights, and each vote's tree: its id, or else its position."""
    given = step.node.attributes
    name = next(key for key in given if "_weights" in key and len(given[key]))
    if "tree_roots" not in given:
        return name, np.array(given[f"{name.partition('_')[0]}_treeids"])
    forest = forests.read(step.attributes)
    owners, children = np.full(len(forest.modes), -1), forest.children.reshape(-1, 2)
    owners[forest.roots] = np.arange(len(forest.roots))
    for _ in range(forest.depth):
        reached = np.flatnonzero(owners >= 0)
        owners[children[reached]] = owners[reached, None]
    return name, owners[-len(given[name]) :]  # the leaves come last


def _with_weights(node: Node, name: str, kept: Array) -> Node:
    old = node.attributes[name]
    new: Any = np.where(kept, old, 0)
    new = new.astype(old.dtype) if isinstance(old, np.ndarray) else tuple(new.tolist())
    return replace(node, attributes={**node.attributes, name: new})
