"""Patterns: a form to look for, and a function that states preconditions and builds the rest."""

import ast
import dataclasses
import inspect
from collections import Counter
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from refgraph.errors import InputError
from refgraph.ir import dtypes
from refgraph.ir.analysis import live_in
from refgraph.ir.dtypes import Array, DType
from refgraph.ir.graphs import ONNX_DOMAIN, Node
from refgraph.ir.names import trimmed
from refgraph.ir.proxy import OperatorProxy
from refgraph.ir.values import Tensor
from refgraph.passes import matcher
from refgraph.passes.edges import Declined, Edge, require, setting, unknown
from refgraph.passes.matcher import Match, Matcher
from refgraph.semantics import table
from refgraph.semantics.rules import RuleViolation
from refgraph.semantics.signature import as_stored


@dataclass(frozen=True)
class _Operators(OperatorProxy[Edge]):
    rewriter: "Rewriter"

    def _call(self, op: str, /, *operands: Any, **given: Any) -> Edge:
        return self.rewriter.node(op, *operands, **given)


class Rewriter:
    """Builds a replacement, as `g.op.Add(x, y)`. Nothing enters the graph unless all of it does."""

    def __init__(self, site: Matcher) -> None:
        self._site, self._context = site, site.graph.context
        self.op = _Operators(self)
        self.nodes: list[Node] = []
        self.constants: dict[str, Array] = {}
        self.reused: list[Node] = []
        """Nodes of the graph, outside the match, that the replacement builds on."""
        self.taken: dict[str, str] = {}
        """Inner values of the match, each with the new value that stands for it."""

    @property
    def opset(self) -> int:
        return self._context.opset

    @property
    def processors(self) -> frozenset[str]:
        return self._context.processors

    def constant(self, contents: Any, dtype: DType | None = None) -> Edge:
        array = np.asarray(contents, dtype)
        name = self._fresh("constant")
        self.constants[name] = array
        self._context.analysis.note(name, Tensor.of(array))
        return Edge(name, self._site)

    @property
    def inputs(self) -> list[Edge]:
        """The tensors that the region takes."""
        graph = self._site.graph
        names = (port.name for port in graph.region.inputs)
        return [
            Edge(x, self._site) for x in names if isinstance(graph.analysis.types.get(x), Tensor)
        ]

    def operands(self, x: Edge, *ops: str) -> list[Edge]:
        """The inputs that the maker of `x` is given, if it is one of these standard operators, or
        else none. It looks past the form, at nodes that others may read."""
        node = self._site.maker(x.name)
        if node is None or node.domain != ONNX_DOMAIN or node.op not in ops:
            return []
        if not self._site.step(node):
            return []
        if node is not self._site.root:
            self.reused.append(node)
        return [Edge(name, self._site) for name in node.inputs if name]

    def take_over(self, old: Edge, new: Edge) -> None:
        """Lets the replacement make an inner value too, for the readers that it has further on."""
        self.taken[old.name] = new.name

    def twin(self) -> list[Edge | None]:
        """The results of an earlier node that is the same as the root."""
        node = self._site.graph.twin(self._site.root) or unknown("a twin")
        self.reused.append(node)
        return [Edge(name, self._site) if name else None for name in node.outputs]

    def with_same_contents(self, x: Edge) -> Edge:
        """An earlier value that holds the same dims as `x`."""
        found = self._site.graph.with_same_contents(x.name)
        return Edge(found or unknown("an equal value"), self._site)

    def siblings(self, *settings: str, most: int = 256) -> list[tuple[Any, ...]]:
        """These settings of each node like the root that has the same first input, the root too.
        Nodes whose settings are not constant are left out."""
        root, found = self._site.root, []
        readers = self._site.graph.first_readers.get(root.inputs[0], [])
        require(len(readers) <= most, "the value has too many readers")
        for node in readers:
            if node.callee == root.callee and self._context.effects.is_pure(node):
                try:
                    found.append(tuple(setting(node, name, self._site) for name in settings))
                except Declined:
                    continue
        return found

    def node(self, op: str, /, *operands: Any, **given: Any) -> Edge:
        """What `g.op.Add(...)` stands for."""
        return self.outputs(1, op, *operands, **given)[0]

    def outputs(
        self,
        count: int | Sequence[bool],
        op: str,
        /,
        *operands: Any,
        domain: str = ONNX_DOMAIN,
        **given: Any,
    ) -> list[Edge]:
        """Adds a node with `count` outputs, or with those that a list of flags asks for. An
        operator that the opset lacks, or lacks for these dtypes, declines the match."""
        newest = table.DOMAINS[domain].newest if domain in table.DOMAINS else 1
        imported = self._context.program.opsets.get(domain, newest)
        opset = imported if domain else self.opset
        try:
            signature = table.lookup(domain, op, opset).signature
        except RuleViolation as violation:
            if not table.definitions(domain, op):
                raise InputError(violation.found) from None
            raise Declined(violation.found) from None
        inputs = list(operands)
        # What is an attribute in one opset is an input in another.
        for position, slot in enumerate(signature.inputs):
            if slot.name in given:
                inputs += [None] * (position - len(inputs)) + [given.pop(slot.name)]
        names = trimmed([self._operand(x, inputs) for x in inputs])
        wanted = [True] * count if isinstance(count, int) else count
        results = tuple(self._fresh(op) if flag else "" for flag in wanted)
        attributes = {key: _stored(value) for key, value in given.items() if value is not None}
        node = Node(op, names, results, attributes, domain, opset)
        require(node.callee not in self._context.program.functions, f"a function hides {op}")
        require(
            self._context.analysis.learn(node), f"{op} does not take these operands at this opset"
        )
        self.nodes.append(node)
        return [Edge(name, self._site) for name in results if name]

    def _operand(self, x: Any, fellows: Sequence[Any]) -> str:
        if x is None or isinstance(x, Edge):
            return "" if x is None else x.name
        if isinstance(x, np.ndarray | np.generic):
            return self.constant(x).name
        if isinstance(x, list | tuple) and all(isinstance(item, int | np.integer) for item in x):
            return self.constant(x, dtypes.INT64).name
        like = next((one.dtype for one in fellows if isinstance(one, Edge)), None)
        return self.constant(x, like).name

    def _fresh(self, hint: str) -> str:
        return self._context.names.fresh(f"{self._site.root.outputs[0]}/{hint}")


