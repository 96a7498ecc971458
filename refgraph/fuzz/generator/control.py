"""If, Loop, Scan and SequenceMap. Their bodies grow like any other region."""

from collections.abc import Callable, Sequence
from typing import Any

from refgraph.fuzz.generator import attributes, effects, operands
from refgraph.fuzz.generator.context import Context
from refgraph.fuzz.generator.recipes import containers
from refgraph.fuzz.generator.recipes.structure import replaced
from refgraph.fuzz.generator.scope import GeneratorScope, History, Unfit, Variable
from refgraph.ir import dtypes
from refgraph.ir.dims import UNKNOWN
from refgraph.ir.dtypes import Array
from refgraph.ir.graphs import Port
from refgraph.ir.values import Chain, Tensor

Grow = Callable[[GeneratorScope], object]

_MOST_RESULTS = 2


def _if(s: Context, grow: Grow) -> None:
    scope, condition = s.scope, _condition(s.scope)
    lanes, chain = _some_lanes(scope)
    restore_buffers = scope.save_buffers()
    branches = [GeneratorScope(scope.draft, scope), GeneratorScope(scope.draft, scope)]
    x = _state(s) if "reused_names" in scope.swarm and s.chance(0.5) else None
    for branch in branches:
        _use_own_constant(branch, x)
        branch.histories = {lane: History(chain[0]) for lane in lanes}
        grow(branch)
        restore_buffers()
    # Whatever one branch makes, the other gives something of that type.
    made = [(branch, x) for branch in branches for x in _results(branch)]
    if not made:
        raise Unfit
    ragged = s.opset >= 11 and s.chance(0.15)
    regions = {}
    for key, branch in zip(("then_branch", "else_branch"), branches, strict=True):
        given = [x if maker is branch else _like(branch, x, ragged) for maker, x in made]
        regions[key] = branch.region(key, [], _ports(branch, [*given, *_last(branch, lanes)]))
    outputs = scope.add("If", condition, results=len(made) + len(chain), **regions)
    _finish(scope, [] if ragged else outputs, lanes, outputs[-1])
    if x and operands.may_be_node(scope, x.dtype) and s.chance(0.6):
        namesake = scope.one("Constant", value=operands.draw_values(scope, x.dtype, x.shape))
        scope.offer(scope.one("Add", x, namesake))


def _use_own_constant(branch: GeneratorScope, x: Variable | None) -> None:
    """Constants of one type, which will get one name, are easily taken for one another."""
    if x:
        values = operands.draw_values(branch, x.dtype, x.shape)
        branch.constants.append(branch.draft.variable("w", Tensor.of(values), Tensor.of(values)))
        branch.offer(branch.one("Add", x, branch.constants[-1]))


def _like(branch: GeneratorScope, x: Variable, ragged: bool) -> Variable:
    shape = replaced(x.shape, 0, x.shape[0] + 1) if ragged and x.rank else x.shape
    return operands.operand(branch, x.dtype, shape)


def _condition(scope: GeneratorScope) -> Variable:
    """A constant, an input, or a test of some tensor's size or contents."""
    source, tests = scope.source, scope.draft.opset >= 9 and scope.draft.allows("Less", "ReduceSum")
    summable = operands.dtypes_for(scope, "ReduceSum") if tests else ()
    x = operands.existing(
        scope, lambda x: x.array.size and x.dtype in summable and x.dtype != dtypes.BFLOAT16
    )
    if x is None or source.chance(0.6):
        return operands.operand(scope, dtypes.BOOL, source.choice([(), (), (1,)]), constancy=0.4)
    if x.rank and source.chance(0.4):
        x = scope.one("Size", x)
    elif x.rank:
        (x,) = attributes.apply(scope, "ReduceSum", x, keepdims=0)
    return scope.one("Less", x, operands.operand(scope, x.dtype, (), constancy=0.8))


