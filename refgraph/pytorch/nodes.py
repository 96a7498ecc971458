"""One call in a graph of PyTorch's as a node of the domain `aten`, and back.

`spec/pytorch.md` says how a node holds the arguments.
"""

import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from refgraph.ir import dtypes
from refgraph.ir.dtypes import DType
from refgraph.ir.graphs import ATEN_DOMAIN, Node
from refgraph.semantics import table
from refgraph.semantics.compose import Term
from refgraph.semantics.domains.aten.overloads import STORED, Argument, Schema, place_of

OPSET = table.DOMAINS[ATEN_DOMAIN].newest

TORCH_DTYPES: dict[DType, Any] = {
    dtype: getattr(torch, row.name) for dtype, row in dtypes.TABLE.items() if dtype in STORED
}
DTYPES: dict[Any, DType] = {theirs: ours for ours, theirs in TORCH_DTYPES.items()}

_OPERATORS = "add sub mul truediv floordiv mod pow eq ne lt le gt ge and_ or_ neg abs"
_FUNCTIONS = {
    **{f"sym.{name}": getattr(operator, name) for name in _OPERATORS.split()},
    **{f"sym.{name}": getattr(math, name) for name in ("trunc", "floor", "ceil")},
    **{f"sym.{x}": getattr(torch, f"sym_{x}") for x in ("max", "min", "float", "ite", "sum")},
    "sym.not_": torch.sym_not,
    "sym.sqrt": torch.sym_sqrt,
    "sym.round": round,
}
"""What a graph calls on numbers."""
_NAMES = {function: name for name, function in _FUNCTIONS.items()} | {torch.sym_int: "sym.trunc"}

_IDLE = {"implicit", "layout", "non_blocking", "pin_memory", "sparse_grad"}
"""Arguments that change no value, and that a node does not keep."""
_IDLE_IN = {"_assert_tensor_metadata": {"stride", "device"}}
_PER_AXIS = {"kernel_size", "stride", "padding", "dilation"}
"""PyTorch repeats a lone number of these for each axis, and its exporter to ONNX does not."""
_READS_STORAGE = {"as_strided"}


@dataclass(frozen=True)
class Ref:
    """In a call's arguments, stands for the value of this name."""

    name: str
    number: bool = False
    """PyTorch has it as a Python number. In a program it is a bool, int64 or float64 of rank 0."""
    contiguous: bool = False
    """The tensor is contiguous and starts its storage: `to_node` may rely on that, and whoever
    makes a call of `to_call` has to see to it."""


class Call(NamedTuple):
    target: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class NotDefined(Exception):
    """The domain has no meaning for a call. The message says why."""


def name_of(target: Any) -> str | None:
    """The name of an overload in the domain, whether or not it is defined: `add.Tensor`, `relu`."""
    if isinstance(target, torch._ops.OpOverload):
        is_aten = target.namespace == ATEN_DOMAIN
        return str(target.__name__).removesuffix(".default") if is_aten else None
    return _NAMES.get(target)


def target_of(name: str) -> Any:
    if name in _FUNCTIONS:
        return _FUNCTIONS[name]
    packet, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet), overload or "default")


def gives_number(node: Node) -> bool:
    """Whether PyTorch has the node's result as a Python number."""
    if node.op in _FUNCTIONS:
        return True
    return any("Tensor" not in str(one.type) for one in target_of(node.op)._schema.returns)


def to_node(
    target: Any, args: Sequence[Any], kwargs: Mapping[str, Any], outputs: Sequence[str]
) -> Node:
    """`outputs` names each result, and each tensor of a list of them; "" is one that nothing reads.
    Raises NotDefined."""
    name = name_of(target)
    if name is None or not table.definitions(ATEN_DOMAIN, name):
        raise NotDefined(f"{target} has no definition")
    arguments, given = _schema(name).arguments, _by_name(name, args, kwargs)
    if given.get("layout") not in (None, torch.strided):
        raise NotDefined(f"{name} is defined only for dense tensors")
    if extra := given.keys() - arguments.keys() - _IDLE - _IDLE_IN.get(name, set()):
        raise NotDefined(f"{name} is not defined with the argument {min(extra)}")
    if name in _READS_STORAGE and not given["x"].contiguous:
        raise NotDefined(f"{name} reads the storage of a tensor that is not contiguous")
    results = _schema(name).outputs
    defined = len(outputs) if results[-1].variadic else len(results)
    if any(outputs[defined:]):
        raise NotDefined(f"only {defined} of the results of {name} are defined")

    inputs: list[str] = []
    others = {}
    for key, argument in arguments.items():
        value = given.get(key)
        if argument.is_list:
            inputs += [x.name if x else "" for x in given[key]]
        elif argument.is_input and isinstance(value, Ref) and not value.number:
            inputs.append(value.name)
        else:
            inputs += [""] * argument.is_input
            others[key] = _plain(value, key, argument)
    attributes, numbers = _schema(name).stored(others, Ref)
    inputs += [x.name for x in numbers]
    while inputs and not inputs[-1]:
        inputs.pop()
    return Node(name, tuple(inputs), tuple(outputs[:defined]), attributes, ATEN_DOMAIN, OPSET)


