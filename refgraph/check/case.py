"""A program with its inputs, and the reference's own run of it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from refgraph.errors import GraphError
from refgraph.formats import Format, Original, format_of
from refgraph.interpreter.evaluate import Interpreter, Watcher
from refgraph.interpreter.feeds import admit
from refgraph.interpreter.limits import Limits
from refgraph.interpreter.policies import Canonical
from refgraph.ir import analysis
from refgraph.ir.graphs import Node, Program
from refgraph.ir.values import Tensor, Value, type_of
from refgraph.oracle.profile import Profile
from refgraph.oracle.results import tensors_in
from refgraph.oracle.subjects import whole_program
from refgraph.oracle.trial import Trial
from refgraph.semantics.operator import Form, Operands
from refgraph.semantics.verify import Typing, Verifier, verify


@dataclass(frozen=True)
class Settings:
    profile: Profile = field(default_factory=Profile)
    limits: Limits = field(default_factory=Limits)
    progress: Callable[[str], None] = lambda _: None
    keep: Callable[[object], None] = lambda _: None
    """Gets each call, tally of nodes and confirmed fault, in case the time runs out."""


@dataclass(frozen=True, eq=False)
class Case:
    program: Program
    feeds: Mapping[str, Any]
    original: Original = None
    """What a backend gets in place of our export of the program."""

    @property
    def format(self) -> Format:
        return format_of(self.program)

    @cached_property
    def main(self) -> Typing:
        return verify(self.program)

    @cached_property
    def held(self) -> dict[Node, Tensor]:
        """The top-level nodes that only hold a constant, each with its value."""
        return {
            step.node: value
            for step in self.main.block.steps
            if not step.reads and not step.bodies and step.operator.form is Form.STRUCTURAL
            if isinstance(value := self.main.types[step.node.outputs[0]], Tensor)
            if value.data is not None
        }

    @cached_property
    def computing(self) -> list[Node]:
        """The other top-level nodes."""
        return [node for node in self.program.main.nodes if node not in self.held]

    @cached_property
    def readers(self) -> dict[str, list[Node]]:
        return analysis.consumers(self.program.main.nodes)

    def live_out(self, nodes: Collection[Node]) -> list[str]:
        return analysis.live_out(nodes, self.program.main, self.readers)

    @cached_property
    def given(self) -> dict[str, Value]:
        """The values that are known without a run: inputs and constants."""
        names = (port.name for port in self.program.main.inputs)
        fed = dict(zip(names, admit(self.main, self.feeds), strict=True))
        held = {node.outputs[0]: value for node, value in self.held.items()}
        return {**self.main.block.constants, **held, **fed}

    @property
    def is_lowered(self) -> bool:
        return self.format.is_lowered(self.program)

    def lowered(self) -> "Case":
        """With only what any backend takes: in ONNX, the standard operators."""
        return self if self.is_lowered else Case(self.format.lower(self.program), self.feeds)

    def with_main(self, **changes: Any) -> "Case":
        """With these fields of the main graph replaced."""
        return Case(replace(self.program, main=replace(self.program.main, **changes)), self.feeds)

    def run(self, settings: Settings, watch: Watcher | None = None, seed: int = 0) -> list[Value]:
        """The canonical outputs. The seed is for random operators."""
        interpreter = Interpreter(Canonical(seed), settings.limits, watch)
        return interpreter.run(self.main.block, admit(self.main, self.feeds))

    def values(self, names: Collection[str], settings: Settings) -> dict[str, Value]:
        """The canonical values of these top-level names."""
        wanted = set(names)
        found = {name: value for name, value in self.given.items() if name in wanted}

        def keep(path: Sequence[Node], _: Operands, results: Sequence[Value]) -> None:
            made = zip(path[0].outputs, results, strict=False) if len(path) == 1 else ()
            found.update((name, value) for name, value in made if name in wanted)

        if len(found) < len(wanted):
            self.run(settings, keep)
        return found

    def sizes(self, settings: Settings) -> Mapping[str, int]:
        """The bytes of each top-level result. It takes a run only where the types do not tell."""
        sizes = self._sizes

        def measure(path: Sequence[Node], _: Operands, results: Sequence[Value]) -> None:
            made = zip(path[0].outputs, results, strict=False) if len(path) == 1 else ()
            sizes.update((name, sum(x.array.nbytes for x in tensors_in(y))) for name, y in made)

        if not all(name in sizes for node in self.computing for name in node.outputs if name):
            self.run(settings, measure)
        return sizes

    @cached_property
    def _sizes(self) -> dict[str, int]:
        fed = [type_of(self.given[port.name]) for port in self.program.main.inputs]
        try:
            types = Verifier().block(self.main.block, fed, {}).types
        except GraphError:
            return {}
        return {
            name: x.size * x.dtype.itemsize
            for name, x in types.items()
            if isinstance(x, Tensor) and isinstance(x.size, int)
        }

    def trial(self, settings: Settings) -> Trial:
        return Trial(whole_program(self.main, self.feeds), settings.profile, settings.limits)