def _loop(s: Context, grow: Grow) -> None:
    scope = s.scope
    starts = [_state(s) for _ in range(s.choice([1, 1, 2, 0][: 3 + (s.opset >= 11)]))]
    lanes, chain = _some_lanes(scope)
    restore_buffers = scope.save_buffers()
    mode = s.choice(["for", "both", "both", "while", "for", "both"]) if s.opset >= 9 else "for"
    count, enters = s.choice([2, 3, 1, 0, 4, 3]), mode == "for" or s.chance(0.8)
    stops = mode == "while" or (s.opset >= 9 and s.chance(0.5 if mode == "both" else 0.3))
    runs = enters and (count or mode == "while")  # if not, scan outputs would be undefined
    grows = bool(starts and starts[0].rank) and scope.draft.allows("Concat") and s.chance(0.12)

    body = GeneratorScope(scope.draft, scope)
    counter = _parameter(body, dtypes.zero(dtypes.INT64))
    going = _parameter(body, ~dtypes.zero(dtypes.BOOL), offer=False)
    carried = [_parameter(body, x.array, x, offer=not grows) for x in starts]
    if grows:
        carried[0].type = Tensor(starts[0].dtype, (UNKNOWN, *starts[0].shape[1:]))
    link = [scope.draft.variable("c", Chain(), Chain()) for _ in chain]
    body.histories = {lane: History(link[0]) for lane in lanes}
    grow(body)
    made = _results(body)
    nexts = [_next(body, x, made, counter) for x in carried[grows:]]
    if grows:
        nexts.insert(0, body.one("Concat", carried[0], starts[0], axis=0))
    if len(nexts) == 2 and (starts[0].dtype, starts[0].shape) == (starts[1].dtype, starts[1].shape):
        nexts = nexts if grows else s.source.shuffled(nexts)
    scanned = [x for x in (*made, counter) if x not in nexts and x in body.offered]
    scanned = scanned[: _MOST_RESULTS if runs else 0]
    if not (nexts or scanned):
        raise Unfit
    last = operands.constant(body, s.choice([1, 0, 2, 0]), dtypes.INT64)
    again = body.one("Less", counter, last) if stops else going
    outputs = _ports(body, [again, *nexts, *_last(body, lanes), *scanned])
    region = body.region("body", [x.port for x in (counter, going, *carried, *link)], outputs)
    restore_buffers()

    trips = None if mode == "while" else _steering(scope, count, dtypes.INT64)
    first = None if mode == "for" else _steering(scope, enters, dtypes.BOOL)
    results = scope.add(
        "Loop", trips, first, *starts, *chain, body=region, results=len(outputs) - 1
    )
    _finish(scope, results, lanes, results[min(len(starts), len(results) - 1)])


def _steering(scope: GeneratorScope, value: Any, dtype: dtypes.DType) -> Variable:
    return operands.parameter(scope, value, dtype, fed=0.4)


def _state(s: Context) -> Variable:
    return Context(s.scope, "Add").data((1, 2, 0, 3), empty=False)


def _next(
    body: GeneratorScope, state: Variable, made: Sequence[Variable], counter: Variable | None = None
) -> Variable:
    """The next value of a state. It depends on this one, so that each iteration shows."""
    source = body.source
    alike = [x for x in made if x.dtype == state.dtype and x.shape in (state.shape, ())]
    change = source.choice(alike) if alike else operands.operand(body, state.dtype, state.shape)
    if counter and body.draft.allows("Cast") and source.chance(0.4):
        change = body.one(
            "Add", change, body.one("Cast", counter, to=dtypes.TABLE[state.dtype].code)
        )
    # Subtracting the state makes the order of the iterations matter.
    unsigned = dtypes.TABLE[state.dtype].kind == "uint"
    return body.one("Add" if unsigned or source.chance(0.5) else "Sub", change, state)


