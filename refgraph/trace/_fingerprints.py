"""Telling, without tracing them, that two callables would trace alike.

A fingerprint describes everything that a callable can reach: its code, closure, defaults and the
globals that it mentions, and the attributes and classes of the objects among those. A weight counts
by its type and its name under the prefix. A library that is known to be pure counts by identity.
Whatever else cannot be read makes the fingerprint untrusted.
"""

import builtins
import functools
import hashlib
import logging
import sys
import types
from collections import deque
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, TypeAlias

import numpy as np

from refgraph.driver import Buffer, Device
from refgraph.driver.buffer import array_of
from refgraph.dtype import DType
from refgraph.graph import DeviceRef, Dim, Graph, Value, Weight
from refgraph.graph.hidden_inputs import External
from refgraph.graph.shape import forms_of
from refgraph.trace._purity import ESCAPES, IMPURE, REFLECTION, mentions, standing
from refgraph.trace.frames import Trace
from refgraph.trace.model_weights import closure_of, name_of
from refgraph.trace.pytrees import Slot, branches, is_slot, split
from refgraph.trace.tensor import Tensor

Parts: TypeAlias = list[tuple[Any, Any]]

MAX_OBJECTS = 20_000
"""A callable that reaches more is quicker to trace."""

_BY_VALUE = frozenset((bool, int, str, bytes, range, types.NoneType, types.EllipsisType))
_WAYS: dict[str, tuple[type, ...]] = {
    "weight": (Tensor, Weight),
    "text": (float, complex, np.generic, np.dtype, Dim, Device, DeviceRef),
    "contents": (np.ndarray, Buffer),
    "identity": (
        *(types.CodeType, types.MemberDescriptorType, type(vars(Slot)["position"])),
        *(types.WrapperDescriptorType, types.MethodDescriptorType, DType, Value, Graph),
        logging.Logger,
    ),
    "numpy": (np.ufunc, type(np.sum)),
    "library": (type, types.ModuleType),
}
"""How objects count that are not described by their parts."""
_CONTAINERS = (list, tuple, dict, set, frozenset, deque)
_FIELDS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    functools.cached_property: ("func",),
    property: ("fget", "fset", "fdel"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    slice: ("start", "stop", "step"),
}
_CONSTRUCTORS = frozenset(("__init__", "__new__", "__post_init__"))
_CONSTRUCTING = frozenset(("__class__", "__init__", "__new__", "replace"))
"""With these, code can make an instance of a class that it does not name."""
_CALLED_BY_LIBRARIES = frozenset(("forward", "keys", "write", "flush", "close"))
_BOOKKEEPING = frozenset(("__dict__", "__weakref__", "_abc_impl"))
_METHODS = (types.FunctionType, staticmethod, classmethod, property)
_WEIGHT_FIELDS = frozenset(("_source", *vars(Weight("", DType.bool, [], DeviceRef.CPU()))))
_IMMUTABLE = 1 << 8
"""CPython's flag for a type whose attributes are fixed. No class written in Python has it."""


@dataclass
class Fingerprint:
    prefix: str
    liftable: Collection[Tensor]
    """Tensors without a name that may be passed as arguments, and so count by their type."""
    opaque: tuple[type, ...] = ()
    """The types whose instances count by identity, and are not looked into."""
    trusted: bool = True
    """False if it met something that it cannot see into, such as an iterator."""
    weights: set[str] = field(default_factory=set)
    lifted: list[Tensor] = field(default_factory=list)
    reached: list[Any] = field(default_factory=list)
    """Every object that it met. Holding them keeps their ids from being used again."""
    names: set[str] = field(default_factory=set)
    """The attributes that the code mentions."""
    waiting: list[tuple[Hashable, str, Any]] = field(default_factory=list)
    """Methods, and the members of modules, by owner and name. They count once they are mentioned,
    so that a layer is not held to what only its `__init__` or its `save` does."""


@dataclass(eq=False)
class _Behaviour:
    """A class as its instances use it, which leaves out making more of them."""

    kind: type


