"""From a segment and its constants to a list of launches, with a strided view for every value.

Calls are flattened, reshapes become strides, and what depends only on constants is computed here,
once. An engine subclasses `Lowering` to say which kernels carry out a group.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol, TypeAlias, cast

import numpy as np

from refgraph.engine.planning import memory
from refgraph.engine.planning.plan import Call, Group, Kind, Op, Path, Segment, Sizes, sizes_of
from refgraph.engine.planning.specialisation import Fixed, is_open, signature, static
from refgraph.engine.planning.strided_views import VIEWS, Storage, Strided, dense, holding
from refgraph.interpreter.evaluate import Interpreter
from refgraph.interpreter.limits import Limits
from refgraph.interpreter.policies import Canonical, rounded
from refgraph.ir import dtypes
from refgraph.ir.sizes import same
from refgraph.ir.values import Chain, Tensor, Value

WORKSPACE = 1
"""The base of all that lives only during a run. Inputs and outputs have the bases after it."""


class GaveUp(Exception):
    """A kernel met what it does not handle, such as a bad index. The reference then runs the
    segment, and gives the result or the error."""


class Held:
    """Stands for a value that stays a Python object: a sequence, a buffer, strings."""


Location: TypeAlias = Strided | Held | Value
"""A value stands for itself if the plan knows all of it."""


class HostOp(NamedTuple):
    """An operation that the reference runs in the middle of a segment."""

    op: Op
    path: Path
    operands: list[Location | None]
    results: list[Location]


class Launch(NamedTuple):
    work: Callable[[], Any] | HostOp
    """A function that makes the kernel, once every storage has its offset."""
    touched: Sequence[Strided]
    group: Group | None
    outer: Path
    """The calls around the group."""


class Executable(Protocol):
    @property
    def launches(self) -> Sequence[Launch]: ...

    def __call__(
        self, arguments: Sequence[Value], run: Interpreter, seconds: list[float] | None
    ) -> list[Value]:
        """The segment's outputs; or raises GaveUp. `seconds` gets each launch's time."""

    def resized(self, solution: Sequence[int]) -> "Executable":
        """Another, for a run with these values of the segment's open sizes."""


class Lowered(NamedTuple):
    launches: list[Launch]
    inputs: list[Location]
    outputs: list[Location]
    """A view here is dense, and is an input or has its base to itself."""
    workspace: int
    """In bytes."""


@dataclass
class _Frame:
    """One call of a segment."""

    path: Path
    locations: dict[Value, Location]
    orders: dict[Value | None, Sizes] = field(default_factory=dict)
    """For a value that a Transpose reads, the order of axes that would make its result dense."""
    written: dict[Value, Strided] = field(default_factory=dict)
    """The tensors of open sizes that a kernel reads."""