def _scan(s: Context, grow: Grow) -> None:
    scope, length = s.scope, s.choice([3, 2, 4, 1])
    batch = (s.integer(1, 2),) if s.opset < 9 else ()
    dtype = Context(scope, "Add").dtype()
    shapes = [s.shape((1, 2, 0))] * s.choice([1, 1, 2, 0])
    starts = [s.operand(dtype, (*batch, *shape)) for shape in shapes]
    slices = [s.choice([*shapes, *shapes, s.shape((1, 2, 0))]) for _ in range(s.integer(1, 2))]
    axes = [0 if batch else s.integer(0, len(shape)) for shape in slices]
    rows = [
        s.operand(dtype, (*batch, *shape[:axis], length, *shape[axis:]), constancy=0.1)
        for shape, axis in zip(slices, axes, strict=True)
    ]
    body = GeneratorScope(scope.draft, scope)
    states = [_parameter(body, x.array[0, ...] if batch else x.array) for x in starts]
    items = [
        _parameter(body, _first_slice(x.array[0] if batch else x.array, a))
        for x, a in zip(rows, axes, strict=True)
    ]
    grow(body)
    made = _results(body)
    nexts = [_next(body, x, [*made, *items]) for x in states]
    scanned = [*made[:1], s.choice([*nexts, *items])]
    scanned = scanned[: s.choice([2, 1, 2, 0] if states else [2, 1])]
    given: dict[str, Any] = {
        "directions": s.maybe([s.integer(0, 1) for _ in rows], 0.7),
        "scan_input_directions": s.maybe([s.integer(0, 1) for _ in rows], 0.7),
        "scan_input_axes": [s.signed(a, x.rank) for a, x in zip(axes, rows, strict=True)],
        "scan_output_directions": s.maybe([s.integer(0, 1) for _ in scanned] or None, 0.7),
        "scan_output_axes": s.maybe([s.axis(x.rank + 1) for x in scanned] or None, 0.6),
    }
    if not any(axes) and s.chance(0.7):
        del given["scan_input_axes"]
    outputs = _ports(body, [*nexts, *scanned])
    region = body.region("body", [x.port for x in (*states, *items)], outputs)
    lengths = [s.within(dtypes.INT64, batch, 1, length) if not scanned else None] if batch else []
    s.emit(
        *lengths,
        *starts,
        *rows,
        body=region,
        num_scan_inputs=len(rows),
        results=len(outputs),
        **given,
    )


def _first_slice(x: Array, axis: int) -> Array:
    return x.take([0], axis).squeeze(axis)


def _sequence_map(s: Context, grow: Grow) -> None:
    sequence = containers.sequence(s)
    body = GeneratorScope(s.scope.draft, s.scope)
    item = _parameter(body, containers.items_of(sequence)[0].array)
    others = [s.operand(item.dtype, item.shape) for _ in range(s.integer(0, 1))]
    parameters = [item, *(_parameter(body, x.array) for x in others)]
    grow(body)
    made = _results(body)
    outputs = _ports(body, [_next(body, item, [*made, *parameters[1:]]), *made[:1]])
    region = body.region("body", [x.port for x in parameters], outputs)
    for result in s.emit(sequence, *others, body=region, results=len(outputs)):
        containers.reveal(s.scope, result)


def _parameter(
    body: GeneratorScope, first: Array, like: Variable | None = None, *, offer: bool = True
) -> Variable:
    """An input of a body, with the value that it has in the first iteration."""
    fixed = "symbolic_dims" not in body.swarm
    declared = Tensor(first.dtype, first.shape if fixed else (UNKNOWN,) * first.ndim)
    variable = body.draft.variable("p", (like and like.port.type) or declared, Tensor.of(first))
    variable.computed = True
    body.offered += [variable] * offer
    return variable


def _results(body: GeneratorScope) -> list[Variable]:
    return [x for x in reversed(body.results()) if x in body.offered][:_MOST_RESULTS]


def _ports(body: GeneratorScope, given: Sequence[Variable]) -> list[Port]:
    """ONNX wants each output of a region to be made by one of its nodes, and listed once."""
    unused = {name for node in body.nodes for name in node.outputs}
    ports = []
    for x in given:
        own = x if x.name in unused or isinstance(x.type, Chain) else body.one("Identity", x)
        unused.discard(x.name)
        ports.append(own.port)
    return ports


def _some_lanes(scope: GeneratorScope) -> tuple[list[str], list[Variable]]:
    """The buffers that a region may touch, and its chain if there are any."""
    lanes = [lane for lane in scope.histories if scope.source.chance(0.6)]
    return lanes, [effects.wait(scope, lanes)] if lanes else []


def _last(body: GeneratorScope, lanes: list[str]) -> list[Variable]:
    return [body.one("refgraph.ChainMerge", effects.wait(body, lanes))] if lanes else []


def _finish(
    scope: GeneratorScope, results: Sequence[Variable], lanes: list[str], chain: Variable
) -> None:
    scope.offer(*results)
    scope.histories.update(dict.fromkeys(lanes, History(chain)))


RECIPES: dict[str, Callable[[Context, Grow], None]] = {
    "If": _if,
    "Loop": _loop,
    "Scan": _scan,
    "SequenceMap": _sequence_map,
}
