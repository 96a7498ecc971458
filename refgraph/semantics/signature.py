"""What an operator takes and gives.

The meaning's own parameters give the names: positional ones are inputs (optional if they default to
None), keyword-only ones are attributes. A string such as "T, I -> T" gives each input and output a
type: a dtype, or a variable that ranges over a set of dtypes. `seq(T)`, `buffer(T)`, `mutable(T)`
(a buffer that is written), `map(T)` (a map with such values, or a sequence of maps) and `chain` are
the other kinds. `value` is a tensor, a sequence, an optional or a map of any dtype, and `any`
leaves the check to the type rule. On an output, `?` marks it optional and `...` repeats it; on a
`*` input, `?` allows none. `setting(I)` is a tensor that says what the node does, as a shape or an
axis does, and is not data.
`?` also marks an optional input that comes before a required one.
"""

import inspect
import re
import typing
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import NoneType, UnionType
from typing import Any, Protocol, TypeAlias

import numpy as np

from refgraph.ir import dtypes
from refgraph.ir.dtypes import Array, DType
from refgraph.ir.graphs import Region
from refgraph.ir.values import Buffer, Chain, Map, Opt, Seq, Tensor, Value
from refgraph.semantics import typesets
from refgraph.semantics.rules import ARITY, ATTRIBUTES, OPERAND_TYPES
from refgraph.semantics.typesets import History

Ints: TypeAlias = tuple[int, ...]
Floats: TypeAlias = tuple[float, ...]
Strings: TypeAlias = tuple[str, ...]
Number: TypeAlias = bool | int | float
"""An attribute that keeps its Python type and all its digits. A file's floats have only float32's,
so a node holds an integer as it is, and any other number as a tensor of rank 0."""
Numbers: TypeAlias = tuple[Number, ...]


class Body(Protocol):
    """A region as its operator sees it: call it on values to run it, or on types to type it."""

    @property
    def region(self) -> Region: ...

    def __call__(self, *arguments: Value | None) -> list[Value]: ...

    def types(self, *arguments: Value | None) -> list[Value]:
        """The types that it would give, without running it."""

    def afford(self, gathered: Tensor) -> None:
        """Raises if the run's limits do not allow a result of this type."""


ATTRIBUTE_KINDS: dict[Any, str] = {
    int: "int",
    float: "float",
    str: "string",
    Ints: "ints",
    Floats: "floats",
    Strings: "strings",
    Number: "number",
    Numbers: "numbers",
    Array: "tensor",
    DType: "dtype",  # an int in files
    Value: "type",
    Body: "graph",
}

CONTEXT = ("op", "choose", "results", "dtypes")
"""Parameters that the interpreter fills in: a composite's operators, the run's choices, how many
outputs the node has, and the dtypes that the inputs had before they were widened."""

_KINDS: dict[str, Any] = {
    "": Tensor,
    "seq": Seq,
    "value": Tensor | Seq | Opt | Map,
    "map": Map,
    "buffer": Buffer,
    "mutable": Buffer,
    "chain": Chain,
}
_ITEMS = {"ints": int, "floats": float, "strings": str}
_SLOT = re.compile(
    r"(?:(seq|map|buffer|mutable|setting)\((\w+)\)|(chain|value|any)|(\w+))(\?|\.\.\.|)"
)


@dataclass(frozen=True)
class Slot:
    name: str
    kind: str
    type: str
    optional: bool
    variadic: bool
    setting: bool


@dataclass(frozen=True)
class Attribute:
    kind: str
    default: Any
    required: bool


