"""How an overload of ATen is defined, and how a node holds its arguments. See `spec/pytorch.md`.

A meaning's parameters have the names of PyTorch's schema, except that `self` or `input` is `x`.
As everywhere, tensors come first and attributes after `*`. Two things are particular to ATen:

- An `Operand` is a tensor or a number, so it is both an optional input and an attribute.
- A number may be known only in a run, as a size is. It is then one of the node's last inputs, and
  the attribute `symbolic` says where each of those belongs: `size[0]`, or `other`.
"""

import inspect
import re
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, wraps
from inspect import Parameter
from types import NoneType, UnionType
from typing import Annotated, Any, TypeAlias, TypeVar, Unpack

from refgraph.ir import dtypes
from refgraph.ir.dtypes import DType
from refgraph.ir.graphs import ATEN_DOMAIN
from refgraph.semantics import shapes, typesets
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.operator import F, Family, Traits
from refgraph.semantics.rules import ARITY, ATTRIBUTES, OPERAND_TYPES
from refgraph.semantics.signature import (
    CONTEXT,
    Ints,
    Number,
    Numbers,
    Signature,
    Strings,
    stored_exactly,
)

T = TypeVar("T")


class Wrapped(Term):
    """A Python number that is known only in a run. It promotes as a number, not as a tensor."""


Scalar: TypeAlias = Annotated[Number | Wrapped, "scalar"]
Operand: TypeAlias = Annotated[Number | Term, "operand"]
"""In an overload that is named `Scalar`, an `other` of this kind is only a number."""
Size: TypeAlias = Annotated[int, "size"]
"""Like the entries of `Term.shape`, it may be a symbolic dim while the node is typed, even an
unknown one. So it suits only what decides a result's shape; a position is a `Scalar`."""
Sizes: TypeAlias = Annotated[Ints, "sizes"]
Scalars: TypeAlias = Annotated[tuple[int | Wrapped, ...], "scalars"]

_ATTRIBUTES: dict[Any, Any] = {
    **dict.fromkeys(["scalar", "operand", float], Number),
    **dict.fromkeys(["size", int, bool], int),
    **dict.fromkeys(["sizes", "scalars", Ints], Ints),
    **{kind: kind for kind in (str, DType, Numbers)},
}
_STORES: dict[str, Callable[[Any], Any]] = {
    "int": int,
    "ints": lambda x: tuple(map(int, x if isinstance(x, list) else [x])),
    "number": stored_exactly,
    "numbers": lambda x: stored_exactly(list(map(float, x))),
    "string": str,
    "dtype": lambda x: dtypes.TABLE[x].code,
}
_SINGLE, _LISTS = ("scalar", "operand", "size"), ("scalars", "sizes")
"""The kinds that may be known only in a run."""
_PLACE = re.compile(r"(\w+)(?:\[(\d+)\])?")

INTEGERS = typesets.SIGNED | typesets.of("uint8")
REALS = typesets.BOOL | INTEGERS | typesets.FLOATS
"""The dtypes that PyTorch computes with, complex ones aside. It only moves and casts the others."""
STORED = REALS | typesets.UNSIGNED | typesets.FLOAT8 | typesets.COMPLEX

TYPES = {
    **dict.fromkeys("TUV", REALS),
    **dict.fromkeys("FGH", typesets.FLOATS),
    **dict.fromkeys("BC", typesets.BOOL | INTEGERS),
    **dict.fromkeys("IJ", typesets.INDEX),
    **dict.fromkeys("RS", STORED),
    "N": REALS - typesets.BOOL,
    "Z": typesets.COMPLEX,
}
"""A type variable ranges over the same dtypes throughout the domain."""


@dataclass(frozen=True)
class Argument:
    parameter: Parameter
    kind: Any
    """`Term`, or a key of `_ATTRIBUTES`."""
    optional: bool

    @property
    def is_input(self) -> bool:
        return self.kind in (Term, "operand")

    @property
    def is_list(self) -> bool:
        return self.parameter.kind is Parameter.VAR_POSITIONAL

    @property
    def may_be_symbolic(self) -> bool:
        return self.kind in (*_SINGLE, *_LISTS)


class Schema(Signature):
    """A signature that is derived from ATen's kinds of argument."""

    @property
    def arguments(self) -> dict[str, Argument]:
        return self.meaning.arguments  # type: ignore[attr-defined, no-any-return]

    @cached_property
    def _parameters(self) -> list[Parameter]:
        inputs, attributes = [], []
        for name, one in self.arguments.items():
            default = one.parameter.default
            if one.is_input:
                omissible = one.kind == "operand" and not one.is_list
                inputs.append(one.parameter.replace(default=None) if omissible else one.parameter)
            if one.kind is not Term:
                if default is Parameter.empty and one.kind in _SINGLE:
                    default = None  # `symbolic` may name it instead
                attributes.append(_keyword(name, _ATTRIBUTES[one.kind], default))
        if any(one.may_be_symbolic for one in self.arguments.values()):
            inputs.append(Parameter("numbers", Parameter.VAR_POSITIONAL))
            attributes.append(_keyword("symbolic", Strings, ()))
        own = inspect.signature(self.meaning).parameters.values()
        return [*(one for one in own if one.name in CONTEXT), *inputs, *attributes]

    def stored(self, given: Mapping[str, Any], symbol: type[T]) -> tuple[dict[str, Any], list[T]]:
        """A node's attributes and last inputs, for the arguments that are no tensors. A `symbol`
        among them is a number that only a run knows."""
        attributes: dict[str, Any] = {}
        symbolic: dict[str, T] = {}
        for name, value in given.items():
            if isinstance(value, symbol):
                symbolic[name] = value
                continue
            if isinstance(value, list | tuple):
                places = [i for i, x in enumerate(value) if isinstance(x, symbol)]
                symbolic |= {f"{name}[{i}]": value[i] for i in places}
                value = [0 if isinstance(x, symbol) else x for x in value]
            if value is not None:
                attributes[name] = _STORES[self.attributes[name].kind](value)
        return attributes | ({"symbolic": (*symbolic,)} if symbolic else {}), [*symbolic.values()]


