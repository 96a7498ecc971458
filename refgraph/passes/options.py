"""What the optimiser is asked to do. See `docs/optimising.md`."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral

from refgraph.errors import InputError
from refgraph.passes.patterns import select_patterns
from refgraph.passes.rewrite import Pattern
from refgraph.passes.schedule import OrderAlgorithm, algorithm_named


@dataclass
class OptimizationOptions:
    remove_unused: bool = True
    """Removes the nodes and constants that no output and no effect depends on."""
    constant_folding: bool = False
    """Computes what follows from constants and static shapes, and resolves constant Ifs."""
    constant_size: int = 1024
    """A Constant node with at least this many elements becomes an initializer."""
    constant_fusing: bool = True
    """Merges constants that have the same bits, and equal ConstantOfShape nodes."""
    remove_identity: bool = True
    patterns: str | Sequence[str | Pattern] | None = "default"
    """Sets and single patterns, as in `default+onnxruntime-Gelu`, or a list of such names
    and of `Pattern` objects."""
    max_iter: int = -1
    """In how many rounds patterns apply; with -1, until the graph stops changing."""
    recursive: bool = False
    """Optimises branches, loop bodies and functions too."""
    stop_after: int = -1
    """How many times a pattern may apply, in all; -1 sets no limit."""
    verbose: int = 0
    """1 prints each round, 2 each rewrite, and 3 each match whose precondition failed."""
    verifies: bool = False
    """Checks each rewrite with the oracle, and names the one that breaks the graph."""
    dump_applied_patterns: str | None = None
    """A folder that gets each rewrite, before and after."""
    processor: str = "CPU"
    """Where the graph will run: `CPU`, `CUDA`, or both with a comma between."""
    order: OrderAlgorithm | str | None = None

    def __post_init__(self) -> None:
        for name in ("constant_size", "max_iter", "stop_after", "verbose"):
            if not isinstance(value := getattr(self, name), Integral):
                raise InputError(f"{name} is a whole number, not {value!r}")
        if not isinstance(self.processor, str):
            raise InputError(f"processor is text such as 'CPU,CUDA', not {self.processor!r}")
        select_patterns(self.patterns)
        algorithm_named(self.order)
        if unknown := self.processors - {"CPU", "CUDA"}:
            raise InputError(f"there is no processor {min(unknown)!r}; choose from CPU and CUDA")

    @property
    def processors(self) -> frozenset[str]:
        return frozenset(name.strip().upper() for name in self.processor.split(","))
