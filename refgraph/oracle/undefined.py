"""Finding the results that cannot be held against a backend: the undefined and the random."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

import numpy as np

from refgraph.interpreter.evaluate import Interpreter, Scope
from refgraph.interpreter.limits import Limits
from refgraph.interpreter.policies import Canonical, Event
from refgraph.ir.dtypes import Array
from refgraph.ir.graphs import Node
from refgraph.ir.values import Tensor, Value
from refgraph.oracle.judgement import Doubt, Judgement, inconclusive
from refgraph.oracle.profile import Profile
from refgraph.semantics.choices import RANDOM, SHADOWING, Unspecified
from refgraph.semantics.domains.onnx.flow.regions import EMPTY_SCAN
from refgraph.semantics.domains.onnx.spatial.boxes import ROW_ORDER
from refgraph.semantics.domains.onnx.structure.search import ANY_ORDER
from refgraph.semantics.link import Step
from refgraph.semantics.operator import Attributes, Form, Operands, Operator

_DOUBTS = {ANY_ORDER: Doubt.UNORDERED, RANDOM: Doubt.RANDOM}
_ONLY_OF_RESULTS = (ANY_ORDER, EMPTY_SCAN)
"""They leave an order or a shape open, which cannot matter where nothing reads it."""


class Marker(Interpreter):
    """Also finds which elements of a node's result are undefined, where the others are not.

    That is known when one step of the node marks some, and its result is one of the node's own.
    If the node has others, that step has to be the last, so that they cannot depend on it.
    """

    def __init__(self, policy: Canonical, limits: Limits) -> None:
        super().__init__(policy, limits)
        policy.marks = []
        self.places: dict[Node, dict[str, Array]] = {}
        self.empty: dict[Node, list[str]] = {}
        """The results of no elements that each top-level loop or scan gave."""
        self._marked: list[tuple[Value, Array | None]] = []
        self._latest: list[Value] = []
        self._last_step: list[Value] = []

    def execute(self, step: Step, values: Scope) -> list[Value]:
        self._marked = []
        results = super().execute(step, values)
        if len(self._marked) == 1 and not step.bodies and not self.policy.path:
            marked, places = self._marked[0]
            is_last = self._last_step == [marked] and marked in self._latest
            if places is not None and (is_last or self._latest == [marked]):
                self.places[step.node] = {
                    name: places if x is marked else np.zeros(x.array.shape, bool)
                    for name, x in zip(step.node.outputs, self._latest, strict=False)
                    if isinstance(x, Tensor)
                }
        if step.bodies and not self.policy.path:
            named = zip(step.node.outputs, results, strict=False)
            self.empty[step.node] = [name for name, x in named if name and _is_empty(x)]
        return results

    def apply(self, operator: Operator, operands: Operands, attributes: Attributes) -> list[Value]:
        self._latest = results = super().apply(operator, operands, attributes)
        if operator.form is not Form.COMPOSITE:
            self._last_step = results
        if marks := self.policy.marks:
            self._marked.append((results[0], _places(results[0], marks)))
            marks.clear()
        return results


def _is_empty(value: Value | None) -> bool:
    return isinstance(value, Tensor) and not value.array.size


def _places(result: Value, marks: list[tuple[Array, Array | bool]]) -> Array | None:
    shapes = {np.shape(array) for mark in marks for array in mark}
    if not isinstance(result, Tensor) or any(x.shape != result.shape for x, _ in marks):
        return None
    try:
        fits = np.broadcast_shapes(*shapes) == result.shape
    except ValueError:
        return None
    places = reduce(np.logical_or, (where for _, where in marks), np.zeros_like(result.array, bool))
    return np.asarray(places) if fits and not np.all(places) else None


def _rank(event: Event) -> int:
    """The event that leaves the most open comes first."""
    return [None, *_DOUBTS].index(event.question if event.question in _DOUBTS else None)


@dataclass
class Undefined:
    """For each result, the undefined or random event that it depends on in some run."""

    reach: Callable[[Node | str], Sequence[str]]
    profile: Profile
    events: dict[str, Event] = field(default_factory=dict)
    whole: set[str] = field(default_factory=set)
    """The results of which no element can be judged."""
    places: dict[str, dict[tuple[int, ...], Array]] = field(default_factory=dict)
    """For the others, the elements that cannot, by the result's shape."""
    unordered: dict[str, int] = field(default_factory=dict)
    """The results whose elements may come in any order along an axis."""
    rows: set[str] = field(default_factory=set)
    """Those whose rows may."""
    shapeless: set[str] = field(default_factory=set)
    """Those that may have any shape of no elements."""
    arbitrary: set[str] = field(default_factory=set)
    """Those that may hold any value, and not only those of another draw or another order."""
    any_shape: set[str] = field(default_factory=set)
    questions: dict[Unspecified, Node] = field(default_factory=dict)
    """The questions with named answers that reach a result, and the first node to meet each."""
    met_a_question: bool = False
    """Whether some run depended on an open question, of any kind."""
    unread: Event | None = None
    """An undefined event that reaches no result. Its node still runs, so a backend may fail."""

    @property
    def may_fail(self) -> bool:
        return any(event.question.undefined for event in self.events.values())

    def doubt(self) -> Judgement | None:
        for name, (question, path) in sorted(self.events.items(), key=lambda x: _rank(x[1])):
            doubt = _DOUBTS.get(question, Doubt.UNDEFINED)
            return inconclusive(doubt, f"it depends on {path[-1]}. {question.text}", name)
        return None

    def excuse(self) -> Judgement | None:
        """Why a backend may give no results, although every result is defined."""
        if not self.unread or self.may_fail:
            return None
        question, path = self.unread
        reason = f"the run may fail at {path[-1]}. {question.text}"
        return replace(inconclusive(Doubt.UNDEFINED, reason), undefined=True)

    def take(self, run: Marker) -> None:
        self.met_a_question |= bool(run.policy.events)
        for event in run.policy.events:
            node, question = event.path[0], event.question
            pinned = question.strict and self.profile.strict
            if question.answers and not pinned and self.reach(node):
                self.questions.setdefault(question, event.path[-1])
            if question is ROW_ORDER and len(event.path) == 1:
                self.rows.update(node.outputs)
            if question is not RANDOM and (pinned or not question.undefined):
                continue
            if question.undefined and question not in _ONLY_OF_RESULTS and not self.reach(node):
                self.unread = self.unread or event
            its_own = len(event.path) == 1
            # After no iterations, the carried values are as defined as ever.
            sources = run.empty[node] if its_own and question is EMPTY_SCAN else [node]
            for name in (name for source in sources for name in self.reach(source)):
                self.events[name] = min(self.events.get(name, event), event, key=_rank)
                if question not in _DOUBTS:
                    self.arbitrary.add(name)
                if question in (EMPTY_SCAN, SHADOWING):
                    self.any_shape.add(name)
                direct = its_own and name in node.outputs
                if direct and question is EMPTY_SCAN:
                    self.shapeless.add(name)
                elif direct and question is ANY_ORDER:
                    self.unordered[name] = node.attributes.get("axis", -1)
                elif direct and question.undefined and name in run.places.get(node, ()):
                    known, new = self.places.setdefault(name, {}), run.places[node][name]
                    known[new.shape] = new | known.get(new.shape, False)
                else:
                    self.whole.add(name)

    def comparable(self, name: str, value: Value | None) -> Value | None:
        """A result with what is left open about it made uniform."""
        if not isinstance(value, Tensor):
            return value
        if name in self.shapeless and _is_empty(value):
            return Tensor.of(np.zeros(0, value.dtype))
        if name in self.rows and value.array.ndim == 2 and value.array.size:
            return Tensor.of(value.array[np.lexsort(value.array.T[::-1])])
        if value.array.dtype.kind == "c":  # each part rounds by itself
            return Tensor.of(np.stack([value.array.real, value.array.imag], -1))
        axis, x = self.unordered.get(name), value.array
        if axis is None or not -x.ndim <= axis < x.ndim:
            return value
        return Tensor(value.dtype, value.shape, np.sort(x, axis))
