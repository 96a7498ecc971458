"""The interpreter, saying what it does. `spec/evaluation.md` shows how to read the lines."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from refgraph.errors import RefgraphError
from refgraph.interpreter.evaluate import Interpreter, Scope
from refgraph.interpreter.limits import Limits
from refgraph.interpreter.policies import Canonical
from refgraph.ir.graphs import show_use
from refgraph.ir.values import Buffer, Cell, Chain, Opt, Seq, Tensor, Value, show_elements
from refgraph.semantics.domains.onnx.flow.control import CALL
from refgraph.semantics.effects import accesses_of
from refgraph.semantics.link import Block, Step
from refgraph.semantics.operator import Operands
from refgraph.semantics.verify import bind

_MOST_ELEMENTS = 12
_MOST_ITEMS = 4
_MOST_CHARACTERS = 200


@dataclass(frozen=True, repr=False)
class _Numbered(Chain):
    """A chain that knows the latest effects that it waits for."""

    effects: frozenset[int]


@dataclass
class _Frame:
    """A call, a branch or a loop that has started and not finished."""

    step: Step
    latest: frozenset[int]
    """The effects before it or inside it that nothing inside it has waited for."""
    entered: int = 0

    def title(self, block: Block) -> str:
        if self.step.operator is CALL:
            return f"function {self.step.node.op}"
        if len(self.step.bodies) == 1:
            return f"iteration {self.entered}"
        return next(key for key, body in self.step.bodies.items() if body is block)


class Traced(Interpreter):
    """A canonical run that hands `write` a line for each thing that happens."""

    def __init__(self, seed: int, limits: Limits, write: Callable[[str], None]) -> None:
        self._printed: list[str] = []
        super().__init__(Canonical(seed, self._printed.append), limits)
        self._write = write
        self._frames: list[_Frame] = []
        self._depth = self._effects = 0

    def evaluate(self, block: Block, arguments: Operands, captured: Scope) -> list[Value]:
        title = f"graph {block.region.name}"
        if self._frames:
            title = self._frames[-1].title(block)
            self._frames[-1].entered += 1
        self._say(f"enter {title}")
        self._depth += 1
        given = bind(block, arguments, {})
        for name in dict.fromkeys([*(port.name for port in block.region.inputs), *given]):
            self._say(f"{name} = {_brief(given[name])}")
        outputs = super().evaluate(block, arguments, captured)
        self._depth -= 1
        names = ", ".join(port.name for port in block.region.outputs)
        self._say(f"leave {title}, giving {names or 'nothing'}")
        return outputs

    def execute(self, step: Step, values: Scope) -> list[Value]:
        node = step.node
        use = _clipped(f"[{node.name}] {show_use(node)}" if node.name else show_use(node))
        awaited = _awaited(values[name] for name in step.reads)
        waiting = [f"waits for {_listed(awaited)}"] if awaited else []
        if step.bodies:
            self._say(use, waiting)
            self._frames.append(_Frame(step, awaited))
            results = super().execute(step, values)
            self._finish(f"end of {node.op}", step, results, self._frames.pop().latest, [])
            return results
        try:
            results = super().execute(step, values)
        except RefgraphError:
            self._say(f"{use} fails")
            raise
        if not (step.operator.has_effect and _acts(step)):
            self._finish(use, step, results, awaited, [])
            return results
        self._effects += 1
        done = frozenset([self._effects])
        for frame in self._frames:
            frame.latest = frame.latest - awaited | done
        notes = [*waiting, *self._changes(step, values)]
        self._finish(f"#{self._effects} {use}", step, results, done, notes)
        return results

    def _changes(self, step: Step, values: Scope) -> Iterator[str]:
        for name, writes in accesses_of(step, values, []).items():
            if writes:
                yield f"{name} is now {_brief(values[name])}"
        while self._printed:
            yield f"prints {_clipped(self._printed.pop(0))}"

    def _finish(
        self, use: str, step: Step, results: list[Value], after: frozenset[int], notes: list[str]
    ) -> None:
        """Makes the chains among `results` wait for `after`, and shows them with the rest."""
        results[:] = [_Numbered(after) if isinstance(x, Chain) else x for x in results]
        named = zip(step.node.outputs, results, strict=False)
        made = ", ".join(f"{name} = {_brief(value)}" for name, value in named if name)
        met = [
            f"{'undefined' if question.undefined else 'open'}: {question.text}"
            for question, _ in self.policy.events
        ]
        self.policy.events.clear()
        self._say(f"{use} -> {made or 'nothing'}", [*notes, *met])

    def _say(self, line: str, notes: Sequence[str] = ()) -> None:
        for text in (line, *(f"   {note}" for note in notes)):
            self._write("| " * self._depth + text)


def _acts(step: Step) -> bool:
    """ChainStart and ChainMerge give a chain, but only arrange the effects of other nodes."""
    return step.operator.name not in ("ChainStart", "ChainMerge")


def _awaited(values: Iterable[Value | None]) -> frozenset[int]:
    return frozenset(n for value in values if isinstance(value, _Numbered) for n in value.effects)


def _brief(value: Value | None) -> str:
    match value:
        case None:
            return "omitted"
        case Tensor():
            return f"{value} {_clipped(show_elements(value.array, _MOST_ELEMENTS))}"
        case Seq(items=items) if items is not None:
            more = [f"... ({len(items)} items)"] if len(items) > _MOST_ITEMS else []
            return f"[{', '.join([*map(_brief, items[:_MOST_ITEMS]), *more])}]"
        case Opt(element, True):
            return f"optional({_brief(element)})"
        case Buffer(cell=Cell(contents)):
            return f"buffer({_brief(contents)})"
        case _Numbered(effects) if effects:
            return f"chain after {_listed(effects)}"
    return repr(value)


def _listed(effects: frozenset[int]) -> str:
    return _clipped(" and ".join(f"#{number}" for number in sorted(effects)))


def _clipped(text: str) -> str:
    return text if len(text) <= _MOST_CHARACTERS else f"{text[:_MOST_CHARACTERS]}..."
