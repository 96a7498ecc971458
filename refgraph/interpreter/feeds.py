"""The conversions between a caller's arrays and the interpreter's values."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple, TypeAlias, cast
from weakref import WeakKeyDictionary

import numpy as np

from refgraph.errors import InputError
from refgraph.interpreter.policies import rounded
from refgraph.ir import dim_ranges, dims, dtypes, torch_tensors
from refgraph.ir.dtypes import Array
from refgraph.ir.graphs import Port, Region
from refgraph.ir.values import Buffer, Cell, Map, Opt, Seq, Tensor, Value, shapes_differ
from refgraph.semantics import rules
from refgraph.semantics.rules import RuleViolation
from refgraph.semantics.verify import Typing

Sizes: TypeAlias = dict[str, tuple[int, str]]
"""For each symbol, its size and the input that fixed it."""


class _Declared(NamedTuple):
    names: dict[str, int | None]
    """The inputs, with one number for tensors of numbers that have the same type."""
    has_expressions: bool


_DECLARED: WeakKeyDictionary[Typing, _Declared] = WeakKeyDictionary()


class Foreign(Tensor):
    """An engine's tensor in memory that NumPy cannot reach. When it is fed, its type is checked
    here, and the engine sees to the rest."""

    __slots__ = ()


def admit(main: Typing, feeds: Mapping[str, Any]) -> list[Value]:
    """The main graph's arguments, each checked against its declared type and never converted.

    A buffer gets a copy of its array, so a run that fails has changed nothing.
    """
    region = main.block.region
    if not isinstance(feeds, Mapping):
        raise InputError(f"inputs are given by name in a dict, not as a {type(feeds).__name__}")
    names, has_expressions = _DECLARED.get(main) or _DECLARED.setdefault(main, _declared(region))
    for name in feeds:
        if name not in names:
            raise InputError(f"there is no input {name!r}; the inputs are {list(names)}")
    sizes: Sizes = {}
    arguments: list[Value] = []
    passed = set()  # a decoder has dozens of inputs of one type and shape, at each token
    for port, kind in zip(region.inputs, names.values(), strict=True):
        fed = feeds.get(port.name)
        if kind is not None and type(fed) is np.ndarray:
            if (seen := (kind, fed.dtype, fed.shape)) in passed:
                arguments.append(Tensor(fed.dtype, fed.shape, fed))
                continue
            if fed.dtype.isnative:
                passed.add(seen)
        assert port.type is not None
        if port.name in feeds or isinstance(port.type, Opt):
            arguments.append(_value(port.name, fed, port.type, sizes))
        elif port.name in region.constants:
            arguments.append(_value(port.name, region.constants[port.name], port.type, sizes))
        else:
            raise InputError(f"the input {port.name!r} ({port.type}) is missing")
    if sizes and has_expressions:
        _check_expressions(region.inputs, arguments, sizes)
    for symbol, (size, name) in sizes.items() if region.metadata else ():
        least, most = dim_ranges.range_of(region, symbol)
        if not least <= size <= most:
            found = f"the dim {symbol!r} is {size} in {name!r}"
            raise InputError(f"{found}, and the model was exported for {least} to {most}")
    if main.accesses:
        _check_buffers(main, feeds)
    return arguments


def _declared(region: Region) -> _Declared:
    kinds: dict[Hashable, int] = {}
    names: dict[str, int | None] = {}
    for name, x in ((port.name, port.type) for port in region.inputs):
        names[name] = None
        if isinstance(x, Tensor) and x.dtype != dtypes.STRING:
            names[name] = kinds.setdefault((x.dtype, x.shape), len(kinds))
    sizes = (size for port in region.inputs for size in getattr(port.type, "shape", None) or ())
    return _Declared(names, any(not isinstance(x, int) and not dims.symbol_name(x) for x in sizes))


def release(value: Value) -> Any:
    """A value as the caller gets it: rounded, and sharing memory with nothing."""
    match value:
        case Tensor():
            with np.errstate(all="ignore"):
                return np.array(rounded(value).array, order="C")
        case Seq(items=items):
            return [release(item) for item in items or ()]
        case Opt(element, present):
            return release(element) if present else None
        case Map(keys, element):
            return Map(keys, Tensor.of(release(element))).as_python()
        case Buffer(cell=Cell(contents)):
            return release(contents)
    raise AssertionError(f"{value} cannot leave a run")


def written_buffers(main: Typing, arguments: list[Value]) -> dict[str, Value]:
    """The arguments that the graph may write, by name."""
    named = zip(main.block.region.inputs, arguments, strict=True)
    written = {name for name, writes in main.accesses.items() if writes}
    return {port.name: value for port, value in named if port.name in written} if written else {}


def _value(name: str, fed: Any, declared: Value, sizes: Sizes) -> Value:
    match declared:
        case Opt(element):
            if fed is None:
                return Opt(element, present=False)
            return Opt(_value(name, fed, element, sizes), present=True)  # type: ignore[arg-type]
        case Seq(element):
            if not isinstance(fed, list | tuple):
                raise InputError(f"the input {name!r} is {declared}, and so must be a list")
            # Items may differ in shape, so a symbol binds within one item only.
            items = (_tensor(f"{name}[{i}]", item, element, {}) for i, item in enumerate(fed))
            return Seq(Tensor(element.dtype, None), tuple(items))
        case Map():
            if not isinstance(fed, list | tuple if declared.is_sequence else Mapping):
                kind = "list of dicts" if declared.is_sequence else "dict"
                raise InputError(f"the input {name!r} is {declared}, and so must be a {kind}")
            try:
                return Map.of(fed, declared)
            except ValueError as error:
                raise InputError(f"the input {name!r} is {declared}, but {error}") from None
        case Buffer(dtype, shape):
            contents = _tensor(name, fed, Tensor(dtype, shape), sizes)
            own = contents if isinstance(contents, Foreign) else Tensor.of(contents.array.copy())
            return Buffer(dtype, contents.shape, Cell(own))
    assert isinstance(declared, Tensor)
    return _tensor(name, fed, declared, sizes)


def _held(name: str, fed: Any) -> Tensor:
    fed = torch_tensors.as_array(fed)
    if not isinstance(fed, np.ndarray | np.generic):
        if isinstance(fed, Foreign):
            return fed
        raise InputError(f"the input {name!r} must be a NumPy array, not {type(fed).__name__}")
    array: Array = np.asarray(fed)
    if array.dtype.kind in "UT":
        array = array.astype(dtypes.STRING)
    elif not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder())
    return Tensor.of(array)


def _tensor(name: str, fed: Any, declared: Tensor, sizes: Sizes) -> Tensor:
    found = _held(name, fed)
    if found.dtype != declared.dtype or shapes_differ(found.shape, declared.shape):
        wrong = "shape" if found.dtype == declared.dtype else "dtype"
        raise InputError(f"the input {name!r} has the wrong {wrong}: {found} for {declared}")
    if found.dtype == dtypes.STRING and not all(isinstance(x, str) for x in found.array.flat):
        raise InputError(f"the input {name!r} must hold only str objects; decode any bytes")
    for dim, size in zip(declared.shape or (), cast(tuple[int, ...], found.shape), strict=False):
        symbol = dims.symbol_name(dim)
        if symbol and sizes.setdefault(symbol, (size, name))[0] != size:
            first, where = sizes[symbol]
            raise InputError(f"the dim {symbol!r} is {first} in {where!r} but {size} in {name!r}")
    return found


def _check_expressions(ports: Sequence[Port], arguments: list[Value], sizes: Sizes) -> None:
    """A declared dim such as `2*n` has a value only when all the symbols are bound."""
    bound = {symbol: size for symbol, (size, _) in sizes.items()}
    for port, found in zip(ports, arguments, strict=True):
        if isinstance(port.type, Tensor | Buffer) and isinstance(found, Tensor | Buffer):
            needed = port.type.shape and tuple(dims.substitute(d, bound) for d in port.type.shape)
            if shapes_differ(needed, found.shape):
                raise InputError(
                    f"the input {port.name!r} has the wrong shape: {found} for {port.type} where"
                    f" {bound}"
                )


def _check_buffers(main: Typing, feeds: Mapping[str, Any]) -> None:
    written = {name for name, writes in main.accesses.items() if writes}
    names = (port.name for port in main.block.region.inputs if isinstance(port.type, Buffer))
    buffers = [name for name in names if name in feeds and not isinstance(feeds[name], Foreign)]
    feeds = {name: torch_tensors.as_array(feeds[name]) for name in buffers}
    for name in written.intersection(buffers):
        if not isinstance(feeds[name], np.ndarray) or not feeds[name].flags.writeable:
            raise InputError(f"the buffer {name!r} is written, and so needs a writeable array")
    for a, b in combinations(buffers, 2):
        if (a in written or b in written) and np.shares_memory(feeds[a], feeds[b]):
            found = f"the buffers {a!r} and {b!r} share memory"
            raise RuleViolation(rules.NO_ALIASING, found).as_error(InputError)
