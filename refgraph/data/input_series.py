"""The series of generated inputs that a check tries: several shapes, and several kinds of values.

Each is tried on the reference first, so that a backend gets only inputs that have a defined result.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from refgraph.data import generated_inputs, value_kinds
from refgraph.data.generated_inputs import Ordinary
from refgraph.data.index_ranges import Role
from refgraph.errors import GraphError, InputError, LimitError, RunError
from refgraph.interpreter.evaluate import Interpreter
from refgraph.interpreter.feeds import admit
from refgraph.interpreter.limits import Limits
from refgraph.interpreter.policies import Canonical
from refgraph.ir import dim_ranges, dims, dtypes
from refgraph.ir.graphs import Node, Port, Program
from refgraph.ir.values import Buffer, Tensor, Value
from refgraph.oracle.results import tensors_in
from refgraph.semantics.choices import Unspecified
from refgraph.semantics.operator import Attributes, Operands, Operator
from refgraph.semantics.verify import Typing

_ODD = ((3, 5, 7, 9), (11, 3, 5, 7), (19, 3, 5, 7), (37, 19, 3, 5), (67, 37, 19, 3, 5))
"""Sizes for the open dims, smallest first. They differ, so that no axis can stand in for another,
and they leave a tail after a loop over vectors."""

_EQUAL = ((3,), (19,))
_EVEN = ((2,), (8, 2), (32, 32, 2))
"""For a graph that has no result on odd sizes. The last size of each serves all further dims."""

_ROOM = 2**20
"""The elements that a run may make on our choice of sizes, or as many as the weights have."""

_NODE = 1_000
"""What running a node counts for, in elements."""

_COSTLY = 2**21
"""The elements made in one run, above which a check spares its effort."""


class Inputs(NamedTuple):
    name: str
    feeds: Mapping[str, Any]


class _Run(NamedTuple):
    work: int
    undefined: frozenset[Unspecified]
    not_finite: bool
    """Whether most of some output is NaN or infinite."""
    spreads: bool
    """Whether it met such a value that real algorithms pass on in different ways."""


class _Noting(Interpreter):
    """A transform spreads a NaN over a tile, and a compensated sum makes NaN of an infinity."""

    spreads = False

    def apply(self, operator: Operator, operands: Operands, attributes: Attributes) -> list[Value]:
        sums = operator.allowance.sum
        mixes = operator.allowance.transformed or (sums and operator.cost)
        for x in (x for one in operands for x in tensors_in(one)) if mixes or sums else ():
            if dtypes.is_float(x.dtype) and not np.isfinite(x.array).all():
                self.spreads |= bool(mixes or np.isinf(x.array).any())
        return super().apply(operator, operands, attributes)


class _Shape(NamedTuple):
    sizes: dict[str, int]
    ordinary: Ordinary
    run: _Run


class Series:
    def __init__(
        self,
        main: Typing,
        program: Program,
        given: Mapping[str, int],
        seed: int,
        *,
        is_partial: bool = False,
    ) -> None:
        """The `given` sizes hold for every input. If the program is only the start of a model, it
        does not tell what larger ones would cost."""
        generated_inputs.check_sizes(program, given)
        self._main, self._program, self._seed = main, _with_named_dims(program), seed
        self._given, self._limits = dict(given), Limits.current()
        self._open = [name for name in _innermost_first(self._program) if name not in given]
        self._room = max(_ROOM, sum(x.size for x in program.main.constants.values()))
        families = (x[:1] if is_partial else x for x in (_ODD, _EQUAL, _EVEN))
        self._first = next(filter(None, map(self._largest, families)), None)

    @property
    def is_costly(self) -> bool:
        return not self._first or self._first.run.work > _COSTLY

    def __iter__(self) -> Iterator[Inputs]:
        if not (first := self._first):  # the check will say why there is no result
            yield Inputs("ordinary values", self._ordinary({}).feeds)
            return
        yield Inputs(_named("ordinary values", first), first.ordinary.feeds)
        base = first
        for shape in self._other_shapes(first):
            yield Inputs(_named("another shape", shape), shape.ordinary.feeds)
            base = shape if self.is_costly and base is first else base
        kinds = [value_kinds.TIES, value_kinds.SPECIAL, value_kinds.WIDE, *value_kinds.NOT_FINITE]
        for number, kind in enumerate([value_kinds.POSITIVE] * first.run.not_finite + kinds):
            if feeds := self._of_kind(kind, base, np.random.default_rng([self._seed, 1, number])):
                yield Inputs(_named(kind.name, base), feeds)

    def _largest(self, family: Sequence[Sequence[int]]) -> _Shape | None:
        best = None
        for tier in family if self._open or family[0] is _ODD[0] else ():
            sizes = sorted((*tier, *[tier[-1]] * len(self._open))[: len(self._open)], reverse=True)
            named = dict(zip(self._open, sizes, strict=True))
            if best and best.run.work * self._growth(best.sizes, named) > self._room:
                break
            if not best or named != best.sizes:
                best = self._shape(named, 2 * self._room if best else math.inf) or best
            if not self._open:
                break
        return best

    def _growth(self, old: Mapping[str, int], new: Mapping[str, int]) -> float:
        """By how much the input that grows most does."""
        shapes = map(generated_inputs.shape_of, generated_inputs.required_inputs(self._program))
        names = ({name for dim in shape for name in dims.symbols_in(dim)} for shape in shapes)
        return max(math.prod(new[x] / old[x] for x in some & new.keys()) for some in names)

    def _other_shapes(self, first: _Shape) -> Iterator[_Shape]:
        """Whole vectors with no tail, and then axes of one, which broadcast."""
        even = {name: 2 ** ((size - 1).bit_length() - 1) for name, size in first.sizes.items()}
        ones = dict.fromkeys(first.sizes, 1)
        outer = self._open[-1:] if len(even) > 1 or self.is_costly else []
        seen = [first.sizes]
        for options in ([even | dict.fromkeys(outer, 1), even], [ones]):
            new = (sizes for sizes in options if sizes not in seen)
            if shape := next(filter(None, (self._shape(x, _limit(first)) for x in new)), None):
                seen.append(shape.sizes)
                yield shape

    def _ordinary(self, sizes: dict[str, int]) -> Ordinary:
        sizes = self._given | sizes
        return generated_inputs.ordinary(self._main, self._program, sizes, self._seed, self._limits)

    def _shape(self, sizes: dict[str, int], most: float) -> _Shape | None:
        sizes = dim_ranges.nearest(self._program.main, sizes)
        try:
            made = self._ordinary(sizes)
        except (InputError, GraphError, LimitError):
            return None
        run = self._run(made.feeds, most)
        return _Shape(sizes, made, run) if run else None

    def _of_kind(
        self, kind: value_kinds.Kind, base: _Shape, random: np.random.Generator
    ) -> dict[str, Any] | None:
        """All inputs at once, or else each one as far as the result stays defined."""
        ordinary = base.ordinary
        options = {
            name: list(kind.arrays(x, ordinary.roles.get(name, Role()), random))
            for name, x in ordinary.feeds.items()
            if isinstance(x, np.ndarray) and x.size and name not in ordinary.settings
            if "mask" not in name or dtypes.is_float(x.dtype)
        }
        boldest = {name: arrays[0] for name, arrays in options.items() if arrays}
        floats = {name: x for name, x in boldest.items() if dtypes.is_float(x.dtype)}

        def suits(changes: Mapping[str, Any]) -> bool:
            run = self._run({**ordinary.feeds, **changes}, _limit(base))
            # Where NaN floods a large model, a run would take long and show nothing.
            flooded = run and (
                (run.not_finite and self.is_costly) or run.spreads > base.run.spreads
            )
            return bool(run and run.undefined <= base.run.undefined and not flooded)

        if boldest and suits(boldest):
            return {**ordinary.feeds, **boldest}
        kept = floats if 0 < len(floats) < len(boldest) and suits(floats) else {}
        for name in (name for name in boldest if name not in floats):
            tried = (kept | {name: x} for x in options[name])
            kept = next(filter(suits, tried), kept)
        return {**ordinary.feeds, **kept} if kept else None

    def _run(self, feeds: Mapping[str, Any], most: float) -> _Run | None:
        """None if there is no result, or if it takes more work than `most`."""
        elements = nodes = 0

        def count(_: Sequence[Node], __: Operands, results: Sequence[Value]) -> None:
            nonlocal elements, nodes
            elements += sum(x.array.size for x in results if isinstance(x, Tensor))
            if (
                elements + (nodes := nodes + 1) * _NODE
                > most + len(self._program.main.nodes) * _NODE
            ):
                raise LimitError("it takes too much work")

        limits, policy = self._limits.unasked(), Canonical()
        if most < math.inf:  # a wide integer may be a size
            limits = replace(limits, tensor_bytes=min(limits.tensor_bytes, 16 * int(most)))
        try:
            interpreter = _Noting(policy, limits, count)
            outputs = interpreter.run(self._main.block, admit(self._main, feeds))
        except (InputError, RunError, LimitError):
            return None
        undefined = frozenset(x.question for x in policy.events if x.question.undefined)
        floats = [x.array for one in outputs for x in tensors_in(one) if dtypes.is_float(x.dtype)]
        not_finite = any(2 * np.count_nonzero(np.isfinite(x)) < x.size for x in floats)
        return _Run(
            elements + interpreter.entered * _NODE, undefined, not_finite, interpreter.spreads
        )


def _limit(shape: _Shape) -> int:
    return 4 * shape.run.work + 100 * _NODE


def _named(kind: str, shape: _Shape) -> str:
    sizes = ", ".join(f"{name}={size}" for name, size in sorted(shape.sizes.items()))
    return f"{kind} ({sizes})" if sizes else kind


def _with_named_dims(program: Program) -> Program:
    """An input's unknown dim is named by its axis from the end, as broadcasting would pair it."""

    def named(port: Port) -> Port:
        if not isinstance(port.type, Tensor | Buffer) or not port.type.shape:
            return port
        axes = enumerate(port.type.shape, -len(port.type.shape))
        shape = tuple(dims.symbol(f"axis[{i}]") if x == dims.UNKNOWN else x for i, x in axes)
        return replace(port, type=replace(port.type, shape=shape))

    return replace(
        program, main=replace(program.main, inputs=tuple(map(named, program.main.inputs)))
    )


def _innermost_first(program: Program) -> list[str]:
    """The open dims that are no formula. A batch comes last, and so gets the smallest size."""
    depth = dict.fromkeys(generated_inputs.open_dims(program), 0)
    for shape in map(generated_inputs.shape_of, generated_inputs.required_inputs(program)):
        for axis, dim in enumerate(shape):
            depth.update((name, max(depth[name], axis)) for name in dims.symbols_in(dim))
    formulas = generated_inputs.formulas(program)
    return sorted((name for name in depth if name not in formulas), key=lambda name: -depth[name])