def to_call(node: Node, device: Any = None) -> Call:
    """The call that a node stands for. A tensor that it makes from nothing is put on `device`,
    unless the node names one."""
    schema = _schema(node.op)
    given = schema.bind(node.attributes, OPSET, len(node.outputs))
    places = given.pop("symbolic", ())
    given.pop("results", None)
    names = iter(node.inputs)
    for key, argument in schema.arguments.items():
        if argument.is_list:
            given[key] = [Ref(name) if name else None for name in names]
        elif argument.is_input and (name := next(names, "")):
            given[key] = Ref(name, contiguous=node.op in _READS_STORAGE)
        else:
            given[key] = _restored(key, given.get(key), argument)
    for (key, position), name in zip(map(place_of, places), names, strict=True):
        if position is None:
            given[key] = Ref(name, number=True)
        else:
            given[key][position] = Ref(name, number=True)
    if node.op in _FUNCTIONS:
        return Call(target_of(node.op), tuple(given[key] for key in schema.arguments), {})
    if "device" in given and "x" not in given and given["device"] is None and device is not None:
        given["device"] = torch.device(device)

    target, args, kwargs = target_of(node.op), [], {}
    for one in target._schema.arguments:
        key = _our_name(one.name)
        if one.N and key in _PER_AXIS and len(given.get(key) or ()) == 1:
            given[key] = list(given[key]) * one.N
        if not one.kwarg_only:
            args.append(given.get(key, one.default_value))
        elif given.get(key) is not None or not one.has_default_value():
            kwargs[one.name] = given[key]
    # A view fails on some strides, which a program does not record. Where it works, this is one.
    return Call(torch.ops.aten.reshape.default if node.op == "view" else target, (*args,), kwargs)


def _schema(name: str) -> Schema:
    signature = table.lookup(ATEN_DOMAIN, name, OPSET).signature
    assert isinstance(signature, Schema)
    return signature


def _our_name(name: str) -> str:
    return "x" if name in ("self", "input") else name


def _by_name(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    if name in _FUNCTIONS:
        return dict(zip("abc", args, strict=False)) | dict(kwargs)
    names = [one.name for one in target_of(name)._schema.arguments]
    given = dict(zip(names, args, strict=False)) | dict(kwargs)
    return {_our_name(key): value for key, value in given.items() if value is not None}


def _plain(value: Any, key: str, argument: Argument) -> Any:
    """An argument that is no tensor, without PyTorch's types."""
    match value:
        case None | str():
            return value
        case Ref(number=True) if argument.may_be_symbolic:
            return value
        case int() | float() if argument.kind is not Term and (
            type(value) is float or value < 2**63
        ):
            return value
        case list() | tuple():
            return [_plain(item, key, argument) for item in value]
        case torch.dtype() if value in DTYPES:
            return DTYPES[value]
        case torch.device() | torch.memory_format():
            return str(value).removeprefix("torch.")
    raise NotDefined(f"it is not defined for {key} = {value}")


def _restored(key: str, value: Any, argument: Argument) -> Any:
    if value is None:
        return None
    if key == "device":
        return torch.device(value)
    if key == "memory_format":
        formats = {str(x): x for x in vars(torch).values() if type(x) is torch.memory_format}
        return formats[f"torch.{value}"]
    if argument.kind in (bool, float):
        return argument.kind(value)
    if isinstance(value, tuple):
        return list(value)
    return TORCH_DTYPES[value] if argument.kind == DType else value
