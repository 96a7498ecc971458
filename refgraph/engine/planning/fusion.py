"""Groups operations so that values pass between them in cache, and not through memory.

No pattern is matched, and nothing is rewritten. A group stays open, taking in each operation that
fits its rows and columns, until one that does not fit reads from it. So a bias, a GELU in any
spelling, a norm and attention all come from the same few rules.
"""

import math
from collections.abc import Iterable, Sequence

from refgraph.engine.planning.plan import Call, Group, Kind, Op, Sizes, sizes_of
from refgraph.engine.planning.specialisation import Fixed
from refgraph.ir.sizes import alike, same
from refgraph.ir.values import Tensor, Value

MOST_OPS = 48
"""In one group."""

LONGEST_ROW = 2**18
"""A longer row fits no cache and takes one thread, so what is around its reduction runs apart."""

_ANCHORS = (Kind.PRODUCT, Kind.WINDOW, Kind.ATTENTION)
_OPENERS = (Kind.MAP, Kind.REDUCE, Kind.SOFTMAX, Kind.PRODUCT, Kind.WINDOW)
_LAST = (-1,)


def fuse(
    ops: Sequence[Op | Call], outputs: Iterable[Value], across: bool, epilogues: bool
) -> list[Group | Call]:
    """The instructions, in an order in which they can run. Unless `across`, no group has the
    operations of two nodes. Unless `epilogues`, a window or a product with a weight is a group by
    itself."""
    openers = _OPENERS if epilogues else [kind for kind in _OPENERS if kind not in _ANCHORS]
    # A group stands where its last operation did, so that it keeps no operand alive for longer.
    instructions: dict[Group | Call, None] = {}
    unfinished: set[Group] = set()
    maker: dict[Value | None, Group] = {}
    for op in ops:
        read: dict[Group, list[Value | None]] = {}
        for x in op.operands:
            if maker.get(x) in unfinished:
                read.setdefault(maker[x], []).append(x)
        unfinished.difference_update(read)
        if isinstance(op, Call):
            instructions[op] = None
            continue
        alone = _has_long_rows(op)
        fitting = [
            group
            for group, inside in read.items()
            if len(group.ops) < MOST_OPS
            and (across or group.ops[0].path == op.path)
            and not alone
            and _fits(group, op, inside)
        ]
        home = max(fitting, key=_preference) if fitting else _start(op)
        for group in fitting:
            if group is not home and _can_merge(home, group):
                del instructions[group]
                home.ops += group.ops
                maker.update((one.result, home) for one in group.ops)
        if fitting:
            _add(home, op)
            del instructions[home]
        instructions[home] = None
        maker.update(dict.fromkeys(op.results, home))
        # A product that joins a group is the second one of attention, and ends it.
        opens = op.kind in openers or _may_give_scores(op)
        if op.kind is not Kind.PRODUCT if fitting else (opens and not alone):
            unfinished.add(home)
    _find_outputs(instructions, maker, outputs)
    return list(instructions)


def reduced_axes(op: Op) -> Sizes:
    """Those of a reduction or a softmax, counted from the end."""
    rank = len(sizes_of(op.tensor(0)))
    if op.kind is Kind.SOFTMAX:
        listed = [op.attributes["axis"]]
    else:
        listed = op.listed(1)
        if not listed and not op.attributes["noop_with_empty_axes"]:
            listed = list(range(rank))
    return tuple(sorted({axis % rank - rank for axis in listed}))


def _may_give_scores(op: Op) -> bool:
    return op.kind is Kind.PRODUCT and not any(isinstance(x, Fixed) for x in op.operands)


def _has_long_rows(op: Op) -> bool:
    axes = reduced_axes(op) if op.kind in (Kind.REDUCE, Kind.SOFTMAX) else ()
    return math.prod(sizes_of(op.tensor(0))[axis] for axis in axes) > LONGEST_ROW