class Reader:
    """Takes the fingerprints of one trace."""

    def __init__(self, names: Mapping[Tensor, str]) -> None:
        self._names = names
        self._way_of = functools.cache(_way_of)
        self._slots_of = functools.cache(_slots_of)
        self._standing = functools.cache(standing)
        self._behaviour = functools.cache(self._behaviour_of)
        self._hooks = functools.cache(self._hooks_of)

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
        for position, item in enumerate(queue, 1):
            token = id(item) if isinstance(item, found.opaque) else self._token(item, found)
            if token is None:
                parts = self._parts(item, position, found) if len(queue) < MAX_OBJECTS else None
                if parts is None:
                    token, found.trusted = id(item), False
                else:
                    token = tuple([(key, refer(part)) for key, part in parts])
            description.append(token)
            if position == len(queue):
                description += [(owner, name, refer(x)) for owner, name, x in _mentioned(found)]
        if found.names & ESCAPES or (
            id(np) in numbers and found.names & (IMPURE["numpy"] | REFLECTION)
        ):
            found.trusted = False
        found.reached += queue
        return tuple(description)

    def _token(self, item: Any, found: Fingerprint) -> Hashable:
        """The description of an object without parts; otherwise None."""
        kind: Any = type(item)
        match self._way_of(kind):
            case "weight":
                if not _WEIGHT_FIELDS.issuperset(vars(item)) or kind not in (Tensor, Weight):
                    found.trusted = False
                return self._weight(item, found)
            case "text":
                return kind, repr(item)
            case "contents":
                return digest(item)
            case "identity":
                return id(item)
            case "numpy":
                own = vars(np).get(item.__name__) is item
                return id(item) if own and item.__name__ not in IMPURE["numpy"] else None
            case "library":
                if item is type:
                    found.names.add("__class__")
                elif item.__name__ in REFLECTION:
                    found.names.add(item.__name__)
                return id(item) if self._standing_of(item) == "pure" else None
        return None

    def _standing_of(self, item: type | types.ModuleType) -> str:
        if isinstance(item, type):
            found = self._standing(item.__module__, item.__name__)
            return "unknown" if found == "readable" and item.__flags__ & _IMMUTABLE else found
        return self._standing(item.__name__)

    def _behaviour_of(self, kind: type) -> Any:
        if self._standing_of(kind) == "readable":
            return _Behaviour(kind)
        return f"the class {id(kind)}" if self._standing_of(kind) == "pure" else kind

    def _hooks_of(self, kind: type) -> frozenset[str]:
        """The methods that a library may call, whose code is not read."""
        libraries = (base for base in kind.__mro__ if self._standing_of(base) != "readable")
        return _CALLED_BY_LIBRARIES.union(*map(vars, libraries))

    def _weight(self, item: Tensor | Weight, found: Fingerprint) -> Hashable:
        source, type = item._source if isinstance(item, Tensor) else item, _type_key(item)
        if name := name_of(item, self._names):
            found.weights.add(name)
            return name.startswith(found.prefix), name.removeprefix(found.prefix), type
        if isinstance(source, External | Weight):
            return "placeholder", source.name, type
        if isinstance(item, Tensor) and item in found.liftable:
            if not any(item is one for one in found.lifted):
                found.lifted.append(item)
            return "argument", [one is item for one in found.lifted].index(True), type
        return digest(source) if isinstance(source, Buffer) else id(source)

    def _parts(self, item: Any, number: int, found: Fingerprint) -> Parts | None:
        """What the object holds now, or None if some of that is out of sight."""
        kind: Any = type(item)
        if kind is types.FunctionType:
            return self._function(item, found)
        if kind is types.BuiltinFunctionType:
            return self._builtin(item, found)
        if kind is _Behaviour:
            return self._class(item.kind, number, found)
        if kind in _FIELDS:
            if kind is classmethod:
                found.names.add("__class__")
            return [(name, getattr(item, name)) for name in _FIELDS[kind]]
        if isinstance(item, type | types.ModuleType):
            return self._namespace(item, number, found)
        slots = () if isinstance(item, Enum) else self._slots_of(kind)
        if slots is None:
            return None
        parts: Parts = [("__class__", self._behaviour(kind))]
        parts += getattr(item, "__dict__", {}).items()
        parts += [(name, getattr(item, name)) for name in slots if hasattr(item, name)]
        if isinstance(item, _CONTAINERS):
            parts += enumerate((*item, *item.values()) if isinstance(item, dict) else item)
        return parts

    def _namespace(self, item: Any, number: int, found: Fingerprint) -> Parts | None:
        """A module, or a class that the code can call."""
        if self._standing_of(item) != "readable":
            return None
        if isinstance(item, types.ModuleType):
            found.waiting += [(number, name, member) for name, member in vars(item).items()]
            return [("id", id(item)), ("__getattr__", vars(item).get("__getattr__"))]
        own = [vars(base) for base in item.__mro__ if self._standing_of(base) == "readable"]
        made = [pair for members in own for pair in members.items() if pair[0] in _CONSTRUCTORS]
        return [("__class__", self._behaviour(item)), *made]

    def _class(self, kind: type, number: int, found: Fingerprint) -> Parts:
        parts: Parts = [("__name__", kind.__qualname__)]
        parts += enumerate(map(self._behaviour, (type(kind), *kind.__bases__)))
        hooks = self._hooks(kind)
        for name, member in vars(kind).items():
            if name in _BOOKKEEPING:
                continue
            if name.startswith("__") and name.endswith("__"):
                used = name not in _CONSTRUCTORS and (callable(member) or type(member) in _METHODS)
            elif type(member) in _METHODS:
                used = name in hooks
            else:
                used = True
            if used:
                parts.append((name, member))
            else:
                found.waiting.append((number, name, member))
        return parts

    def _builtin(self, fn: types.BuiltinFunctionType, found: Fingerprint) -> Parts | None:
        owner = fn.__self__
        if owner is None or isinstance(owner, types.ModuleType):
            if self._standing(fn.__module__, fn.__name__) != "pure":
                return None
            found.names |= REFLECTION & {fn.__name__}
            owner = fn.__module__
        return [("__name__", fn.__name__), ("__self__", owner)]

    def _function(self, fn: types.FunctionType, found: Fingerprint) -> Parts | None:
        code, closure = fn.__code__, closure_of(fn)
        where = self._standing(fn.__globals__.get("__name__"), fn.__name__)
        if where == "unknown":
            return None
        found.reached.append(code)
        if isinstance(closure.get("__class__"), type):  # for `super()`
            closure["__class__"] = self._behaviour(closure["__class__"])
        parts: Parts = [("__code__", id(code)), *closure.items()]
        parts += [*enumerate(fn.__defaults__ or ()), *(fn.__kwdefaults__ or {}).items()]
        if where == "pure":
            if fn.__name__ == "replace":
                found.names.add("__class__")
            return parts + [pair for pair in vars(fn).items() if pair[0] != "__wrapped__"]
        if code.co_qualname.startswith("__create_fn__."):  # `dataclass` wrote it
            return parts if fn.__name__ == "__init__" else parts[:1]
        named = mentions(code)
        found.names |= named.attributes
        for name in named.globals:
            if name in fn.__globals__:
                parts.append((name, fn.__globals__[name]))
            elif name in vars(builtins):
                parts.append((name, vars(builtins)[name]))
        for name in named.imports:
            if name in sys.modules and self._standing(name) == "pure":
                parts += [(one, sys.modules[one]) for one in (name, name.partition(".")[0])]
            else:
                found.trusted = False
        return parts + list(vars(fn).items())