def _stored(value: Any) -> Any:
    if isinstance(value, np.dtype):
        return dtypes.TABLE[value].code
    if isinstance(value, list | tuple):
        return tuple(map(_stored, value))
    value = value.item() if isinstance(value, np.generic) else value
    return int(value) if isinstance(value, bool) else as_stored(value)


@dataclass(frozen=True)
class Rewrite:
    """One application of a pattern."""

    pattern: "Pattern"
    matched: tuple[Node, ...]
    """The root first."""
    built: Rewriter
    results: list[str]
    """What stands for each output of the root; the empty name for one that nothing reads."""

    @property
    def pairs(self) -> list[tuple[str, str]]:
        """Each value that is replaced, with what stands for it."""
        own = zip(self.matched[0].outputs, self.results, strict=True)
        return [(old, new) for old, new in [*own, *self.built.taken.items()] if old and new]


@dataclass(frozen=True, eq=False)
class Pattern:
    name: str
    form: ast.expr
    replace: Callable[..., Any]
    shared: bool = False
    """Whether it also applies where an inner value has other readers, whose node then stays."""
    strict: bool = True
    """Whether it keeps signed zeros, NaNs and explicit roundings."""
    late: bool = False
    """Whether it waits until the others have finished, since it would spoil their forms."""
    takes_over: bool = False
    """Whether it may call `Rewriter.take_over`."""
    verbose: int = 0
    """As the option of that name, for this pattern alone."""

    def __call__(self, verbose: int = 0) -> "Pattern":
        """So that `RotaryEmbeddingPattern(verbose=10)` reads as in xbuilder."""
        if not isinstance(verbose, Integral):
            raise InputError(f"verbose is a whole number, not {verbose!r}")
        return dataclasses.replace(self, verbose=verbose)

    @cached_property
    def parameters(self) -> list[str]:
        return list(inspect.signature(self.replace).parameters)

    def attempt(self, site: Matcher, match: Match) -> Rewrite:
        """Raises Declined unless the pattern applies to this match."""
        root, nodes = site.root, tuple(dict.fromkeys(match.nodes))
        free = self.shared or self.takes_over
        require(free or _is_private(nodes, site), "an inner value is read elsewhere")
        if match.rank:
            # A constant of shape [1, 1] is no plain number if it is what gives the result its rank.
            read = (Edge(name, site) for name in live_in(nodes))
            ranks = [x.rank for x in read if not x.is_constant]
            require(match.rank <= min(ranks, default=0), "a constant adds axes")
        built = Rewriter(site)
        given: dict[str, Any] = {"g": built, "root": Edge(root.outputs[0], site)}
        for variable, value in match.values.items():
            if isinstance(value, str):
                given[variable] = Edge(value, site)
            else:
                given[variable] = [Edge(name, site) if name else None for name in value]
        with np.errstate(all="ignore"):
            answer = self.replace(**{name: given.get(name) for name in self.parameters})
        require(answer is not None)
        answers = list(answer) if isinstance(answer, list | tuple) else [answer]
        if not all(x is None or isinstance(x, Edge) for x in answers):
            raise InputError(f"the pattern {self.name} has to give values of the graph, or None")
        results = [x.name if x else "" for x in answers]
        results = (results + [""] * len(root.outputs))[: len(root.outputs)]
        for name, result in zip(root.outputs, results, strict=True):
            require(result or not site.graph.is_read(name), f"the output {name!r} is read")
        reads = [*results, *(name for node in built.nodes for name in node.reads)]
        require(not any(name and name in root.outputs for name in reads), "it reads its own root")
        if self.takes_over:
            _check_taken(nodes, site, built.taken, reads)
        elif built.taken:
            raise InputError(f"the pattern {self.name} needs takes_over=True")
        return Rewrite(self, nodes, built, results)