def _start(op: Op) -> Group:
    match op.kind:
        case Kind.MAP:
            return Group(op.kind, [op], sizes_of(op.result))
        case Kind.REDUCE | Kind.SOFTMAX:
            return Group(Kind.MAP, [op], sizes_of(op.tensor(0)), reduced_axes(op))
        case Kind.PRODUCT:
            return Group(
                op.kind, [op], sizes_of(op.result), () if op.tensor(1).rank == 1 else _LAST
            )
        case Kind.WINDOW:
            shape = sizes_of(op.result)
            return Group(op.kind, [op], shape, (1 - len(shape),))
    return Group(op.kind, [op])


def _add(group: Group, op: Op) -> None:
    group.ops.append(op)
    if op.kind in (Kind.REDUCE, Kind.SOFTMAX):
        group.columns = reduced_axes(op)
        if group.kind is Kind.PRODUCT:
            group.kind = Kind.ATTENTION


def _fits(group: Group, op: Op, inside: list[Value | None]) -> bool:
    """`inside` are the operands that the group makes."""
    shapes = [sizes_of(x) for x in inside if isinstance(x, Tensor)]
    first = op.operands[0] if inside == [op.operands[0]] else None
    if op.kind is Kind.MAP:
        shape = sizes_of(op.result)
        by_row = _one_for_each_row(shape, group) if _is_full(shape, group) else shape
        return all(alike(one, shape) or alike(one, by_row) for one in shapes)
    if first is None or not _is_full(shapes[0], group):
        return False
    if op.kind in (Kind.REDUCE, Kind.SOFTMAX):
        if group.kind in _ANCHORS:
            # Whole rows tie a thread to all of the right operand, which a weight is too large for.
            weighted = group.kind is Kind.WINDOW or isinstance(group.ops[0].tensor(1), Fixed)
            if weighted or op.kind is Kind.REDUCE or not _is_of_floats(group.ops[0]):
                return False
        return group.columns in (None, reduced_axes(op))
    if op.kind is Kind.PRODUCT and _is_of_floats(op):
        matrices = all((x.rank or 0) > 1 for x in (group.ops[0].tensor(0), op.tensor(1)))
        same_rows = shapes[0] == group.shape and sizes_of(op.result)[:-1] == group.shape[:-1]
        return group.kind is Kind.ATTENTION and group.columns == _LAST and matrices and same_rows
    is_reshape = op.kind is Kind.VIEW and op.name == "Reshape"
    return is_reshape and group.columns == _LAST and _is_full(sizes_of(op.result), group)


def _is_of_floats(product: Op) -> bool:
    """One of codes has scales or zero points too, or another name."""
    return product.name == "MatMul" and len(product.operands) == 2


def _is_full(shape: Sizes, group: Group) -> bool:
    """Whether a value of this shape has all the group's rows and columns, in their order."""
    if group.columns == _LAST and alike(shape[-1:], group.shape[-1:]):
        return same(math.prod(shape), math.prod(group.shape))
    return alike(shape, group.shape)


def _one_for_each_row(shape: Sizes, group: Group) -> Sizes:
    columns = group.columns or ()
    return tuple(1 if axis in columns else size for axis, size in enumerate(shape, -len(shape)))


def _preference(group: Group) -> tuple[bool, bool]:
    return group.kind in _ANCHORS, group.columns is not None


def _can_merge(home: Group, other: Group) -> bool:
    free = other.columns is None and _is_full(other.shape, home)
    return free and len(home.ops) + len(other.ops) < MOST_OPS


def _find_outputs(
    instructions: Iterable[Group | Call], maker: dict[Value | None, Group], outputs: Iterable[Value]
) -> None:
    escaping: dict[Value | None, None] = dict.fromkeys(outputs)
    for one in instructions:
        for op in [one] if isinstance(one, Call) else one.ops:
            escaping.update((x, None) for x in op.operands if maker.get(x) is not one)
    for value in escaping:
        if value is not None and value in maker:
            maker[value].outputs.append(value)