def reader_of(trace: Trace) -> Reader:
    reader = trace.reader = trace.reader or Reader(trace.names)
    return reader


def is_reusable(results: Any) -> bool:
    """Whether another call can be handed the same results: they hold nothing that can change."""
    children = branches(results)
    if children is None:
        return type(results) in _BY_VALUE or isinstance(results, (Slot, DType, *_WAYS["text"]))
    is_copied = isinstance(results, tuple) or bool(split(results, is_slot)[1])
    return is_copied and all(is_reusable(child) for _, child in children)


def _mentioned(found: Fingerprint) -> list[tuple[Hashable, str, Any]]:
    """Takes those of the waiting members that the code read so far can use."""
    names, waiting = found.names, found.waiting
    if names & _CONSTRUCTING:
        names |= _CONSTRUCTORS
    if names & REFLECTION:
        names.update(name for _, name, _ in waiting if not name.startswith("__"))
    found.waiting = [member for member in waiting if member[1] not in names]
    return [member for member in waiting if member[1] in names]


def _type_key(weight: Tensor | Weight) -> Hashable:
    type = weight._type if isinstance(weight, Weight) else weight.type
    return type.dtype, forms_of(type.shape), type.device


def digest(data: Any) -> Hashable:
    array = array_of(data)
    if array.dtype.hasobject:
        return None
    contents = hashlib.sha256(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return array.dtype, array.shape, str(data.device), contents.digest()


def _way_of(kind: type) -> str | None:
    return next((way for way, kinds in _WAYS.items() if issubclass(kind, kinds)), None)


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