def _keyword(name: str, annotation: Any, default: Any) -> Parameter:
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


class Overloads(Family):
    signature_type = Schema

    def __init__(self, title: str) -> None:
        super().__init__(title, ATEN_DOMAIN)

    def overload(self, names: str, signature: str, **traits: Unpack[Traits]) -> Callable[[F], F]:
        """Defines each of `names` as a composite. `signature` has the tensors, in `TYPES`."""

        def define(meaning: F) -> F:
            for name in names.split():
                arguments = _arguments(meaning, only_numbers="Scalar" in name)
                given, results = signature.split("->")
                slots = given.replace(",", " ").split()
                slots = slots[: sum(one.is_input for one in arguments.values())]
                slots += ["any?"] * any(one.may_be_symbolic for one in arguments.values())
                text, adapted = f"{', '.join(slots)} ->{results}", _adapted(meaning, arguments)
                typed: Traits = {"types": TYPES, **traits}
                self.composite(name, (1,), text, **typed)(adapted)
            return meaning

        return define


def _arguments(meaning: Callable[..., Any], *, only_numbers: bool) -> dict[str, Argument]:
    arguments = {}
    for name, parameter in inspect.signature(meaning).parameters.items():
        if name in CONTEXT:
            continue
        annotation = parameter.annotation
        is_union = typing.get_origin(annotation) in (UnionType, typing.Union)
        options = typing.get_args(annotation) if is_union else (annotation,)
        kind = getattr(options[0], "__metadata__", options)[0]
        kind = "scalar" if only_numbers and name == "other" else kind
        arguments[name] = Argument(parameter, kind, NoneType in options)
    return arguments


def _adapted(meaning: Callable[..., Any], arguments: dict[str, Argument]) -> Callable[..., Any]:
    """The meaning as a function of a node's inputs and attributes."""
    inputs = [name for name, one in arguments.items() if one.is_input and not one.is_list]
    has_list = any(one.is_list for one in arguments.values())
    needed = [name for name, one in arguments.items() if one.may_be_symbolic and not one.optional]

    @wraps(meaning)
    def adapted(op: Ops, /, *operands: Any, symbolic: Strings = (), **given: Any) -> Any:
        for x in operands:
            if x is not None and not (isinstance(x, Term) and x.value.shape is not None):
                OPERAND_TYPES.fail(f"it needs tensors whose rank is known, and has {x}")
        rest = operands[len(inputs) :]
        if not has_list and (rest or symbolic):
            _place(op, rest, symbolic, arguments, given)
        for name, x in zip(inputs, operands, strict=False):
            if x is not None:
                ARITY.require(given.get(name) is None, f"{name!r} is both a tensor and a number")
                given[name] = x
        for name in needed:
            ATTRIBUTES.require(given[name] is not None, f"the argument {name!r} is missing")
        tensors = [given.pop(name, None) for name in inputs]
        return meaning(op, *tensors, *(rest if has_list else ()), **given)

    adapted.arguments = arguments  # type: ignore[attr-defined]
    return adapted


def place_of(text: str) -> tuple[str, int | None]:
    """An entry of `symbolic`, as an argument's name and a position in it."""
    match = _PLACE.fullmatch(text)
    return (match[1], int(match[2]) if match[2] else None) if match else (text, None)


def _place(
    op: Ops,
    numbers: Sequence[Term | None],
    places: Strings,
    arguments: dict[str, Argument],
    given: dict[str, Any],
) -> None:
    ARITY.require(len(numbers) == len(places), f"{len(numbers)} inputs stand for {list(places)}")
    for x, place in zip(numbers, places, strict=True):
        name, position = place_of(place)
        kind = arguments[name].kind if name in arguments else None
        listed = kind in _LISTS and position is not None and position < len(given[name] or ())
        single = kind in _SINGLE and position is None
        ATTRIBUTES.require(listed or single, f"there is no number {place!r} to be symbolic")
        is_size = kind in ("size", "sizes")
        allowed = typesets.of("int64" if is_size else "bool int64 float64")
        if x is None or x.rank or x.dtype not in allowed:
            names = " or ".join(sorted(map(dtypes.name_of, allowed)))
            OPERAND_TYPES.fail(f"{place} is {x}, and must be a scalar of {names}")
        value = shapes.single(x.value) if is_size else Wrapped(x.value, op)
        if position is None:
            given[name] = value
        else:
            given[name] = (*given[name][:position], value, *given[name][position + 1 :])