@dataclass(frozen=True, eq=False)
class Signature:
    text: str
    meaning: Callable[..., Any]
    types: Mapping[str, History]
    added: Mapping[str, int]
    """The version that brought each input or attribute that was not always there. An output is
    named by its position, as in `output1`."""
    _accepted: set[Hashable] = field(default_factory=set, init=False, repr=False)
    """The arities and the types that have passed their checks. A graph repeats them often."""

    @cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.meaning, eval_str=True).parameters.values())

    @cached_property
    def context(self) -> frozenset[str]:
        return frozenset(p.name for p in self._parameters if p.name in CONTEXT)

    @cached_property
    def inputs(self) -> tuple[Slot, ...]:
        texts = self.text.split("->")[0].replace(",", " ").split()
        given = [p for p in self._parameters if p.kind != p.KEYWORD_ONLY and p.name not in CONTEXT]
        return tuple(
            _slot(p.name, text, p.default is None, p.kind == p.VAR_POSITIONAL)
            for p, text in zip(given, texts, strict=True)
        )

    @cached_property
    def outputs(self) -> tuple[Slot, ...]:
        texts = self.text.split("->")[1].replace(",", " ").split()
        return tuple(_slot(f"output{i}", text) for i, text in enumerate(texts))

    @cached_property
    def attributes(self) -> dict[str, Attribute]:
        return {
            p.name: _attribute(p)
            for p in self._parameters
            if p.kind == p.KEYWORD_ONLY and p.name not in CONTEXT
        }

    @cached_property
    def several_outputs(self) -> bool:
        """Whether the meaning gives a list of results."""
        return len(self.outputs) > 1 or self.outputs[0].variadic

    @cached_property
    def implies_result_types(self) -> bool:
        """Whether each result's dtype is fixed, or is that of an input which is always there."""
        given = {slot.type for slot in self.inputs if slot.type and not slot.optional}
        return all(slot.type in given or slot.type in dtypes.BY_NAME for slot in self.outputs)

    def input(self, position: int) -> Slot:
        return self.inputs[position if position < len(self.inputs) else -1]

    def output(self, position: int) -> Slot:
        return self.outputs[position if position < len(self.outputs) else -1]

    def has(self, name: str, version: int) -> bool:
        return self.added.get(name, 0) <= version

    def check_arity(self, inputs: int, outputs: int, version: int) -> None:
        if (inputs, outputs, version) in self._accepted:
            return
        for what, count, all_slots in (
            ("input", inputs, self.inputs),
            ("output", outputs, self.outputs),
        ):
            slots = [slot for slot in all_slots if self.has(slot.name, version)]
            least = max((i + 1 for i, slot in enumerate(slots) if not slot.optional), default=0)
            if count < least:
                ARITY.fail(f"it needs {least} {what}(s) and has {count}")
            if count > len(slots) and not (slots and slots[-1].variadic):
                ARITY.fail(f"it takes at most {len(slots)} {what}(s) and has {count}")
        self._accepted.add((inputs, outputs, version))

    def bind(self, given: Mapping[str, Any], version: int, results: int) -> dict[str, Any]:
        """The meaning's keyword arguments: each attribute, checked or filled with its default."""
        for name in given:
            if name not in self.attributes or not self.has(name, version):
                ATTRIBUTES.fail(f"it has no attribute {name!r} at opset {version}")
        bound = {}
        for name, attribute in self.attributes.items():
            if given.get(name) is not None and not _unset_dtype(attribute, given[name]):
                bound[name] = _convert(name, attribute.kind, given[name])
            elif attribute.required:
                ATTRIBUTES.fail(f"the attribute {name!r} is missing")
            else:
                bound[name] = attribute.default
        return bound | {"results": results} if "results" in self.context else bound

    def check_types(
        self, operands: Sequence[Value | None], results: Sequence[Value], version: int
    ) -> None:
        """Checks kinds, that each variable has one dtype, and that its set holds that dtype."""
        key = (version, len(operands), *map(_outline, (*operands, *results)))
        if key in self._accepted:
            return
        slots = [(self.input(i), value) for i, value in enumerate(operands)]
        slots += [(self.output(i), value) for i, value in enumerate(results)]
        seen: dict[str, DType] = {}
        for slot, value in slots:
            if value is None:
                ARITY.require(slot.optional, f"the input {slot.name!r} is omitted")
            elif slot.kind != "any":
                if not isinstance(value, _KINDS[slot.kind]):
                    OPERAND_TYPES.fail(f"{slot.name} is {value}, not a {slot.kind or 'tensor'}")
                if slot.type:
                    self._check_dtype(slot, _dtype_of(value), seen, version)
        self._accepted.add(key)

    def _check_dtype(self, slot: Slot, dtype: DType, seen: dict[str, DType], version: int) -> None:
        if slot.type not in self.types:
            allowed = typesets.of(slot.type)
        elif slot.type in seen:
            allowed = frozenset([seen[slot.type]])
        else:
            allowed = typesets.in_force(self.types[slot.type], version)
        if dtype not in allowed:
            names = ", ".join(row.name for one, row in dtypes.TABLE.items() if one in allowed)
            why = "like the others of its type" if slot.type in seen else f"at opset {version}"
            OPERAND_TYPES.fail(f"{slot.name} is {dtypes.name_of(dtype)}; {why} it must be {names}")
        if slot.type in self.types:
            seen[slot.type] = dtype

    def dtype_for(self, slot: Slot, operands: Sequence[Value | None]) -> DType | None:
        """The slot's dtype, where the signature or an operand of the same variable fixes it."""
        if slot.type not in self.types:
            return dtypes.BY_NAME.get(slot.type)
        if operands and isinstance(operands[0], Tensor) and self.inputs[0].type == slot.type:
            return operands[0].dtype
        for position, operand in enumerate(operands):
            if operand is not None and self.input(position).type == slot.type:
                return _dtype_of(operand)
        return None