class Lowering(ABC):
    def __init__(self, shared: MutableMapping[Hashable, Storage], limits: Limits) -> None:
        """`shared` has the model's constants, for as long as some segment uses them."""
        self._shared, self._limits = shared, limits
        self._launches: list[Launch] = []
        self._frame = _Frame((), {})
        self._group: Group | None = None
        self._outputs: set[Value] = set()

    @abstractmethod
    def lower(self, group: Group) -> None:
        """Launches the kernels of a group, and defines its outputs."""

    @abstractmethod
    def copy(self, source: Strided, target: Strided) -> None:
        """Launches a copy between two views of one shape."""

    @abstractmethod
    def indexed(
        self, starts: Strided, picked: Strided, indices: Strided, listed: Strided, scatter: bool
    ) -> None:
        """Launches a gather of pieces into the dense `listed`, or a scatter back from it.

        Piece `i` starts at element `i` of `starts`, moved along the axes of `picked` by one tuple
        of the dense `indices`. Those are used again from the first when they run out.
        """

    @abstractmethod
    def ramp(self, start: int, step: int, target: Strided) -> None:
        """Launches what writes `start + i * step` to element `i` of a vector of integers."""

    def lower_segment(self, segment: Segment, arguments: Sequence[Value]) -> Lowered:
        """Of the arguments, only the contents of the fixed ones are used."""
        pairs = zip(arguments, segment.inputs.values(), strict=True)
        inputs = [_as_planned(self.argument(x), planned) for x, planned in pairs]
        bases = [x.storage for x in inputs if isinstance(x, Strided) and x.storage.data is None]
        for base, storage in enumerate(bases, WORKSPACE + 1):
            storage.base = base
        self._outputs = set(segment.outputs.values())
        outputs = self._segment(segment, inputs, ())
        self._group, given = None, dict(zip(inputs, arguments, strict=True))
        for position, x in enumerate(outputs):
            if not isinstance(x, Strided):
                continue
            length = x.size * x.dtype.itemsize
            if x.is_constant and length <= x.storage.size:
                # A weight that is passed on stays the same object, by which executables are found.
                outputs[position] = given.get(x) or Fixed(x.dtype, x.shape, x.array())
            elif x not in given:
                whole = x.is_dense and same(length, x.storage.size) and _is_temporary(x.storage)
                outputs[position] = x = x if whole else self.copied(x)
                bases.append(x.storage)
                x.storage.base = WORKSPACE + len(bases)
        uses = [
            [x.storage for x in launch.touched if _is_temporary(x.storage)]
            for launch in self._launches
        ]
        size = memory.pack(uses)
        for used in uses:
            for storage in used:
                storage.base = WORKSPACE
        return Lowered(self._launches, inputs, outputs, size)

    def argument(self, x: Value) -> Location:
        return self._weight(x) if isinstance(x, Fixed) else self._new(x)

    def launch(self, make: Callable[[], Any], *touched: Strided) -> None:
        self._launches.append(Launch(make, touched, self._group, self._frame.path))

    def view(self, x: Tensor) -> Strided:
        location = self._locate(x)
        if isinstance(location, Strided):
            return location
        x = cast(Tensor, location)
        if x.symbolic is not None:
            return self._frame.written.get(x) or self._written(x, x.symbolic.ravel().tolist())
        return holding(_as_stored(x).array, signature(static(x)))

    def define(self, x: Tensor, order: Sequence[int] | None = None) -> Strided:
        """Gives a result new storage."""
        view = self._frame.locations[x] = dense(x.dtype, sizes_of(x), order)
        return view

    def define_like(self, x: Value, other: Strided) -> Strided:
        storage = Storage(other.storage.size)
        view = self._frame.locations[x] = Strided(storage, other.dtype, other.shape, other.strides)
        return view

    def located(self, x: Value | None) -> Strided | None:
        """The view of a value that has one already."""
        location = self._frame.locations.get(x) if x else None
        return location if isinstance(location, Strided) else None

    @property
    def launches(self) -> list[Launch]:
        return self._launches

    def is_output(self, x: Value) -> bool:
        """Of the whole segment, so that it has to end up dense."""
        return x in self._outputs

    def wanted_order(self, x: Tensor) -> Sizes | None:
        return self._frame.orders.get(x)

    def is_read(self, x: Value) -> bool:
        """Whether anything needs this result of the group that is being lowered."""
        return self._group is not None and x in self._group.outputs

    def copied(self, x: Strided, order: Sequence[int] | None = None) -> Strided:
        target = dense(x.dtype, x.shape, order)
        self.copy(x, target)
        return target

    def densely(self, x: Strided) -> Strided:
        if x.is_dense:
            return x
        if x.is_constant and not x.is_broadcast:
            return self.derived(("dense", x.key), x, x.dtype, x.shape, x.array)
        return self.copied(x)

    def derived(
        self, key: Hashable, source: Any, dtype: dtypes.DType, shape: Sizes, make: Callable[[], Any]
    ) -> Strided:
        """A constant that is made from others, once for all the model's plans."""
        storage = self._shared.get(key)
        if storage is None:
            storage = self._shared[key] = holding(make(), object(), source).storage
        return Strided(storage, dtype, shape, dense(dtype, shape).strides)

    def _written(self, x: Tensor, listed: list[int]) -> Strided:
        view = self._frame.written[x] = dense(x.dtype, sizes_of(x))
        for position, size in enumerate(listed):
            self.ramp(size, 0, view.with_axes((1,), (1,), position))
        return view

    def _segment(self, segment: Segment, inputs: Sequence[Location], path: Path) -> list[Location]:
        outer, frame = self._frame, _Frame(path, {})
        frame.locations.update((key, self._weight(x)) for key, x in segment.weights.items())
        frame.locations.update(zip(segment.inputs.values(), inputs, strict=True))
        for one in segment.instructions:
            if isinstance(one, Group) and one.kind is Kind.VIEW:
                op = one.ops[0]
                frame.orders[op.operands[0]] = op.attributes.get("perm") or ()
        self._frame = frame
        for one in segment.instructions:
            if isinstance(one, Call):
                given = self._segment(
                    one.body, list(map(self._locate, one.operands)), path + one.path
                )
                frame.locations.update(zip(one.results, given, strict=True))
            else:
                self._instruction(one)
        outputs = list(map(self._locate, segment.outputs.values()))
        self._frame = outer
        return outputs

    def _instruction(self, group: Group) -> None:
        self._group, op = group, group.ops[0]
        if group.kind is Kind.VIEW:
            source = self.view(op.tensor(0))
            views = VIEWS[op.operator.qualified_name](op, source)
            if None in views:
                views = VIEWS[op.operator.qualified_name](op, self.densely(source))
            self._frame.locations.update(zip(op.results, cast(list[Strided], views), strict=True))
        elif group.kind is Kind.ONCE and all(map(self._is_constant, op.operands)):
            self._compute_now(op)
        elif group.kind in (Kind.ONCE, Kind.REFERENCE):
            operands = [x and self._locate(x) for x in op.operands]
            results = list(map(self._new, op.results))
            self._frame.locations.update(zip(op.results, results, strict=True))
            touched = [x for x in (*operands, *results) if isinstance(x, Strided)]
            work = HostOp(op, self._frame.path + op.path, operands, results)
            self._launches.append(Launch(work, touched, group, self._frame.path))
        elif group.outputs or group.kind in (Kind.MOVE, Kind.WHOLE):
            self.lower(group)  # a Gather that nobody reads can still fail

    def _compute_now(self, op: Op) -> None:
        found = [x and self._locate(x) for x in op.operands]
        keys = [
            x.key if isinstance(x, Strided) else x and signature(static(cast(Tensor, x)))
            for x in found
        ]
        answers: list[Value] = []

        def compute(position: int) -> Any:
            if not answers:
                operands = [Tensor.of(x.array()) if isinstance(x, Strided) else x for x in found]
                host = Interpreter(Canonical(), self._limits)
                answers.extend(host.apply(op.operator, cast(list[Value], operands), op.attributes))
            answer = cast(Tensor, answers[position])
            return (_as_stored(answer) if op.inner else rounded(answer)).array

        for position, x in enumerate(cast(tuple[Tensor, ...], op.results)):
            # The steps of one node can differ in their attributes alone.
            key = (op.path[-1], op.operator, repr(op.attributes), position, *keys)
            make = cast(Callable[[], Any], lambda position=position: compute(position))
            self._frame.locations[x] = self.derived(key, found, x.dtype, sizes_of(x), make)

    def _is_constant(self, x: Value | None) -> bool:
        location = x and self._locate(x)
        if isinstance(location, Strided):
            return location.is_constant
        return not isinstance(location, Held) and not is_open(location)

    def _locate(self, x: Value) -> Location:
        return self._frame.locations.get(x, x)

    def _weight(self, x: Tensor) -> Strided:
        data = x.array
        key = (data.ctypes.data, data.dtype, data.shape, data.strides)
        return self.derived(key, data, x.dtype, data.shape, lambda: data)

    @staticmethod
    def _new(x: Value) -> Location:
        if isinstance(x, Tensor) and x.dtype != dtypes.STRING:
            return dense(x.dtype, sizes_of(x))
        return x if isinstance(x, Chain) else Held()


def _as_planned(location: Location, planned: Value) -> Location:
    """An input's view, with its open sizes."""
    if not isinstance(location, Strided) or not is_open(planned):
        return location
    view = dense(location.dtype, sizes_of(cast(Tensor, planned)))
    location.storage.size = view.storage.size
    return replace(view, storage=location.storage)


def _is_temporary(storage: Storage) -> bool:
    return storage.data is None and not storage.base


def _as_stored(x: Tensor) -> Tensor:
    """A step of an expansion is held as float64, and its own type may not have the range."""
    stored = rounded(x)
    if stored is not x and (np.isfinite(x.array) & ~np.isfinite(stored.array)).any():
        raise GaveUp
    return stored
