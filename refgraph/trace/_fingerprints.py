"""Telling, without tracing them, that two callables would trace alike.

A fingerprint describes everything that a callable can reach: its code, closure, defaults and the
globals that it mentions, and the attributes and classes of the objects among those. A weight counts
by its type and its name under the prefix. Library code counts by identity.
"""

import functools
import hashlib
import logging
import sys
import sysconfig
import types
from collections import deque
from collections.abc import Collection, Hashable
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, TypeAlias

import numpy as np

from refgraph.driver import Buffer, Device
from refgraph.driver.buffer import array_of
from refgraph.graph import DeviceRef, Dim, Graph, Value, Weight
from refgraph.graph._hidden import External
from refgraph.trace._frames import Trace
from refgraph.trace._holdings import closure_of, name_of, names_in
from refgraph.trace.tensor import Tensor

Parts: TypeAlias = list[tuple[Any, Any]]

MAX_OBJECTS = 20_000
"""A callable that reaches more is quicker to trace."""

_BY_VALUE = frozenset((bool, int, str, bytes, range, types.NoneType, types.EllipsisType))
_BY_TEXT = (float, complex, np.generic, np.dtype, Dim, Device, DeviceRef)
_BY_IDENTITY = (
    *(Enum, Value, Graph, types.CodeType, types.ModuleType, types.MemberDescriptorType),
    *(np.ufunc, type(np.sum), logging.Logger),
)
_CONTAINERS = (list, tuple, dict, set, frozenset, deque)
_FIELDS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    types.BuiltinFunctionType: ("__name__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    functools.cached_property: ("func",),
    property: ("fget",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    slice: ("start", "stop", "step"),
}
# A class's members that play no part in calling an instance that exists already.
_UNUSED = frozenset(("__init__", "__post_init__", "__repr__", "__eq__", "_abc_impl"))
_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


@dataclass
class Fingerprint:
    prefix: str
    liftable: Collection[Tensor]
    """Tensors without a name that may be passed as arguments, and so count by their type."""
    trusted: bool = True
    """False if it met something that it cannot see into, such as an iterator."""
    weights: set[str] = field(default_factory=set)
    lifted: list[Tensor] = field(default_factory=list)
    tensors: list[Tensor] = field(default_factory=list)
    opened: list[tuple[Any, Parts]] = field(default_factory=list)
    """Each object with what it held. This also keeps ids from being used again."""


class Reader:
    """Takes the fingerprints of one trace."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._changed: dict[int, tuple[Any, Parts, Parts]] = {}
        self._names_in = functools.cache(lambda code: tuple(dict.fromkeys(names_in(code))))
        self._slots_of = functools.cache(_slots_of)
        self._is_library = functools.cache(_is_library)

    def read(self, root: Any, found: Fingerprint) -> tuple[Hashable, ...]:
        """The description of `root`, breadth first. What else is learnt goes into `found`."""
        numbers: dict[int, int] = {}
        queue: list[Any] = []

        def refer(item: Any) -> Any:
            if type(item) in _BY_VALUE:
                return type(item), item
            if id(item) not in numbers:
                numbers[id(item)] = len(queue)
                queue.append(item)
            return numbers[id(item)]

        description = [refer(root)]
        for item in queue:
            token = self._token(item, found)
            parts = self._seen(item) if token is None and len(queue) < MAX_OBJECTS else None
            found.opened.append((item, parts or []))
            if parts is not None:
                token = tuple((key, refer(part)) for key, part in parts)
            elif token is None:
                token, found.trusted = id(item), False
            description.append(token)
        return tuple(description)

    def overlook_changes(self, found: Fingerprint) -> None:
        """Called after a trace. What tracing itself did, such as filling a cache or a log, does not
        make the callable another one."""
        for item, before in found.opened:
            now = self._parts(item) if before else None
            if now is not None and not _same(now, before):
                self._changed[id(item)] = item, now, before

    def _seen(self, item: Any) -> Parts | None:
        parts = self._parts(item)
        if parts is not None and id(item) in self._changed:
            _, left, before = self._changed[id(item)]
            return before if _same(parts, left) else parts
        return parts

    def _token(self, item: Any, found: Fingerprint) -> Hashable:
        """The description of an object without parts; otherwise None."""
        if isinstance(item, Tensor | Weight):
            return self._weight(item, found)
        if isinstance(item, _BY_TEXT):
            return type(item).__name__, repr(item)
        if isinstance(item, np.ndarray | Buffer):
            return _digest(item)
        library = isinstance(item, type) and self._is_library(item.__module__)
        return id(item) if library or isinstance(item, _BY_IDENTITY) else None

    def _weight(self, item: Tensor | Weight, found: Fingerprint) -> Hashable:
        source = item._source if isinstance(item, Tensor) else item
        if isinstance(item, Tensor):
            found.tensors.append(item)
        if name := name_of(item, self._trace):
            found.weights.add(name)
            return name.startswith(found.prefix), name.removeprefix(found.prefix), item.type
        if isinstance(source, External | Weight):
            return "placeholder", source.name, item.type
        if isinstance(item, Tensor) and item in found.liftable:
            if not any(item is one for one in found.lifted):
                found.lifted.append(item)
            return "argument", [one is item for one in found.lifted].index(True), item.type
        return _digest(source) if isinstance(source, Buffer) else id(source)

    def _parts(self, item: Any) -> Parts | None:
        """What the object holds now, or None if some of that is out of sight."""
        kind: Any = type(item)
        if kind is types.FunctionType:
            return self._function(item)
        if kind in _FIELDS:
            return [(name, getattr(item, name)) for name in _FIELDS[kind]]
        if isinstance(item, type):
            own = [pair for pair in vars(item).items() if _matters(*pair)]
            return [*own, *enumerate(item.__bases__), ("__name__", item.__qualname__)]
        slots = self._slots_of(kind)
        if slots is None:
            return None
        parts: Parts = [("__class__", kind), *getattr(item, "__dict__", {}).items()]
        parts += [(name, getattr(item, name)) for name in slots if hasattr(item, name)]
        if isinstance(item, _CONTAINERS):
            parts += enumerate((*item, *item.values()) if isinstance(item, dict) else item)
        return parts

    def _function(self, fn: types.FunctionType) -> Parts:
        parts: Parts = [("__code__", fn.__code__), *closure_of(fn).items()]
        parts += [*enumerate(fn.__defaults__ or ()), *(fn.__kwdefaults__ or {}).items()]
        if self._is_library(fn.__globals__.get("__name__")):
            return parts
        names = self._names_in(fn.__code__)
        parts += [(name, fn.__globals__[name]) for name in names if name in fn.__globals__]
        for _, module in list(parts):
            if isinstance(module, types.ModuleType) and not self._is_library(module.__name__):
                parts += [(name, vars(module)[name]) for name in names if name in vars(module)]
        return parts + list(vars(fn).items())


def reader_of(trace: Trace) -> Reader:
    trace.reader = trace.reader or Reader(trace)
    return trace.reader


def _same(a: Parts, b: Parts) -> bool:
    return len(a) == len(b) and all(
        key == other and (x is y or (type(x) is type(y) is str and x == y))
        for (key, x), (other, y) in zip(a, b, strict=True)
    )


def _digest(data: Any) -> Hashable:
    array = array_of(data)
    if array.dtype.hasobject:
        return None
    contents = hashlib.sha256(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return array.dtype, array.shape, str(data.device), contents.digest()


def _matters(name: str, member: Any) -> bool:
    special = name.startswith("__") and name.endswith("__")
    return name not in _UNUSED and (not special or isinstance(member, types.FunctionType))


def _slots_of(kind: type) -> tuple[str, ...] | None:
    """The attributes that instances keep outside `__dict__`; None if C code keeps some."""
    slots = []
    for base in kind.__mro__:
        if base in (object, types.SimpleNamespace, *_CONTAINERS):
            continue
        own = vars(base)
        if base.__flags__ & _IMMUTABLE or isinstance(own.get("__new__"), types.BuiltinFunctionType):
            return None
        slots += [name for name in own if isinstance(own[name], types.MemberDescriptorType)]
    return tuple(slots)


_IMMUTABLE = 1 << 8
"""CPython's flag for a type whose attributes are fixed. No class written in Python has it."""


def _is_library(module: str | None) -> bool:
    if module == "__main__" or module not in sys.modules:
        return False
    file = getattr(sys.modules[module], "__file__", None)
    return module.partition(".")[0] == "refgraph" or not file or file.startswith(_LIBRARIES)
