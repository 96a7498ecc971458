"""What the optimiser is asked to do."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from refgraph.ir.graphs import Node

KEEP = "refgraph.do_not_remove"
"""The metadata key that marks a node which no pass may remove, rewrite or rename."""


def is_kept(node: Node) -> bool:
    return KEEP in node.metadata or node.name.startswith("_DONOTREMOVE_")


class OrderAlgorithm(IntEnum):
    NONE = 0
    RANDOM = 1
    SHAPE = 2
    MEMORY = 3


@dataclass
class OptimizationOptions:
    remove_unused: bool = True
    constant_folding: bool = False
    constant_size: int = 1024
    constant_fusing: bool = True
    remove_identity: bool = True
    patterns: str | Sequence[Any] | None = "default"
    max_iter: int = -1
    recursive: bool = False
    stop_after: int = -1
    verbose: int = 0
    verifies: bool = False
    dump_applied_patterns: str | None = None
    processor: str = "CPU"
    order: OrderAlgorithm | str | None = None