def _outline(value: Value | None) -> tuple[type, DType | None]:
    """All of a value that a signature looks at."""
    if isinstance(value, Tensor):
        return type(value), value.dtype
    return type(value), None if value is None or isinstance(value, Chain) else _dtype_of(value)


def _dtype_of(value: Value) -> DType:
    if isinstance(value, (Tensor, Buffer)):
        return value.dtype
    assert not isinstance(value, Chain)
    return _dtype_of(value.element)


def _slot(name: str, text: str, optional: bool = False, variadic: bool = False) -> Slot:
    match = _SLOT.fullmatch(text)
    assert match, f"bad slot {text!r}"
    container, inner, bare, tensor, mark = match.groups("")
    optional, variadic = optional or mark == "?", variadic or mark == "..."
    kind = container.removeprefix("setting") or bare
    return Slot(name, kind, inner or tensor, optional, variadic, container == "setting")


def _attribute(parameter: inspect.Parameter) -> Attribute:
    annotation = parameter.annotation
    if annotation == Number | None:
        annotation = Number
    elif annotation != Number and typing.get_origin(annotation) in (UnionType, typing.Union):
        options = [option for option in typing.get_args(annotation) if option is not NoneType]
        annotation = options[0] if len(options) == 1 else Value
    required = parameter.default is parameter.empty
    kind, default = ATTRIBUTE_KINDS[annotation], None if required else parameter.default
    return Attribute(kind, default if kind == "number" else as_stored(default), required)


def stored_exactly(value: Number | Sequence[Number]) -> Any:
    """A `Number`, or several, as a node holds them."""
    return value if type(value) is int else np.array(value)


def as_stored(value: Any) -> Any:
    """An attribute as a file holds it: floats have float32's precision."""
    if isinstance(value, tuple | list):
        kinds = set(map(type, value))  # a forest's lists have millions of entries
        if kinds == {float}:
            with np.errstate(over="ignore"):
                stored = tuple(np.array(value, np.float32).tolist())
            return tuple(value) if stored == value else stored
        return tuple(value if kinds <= {int, str} else map(as_stored, value))
    if isinstance(value, float):
        with np.errstate(over="ignore"):
            return float(np.float32(value))
    return value


def _unset_dtype(attribute: Attribute, value: Any) -> bool:
    """Files write 0 for a dtype that is left to the operator."""
    optional = attribute.kind == "dtype" and not attribute.required and attribute.default is None
    return optional and isinstance(value, int) and value == 0


def _convert(name: str, kind: str, value: Any) -> Any:
    match kind, value:
        case "int", int() | np.integer():
            return int(value)
        case "float", float() | int():
            return float(value)
        case "number", float() | int():
            return value
        case "number", np.ndarray(ndim=0) if value.dtype.kind in "biuf":
            return value.item()
        case "numbers", np.ndarray(ndim=1) if value.dtype.kind in "biuf":
            return tuple(value.tolist())
        case "numbers", tuple() | list():
            return tuple(_convert(name, "number", item) for item in value)
        case "dtype", int():
            return dtypes.from_code(value)
        case "ints" | "floats" | "strings", tuple() | list():
            if set(map(type, value)) == {_ITEMS[kind]}:
                return tuple(value)
            return tuple(_convert(name, kind[:-1], item) for item in value)
        case (
            ("string", str())
            | ("tensor", np.ndarray())
            | ("dtype", np.dtype())
            | ("type", Tensor() | Seq() | Opt())
            | ("graph", Region())
        ):
            return value
    return ATTRIBUTES.fail(
        f"the attribute {name!r} must be of kind {kind}, not {type(value).__name__}"
    )