def pattern(
    form: str,
    *,
    name: str = "",
    shared: bool = False,
    strict: bool = True,
    late: bool = False,
    takes_over: bool = False,
) -> Callable[[Callable[..., Any]], Pattern]:
    """Makes a pattern of a function, which takes any of `g`, `root` and the form's variables, and
    gives what replaces the root. By default `mul_by_two` is named `MulByTwo`."""
    parsed = matcher.parse(form)

    def make(replace: Callable[..., Any]) -> Pattern:
        title = name or replace.__name__.title().replace("_", "")
        made = Pattern(title, parsed, replace, shared, strict, late, takes_over)
        if unknown := set(made.parameters) - {"g", "root", *matcher.variables(parsed)}:
            raise InputError(f"{title} takes {min(unknown)!r}, which its form does not name")
        return made

    return make


def _is_private(nodes: tuple[Node, ...], site: Matcher, taken: Container[str] = ()) -> bool:
    inside = Counter(name for node in nodes for name in node.reads)
    inner = (name for node in nodes[1:] for name in node.outputs if name and name not in taken)
    graph = site.graph
    return all(graph.readers[x] == inside[x] and x not in graph.outputs for x in inner)


def _check_taken(
    nodes: tuple[Node, ...], site: Matcher, taken: dict[str, str], reads: list[str]
) -> None:
    """The whole match has to go, and no node before the root may need a value that is taken."""
    inner = {name for node in nodes[1:] for name in node.outputs if name}
    require(taken.keys() <= inner and inner.isdisjoint(reads), "it reads what it replaces")
    require(_is_private(nodes, site, taken), "an inner value is read elsewhere")
    makers = {site.maker(name) for name in taken}
    for node in reversed(site.graph.nodes):
        if not makers:
            break
        makers.discard(node)
        require(node in nodes or taken.keys().isdisjoint(node.reads), "a value is read too early")
