"""Recipes for sequences and optionals. Each makes its container and takes it apart again."""

from refgraph.data.notes import Note
from refgraph.fuzz.generator import operands
from refgraph.fuzz.generator.context import Context, Recipe
from refgraph.fuzz.generator.recipes.structure import cuts, replaced
from refgraph.fuzz.generator.scope import GeneratorScope, Variable
from refgraph.ir import dtypes
from refgraph.ir.values import Opt, Seq, Tensor


def items_of(sequence: Variable) -> tuple[Tensor, ...]:
    assert isinstance(sequence.example, Seq) and sequence.example.items is not None
    return tuple(sequence.example.items)


def _item(s: Context) -> Variable:
    return Context(s.scope, "SequenceConstruct").data((1, 2, 3), empty=False)


def sequence(s: Context, *, ragged: int | None = None) -> Variable:
    """A sequence that is not empty. Its items may differ in size along the axis `ragged`."""
    dtype, shape, length = s.dtype(), s.shape((1, 2, 3)), s.integer(1, 3)
    if "containers" in s.scope.swarm and s.chance(0.3):
        feed = [operands.draw_values(s.scope, dtype, shape) for _ in range(length)]
        item = Tensor(dtype, shape)
        example = Seq(item, tuple(map(Tensor.of, feed)))
        return operands.declare(s.scope, Seq(item), example, feed, Note(shape, length=length))
    shapes = [shape if ragged is None else replaced(shape, ragged, s.size()) for _ in range(length)]
    return s.scope.one("SequenceConstruct", *(s.operand(dtype, one) for one in shapes))


def reveal(scope: GeneratorScope, container: Variable) -> None:
    """Leaves a container as an output, or reads all that it holds."""
    if "containers" in scope.swarm and scope is scope.main and scope.source.chance(0.5):
        return
    if isinstance(container.example, Opt):
        scope.one("OptionalHasElement", container)
        if container.example.present:
            scope.offer(scope.one("OptionalGetElement", container))
        return
    scope.one("SequenceLength", container)
    for position in range(min(len(items_of(container)), 4)):
        scope.one("SequenceAt", container, operands.constant(scope, position, dtypes.INT64))


def _construct(s: Context) -> None:
    x = _item(s)
    others = [s.operand(x.dtype, s.shape([x.rank])) for _ in range(s.integer(0, 2))]
    reveal(s.scope, *s.emit(x, *others))


def _empty(s: Context) -> None:
    x = _item(s)
    (made,) = s.emit(dtype=x.dtype)
    reveal(s.scope, s.scope.one("SequenceInsert", made, x))


def _at(s: Context) -> None:
    held = sequence(s, ragged=s.maybe(0))
    length = len(items_of(held))
    s.emit(held, position=s.integer(-length, length - 1))


def _insert(s: Context) -> None:
    held = sequence(s)
    first, length = items_of(held)[0].array, len(items_of(held))
    position = s.maybe(s.integer(-length, length), 0.75)
    reveal(s.scope, *s.emit(held, s.operand(first.dtype, first.shape), position=position))


def _erase(s: Context) -> None:
    held = sequence(s)
    length = len(items_of(held))
    reveal(s.scope, *s.emit(held, position=s.maybe(s.integer(-length, length - 1), 0.7)))


def _concat(s: Context) -> None:
    stacks, axis = s.integer(0, 1), s.choice([0, -1])
    held = sequence(s, ragged=None if stacks else axis)
    s.emit(held, axis=s.axis(items_of(held)[0].array.ndim + 1) if stacks else axis, new_axis=stacks)


def _split(s: Context) -> None:
    x = _item(s)
    axis = s.axis(x.rank)
    split = s.choice([None, s.integer(1, 3), cuts(s, x.shape[axis])])
    reveal(s.scope, *s.emit(x, split=split, axis=axis))


def _optional(s: Context, *, present: bool) -> Variable:
    x = s.data((1, 2, 0), empty=False)
    item = Tensor(x.dtype, x.shape)
    if "containers" in s.scope.swarm and s.op != "Optional" and s.chance(0.3):
        example = Opt(Tensor.of(x.array) if present else item, present)
        note = Note(x.shape, length=int(present))
        return operands.declare(s.scope, Opt(item), example, x.array if present else None, note)
    return s.scope.one("Optional", x) if present else s.scope.one("Optional", type=item)


def _has_element(s: Context) -> None:
    if s.opset >= 18 and s.chance(0.3):
        s.emit(s.data() if s.chance(0.6) else None)
    else:
        s.emit(_optional(s, present=s.chance(0.5)))


def _get_element(s: Context) -> None:
    s.emit(s.data() if s.opset >= 18 and s.chance(0.3) else _optional(s, present=True))


RECIPES: dict[str, Recipe] = {
    "SequenceConstruct": _construct,
    "SequenceEmpty": _empty,
    "SequenceLength": lambda s: s.emit(sequence(s, ragged=0)),
    "SequenceAt": _at,
    "SequenceInsert": _insert,
    "SequenceErase": _erase,
    "ConcatFromSequence": _concat,
    "SplitToSequence": _split,
    "Optional": lambda s: reveal(s.scope, _optional(s, present=s.chance(0.7))),
    "OptionalHasElement": _has_element,
    "OptionalGetElement": _get_element,
}
