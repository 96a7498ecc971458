"""`graphs()`: programs that are valid by construction, with calls, control flow and buffers."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument

from refgraph.fuzz import effects
from refgraph.fuzz.generating.options import FEATURES
from refgraph.fuzz.recipes import DTYPES, RECIPES
from refgraph.fuzz.scope import OPSET, History, Scope
from refgraph.fuzz.tensors import arrays
from refgraph.ir import dims, dtypes
from refgraph.ir.graphs import Function, FunctionId, Node, Port, Program, Region
from refgraph.ir.names import Names
from refgraph.ir.values import Buffer, Chain, Tensor, Value, same_type, type_of
from refgraph.semantics import shapes

_DOMAIN = "local"
_MAX_DEPTH = 2
_INNER_STEPS = 4


def graphs(
    *, max_steps: int = 10, features: Collection[str] = FEATURES
) -> st.SearchStrategy[Program]:
    """Valid programs. A step of the main graph adds one operator, effect, call, branch or loop,
    with the few nodes that feed it. `features` chooses among `FEATURES`."""
    if unknown := sorted(set(features) - FEATURES):
        raise InvalidArgument(f"unknown features {unknown}; choose from {sorted(FEATURES)}")
    if max_steps < 1:
        raise InvalidArgument(f"max_steps is {max_steps}, and must be at least 1")
    return _programs(max_steps, frozenset(features))


@st.composite
def _programs(draw: st.DrawFn, max_steps: int, features: frozenset[str]) -> Program:
    grower, scope = _Grower(features), Scope(draw, Names())
    inputs = [grower.add_input(scope, first=not i) for i in range(draw(st.integers(1, 3)))]
    grower.grow(scope, max_steps, depth=0)
    for buffer in [name for name in scope.buffers if name not in inputs]:
        effects.load(scope, buffer)  # or nothing would show what was stored
    read = {name for node in scope.nodes for name in node.reads}
    made = [name for name in scope.offered if name not in inputs and name not in scope.constants]
    outputs = [name for name in made if name not in read] or [scope.emit("Identity", inputs[0])]
    main = scope.region(inputs, outputs)
    program = Program(main, {entry.function.id: entry.function for entry in grower.functions})
    return replace(program, opsets={"": OPSET} | {n.domain: n.opset for n in program.walk()})


@dataclass(frozen=True)
class _Callable:
    function: Function
    takes: list[Value]
    gives: list[Value]


@dataclass
class _Grower:
    features: frozenset[str]
    functions: list[_Callable] = field(default_factory=list)

    def add_input(self, scope: Scope, first: bool) -> str:
        sizes: list[dims.Dim] = [2, 1, 3]
        sizes += [dims.symbol("n"), dims.symbol("m")] if "symbolic_dims" in self.features else []
        shape = tuple(scope.draw(st.lists(st.sampled_from(sizes), max_size=3)))
        dtype = scope.choose(DTYPES)
        if not first and "buffers" in self.features and scope.draw(st.booleans()):
            buffer = scope.define(Buffer(dtype, shape))
            scope.buffers[buffer] = History(scope.emit("ChainStart"))
            return buffer
        name = scope.define(Tensor(dtype, shape))
        static = shapes.all_known(shape)
        if static is not None and "defaults" in self.features and scope.draw(st.booleans()):
            scope.constants[name] = scope.draw(arrays(dtype, tuple(static)))
        return name

    def grow(self, scope: Scope, most: int, depth: int) -> None:
        kinds = ["operator"] * 4 + ["constant"]
        kinds += ["effect"] * 3 if "buffers" in self.features else []
        if depth < _MAX_DEPTH:
            kinds += ["call"] * 2 if "calls" in self.features else []
            kinds += ["if", "loop"] if "control_flow" in self.features else []
        for kind in scope.draw(st.lists(st.sampled_from(kinds), min_size=1, max_size=most)):
            match kind:
                case "operator":
                    _add_operator(scope, scope.choose(scope.offered))
                case "constant":  # with an operator on it, for folding to find
                    shape = tuple(scope.draw(st.lists(st.integers(1, 3), max_size=2)))
                    data = scope.draw(arrays(scope.choose(DTYPES), shape))
                    _add_operator(scope, scope.constant(data, offer=True))
                case "effect":
                    effects.add_effect(scope)
                case "call":
                    self._add_call(scope, depth)
                case "if":
                    self._add_if(scope, depth)
                case "loop":
                    self._add_loop(scope, depth)

    def _body(
        self,
        inner: Scope,
        buffers: Sequence[str],
        chain: list[str],
        like: Tensor | None,
        depth: int,
    ) -> list[str]:
        """Fills a region. It gives a tensor, of any type or `like`, and a chain if it got one."""
        inner.buffers = {name: History(chain[0]) for name in buffers}
        self.grow(inner, _INNER_STEPS, depth + 1)
        fitting = inner.tensors(lambda x: like is None or same_type(x, like))
        result = inner.emit("Identity", inner.choose(fitting))
        if not buffers:
            return [result]
        return [result, inner.emit("ChainMerge", inner.wait(buffers, to_write=True))]

    def _add_call(self, scope: Scope, depth: int) -> None:
        buffers, chain = _some_buffers(scope)
        arguments = [scope.choose(scope.offered), *buffers, *chain]
        takes = [type_of(scope.types[name]) for name in arguments]
        fitting = [
            entry
            for entry in self.functions
            if len(entry.takes) == len(takes) and all(map(same_type, entry.takes, takes))
        ]
        reuse = bool(fitting) and scope.draw(st.booleans())
        entry = scope.choose(fitting) if reuse else self._new_function(scope, takes, depth)
        attributes = scope.choose([{}, {"slope": 3.0}])
        call = Node(entry.function.id.name, tuple(arguments), (), attributes, _DOMAIN, 1)
        _finish(scope, call, entry.gives, buffers)

    def _new_function(self, scope: Scope, takes: list[Value], depth: int) -> _Callable:
        inner = Scope(scope.draw, Names(), references=("slope",))  # it reuses the caller's names
        parameters = [inner.define(value) for value in takes]
        results = self._body(inner, parameters[1:-1], parameters[1:][-1:], None, depth)
        body = inner.region(parameters, results)
        untyped = [tuple(map(Port, names)) for names in (parameters, results)]
        identity = FunctionId(_DOMAIN, f"f{len(self.functions)}")
        body = replace(body, name=identity.name, inputs=untyped[0], outputs=untyped[1])
        gives = [type_of(inner.types[name]) for name in results]
        self.functions.append(_Callable(Function(identity, body, {"slope": 0.25}), takes, gives))
        return self.functions[-1]

    def _add_if(self, scope: Scope, depth: int) -> None:
        buffers, chain = _some_buffers(scope)
        like, condition = scope.tensor(scope.choose(scope.offered)), _condition(scope)
        branches: dict[str, Region] = {}
        for key in ("then_branch", "else_branch"):
            inner = scope.inner()
            branches[key] = inner.region([], self._body(inner, buffers, chain, like, depth))
        node = Node("If", (condition,), (), branches, opset=OPSET)
        _finish(scope, node, [like, *(Chain() for _ in chain)], buffers)

    def _add_loop(self, scope: Scope, depth: int) -> None:
        buffers, chain = _some_buffers(scope)
        start = scope.choose(scope.offered)
        like, inner = scope.tensor(start), scope.inner()
        trips = scope.constant(np.int64(scope.choose([2, 1, 0, 3])))
        first = _condition(scope) if scope.draw(st.booleans()) else ""
        counter = inner.define(Tensor(dtypes.INT64, ()))
        going = inner.define(Tensor(dtypes.BOOL, ()), offer=False)
        carried = [inner.define(like), *(inner.define(Chain()) for _ in chain)]
        results = self._body(inner, buffers, carried[1:], like, depth)
        stops = first and scope.draw(st.booleans())
        again = _condition(inner) if stops else inner.emit("Identity", going, offer=False)
        body = inner.region([counter, going, *carried], [again, *results])
        node = Node("Loop", (trips, first, start, *chain), (), {"body": body}, opset=OPSET)
        _finish(scope, node, [like, *(Chain() for _ in chain)], buffers)


def _add_operator(scope: Scope, x: str) -> None:
    scope.choose([recipe for recipe in RECIPES if recipe.fits(scope.tensor(x))]).add(scope, x)


def _some_buffers(scope: Scope) -> tuple[list[str], list[str]]:
    """Buffers for a call or a region to touch, and its chain if there are any."""
    buffers = [name for name in scope.buffers if scope.draw(st.booleans())]
    return buffers, [scope.wait(buffers, to_write=True)] if buffers else []


def _condition(scope: Scope) -> str:
    floats = scope.emit("Cast", scope.choose(scope.offered), to=1, offer=False)
    total = scope.emit("ReduceSum", floats, keepdims=0, offer=False)
    return scope.emit("Less", total, scope.constant(np.float32(0.5)), offer=False)


def _finish(scope: Scope, node: Node, gives: Sequence[Value], buffers: Sequence[str]) -> None:
    outputs = tuple(scope.define(value) for value in gives)
    scope.nodes.append(replace(node, outputs=outputs))
    scope.buffers.update((name, History(outputs[-1])) for name in buffers)
