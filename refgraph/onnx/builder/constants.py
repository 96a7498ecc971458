"""Which results are constants, and their values. The interpreter computes them on demand."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from refgraph.errors import InputError, RefgraphError
from refgraph.interpreter.evaluate import Interpreter
from refgraph.interpreter.limits import Limits
from refgraph.interpreter.policies import Canonical
from refgraph.ir import dtypes
from refgraph.ir.dtypes import Array
from refgraph.ir.values import Tensor, Value
from refgraph.onnx.builder.conversions import as_array, is_tensor
from refgraph.onnx.builder.dimensions import size_text
from refgraph.onnx.builder.results import define, with_declared
from refgraph.onnx.builder.state import BuilderState
from refgraph.onnx.builder.typer import is_pure
from refgraph.onnx.reader import read_node
from refgraph.semantics import shapes
from refgraph.semantics.link import Step

LIMITS = Limits(tensor_bytes=2**31, steps=10_000)
SMALL = 1024
"""Integer initializers of fewer elements are shared when they are equal."""


@dataclass(frozen=True)
class ShapeConstant:
    """A shape that is constant although the tensor that has it is not."""

    name: str
    shape: tuple[int, ...]
    node: onnx.NodeProto


def is_constant(g: BuilderState, name: str) -> bool:
    """Whether every run gives it the same value. An input's default is no constant."""
    return name in g.constants_


def gives_constants(g: BuilderState, step: Step) -> bool:
    return all(is_constant(g, x) for x in step.reads) and is_pure(step)


def _known_array(g: BuilderState, name: str) -> Array | None:
    if name in g.initializers_dict:
        return as_array(g.initializers_dict[name])
    return g.constants_computed_.get(name, getattr(g._types.get(name), "data", None))


def update_node_constant(g: BuilderState, name: str, node: onnx.NodeProto | None) -> bool:
    """Records the node that makes a constant, or None for an initializer, if it is one."""
    if node is None:
        constant = name in g.initializers_dict and name not in g.input_names
    else:
        if name not in node.output:
            raise InputError(f"{name!r} is not an output of this {node.op_type} node")
        read = read_node(node, g.opsets)
        known = all(is_constant(g, x) for x in read.reads)
        step = g._typer.type(read, g._types).step if known else None
        constant = step is not None and is_pure(step)
    if constant:
        g.constants_[name] = node
        g.constants_computed_.pop(name, None)
    return constant


def get_constant(
    g: BuilderState,
    name: str,
    exc: bool = True,
    computed_value: bool = False,
    as_shape: bool = False,
    multiple_outputs: bool = False,
) -> Any:
    """An initializer's array, or the node that makes a constant unless `computed_value`.

    `as_shape` gives a tuple of integers. Of a node's several outputs this gives the one that is
    named, with or without `multiple_outputs`. Without `exc`, a failure gives None.
    """
    made = is_constant(g, name) and name not in g.initializers_dict
    if made and not computed_value and not as_shape:
        return g.constants_[name]
    value, _ = compute_constant(g, name, exc, allow_empty=True)
    if not as_shape or value is None:
        return value
    if dtypes.is_integer(value.dtype) and value.ndim <= 1:
        return tuple(value.reshape(-1).tolist())
    if exc:
        raise InputError(f"{name!r} is {Tensor.of(value)}, which is not a shape")
    return None


def compute_constant(
    g: BuilderState,
    name: str,
    exc: bool = True,
    only_array: bool = False,
    allow_empty: bool = False,
) -> tuple[Array | None, dict[str, Array] | None]:
    """A constant's value, always as an array, and the known values that its node reads."""
    try:
        g._check_known(name)
        if not is_constant(g, name):
            raise InputError(f"{name!r} is not a constant")
        value = _compute(g, name)
        if not value.size and not allow_empty:
            raise InputError(f"the constant {name!r} is empty; pass allow_empty=True")
    except RefgraphError:
        if exc or g._is_on("ONNXCONSTANTFOLD"):
            raise
        return None, None
    node = g.constants_[name]
    if node is None:
        return value, None
    feeds = {one: _known_array(g, one) for one in node.input if is_constant(g, one)}
    return value, {one: array for one, array in feeds.items() if array is not None}


def _compute(g: BuilderState, wanted: str) -> Array:
    values: dict[str, Value] = {}
    waiting = [wanted]  # not by recursion: a line of constants may be long
    while waiting:
        name = waiting[-1]
        if name not in values and (array := _known_array(g, name)) is not None:
            values[name] = Tensor.of(array)
        if name in values:
            g._log(g._is_on("ONNXCST"), f"constant {name} is {values[name]!r}")
            waiting.pop()
            continue
        proto = g.constants_[name]
        assert proto is not None
        node = read_node(proto, g.opsets)
        if missing := [one for one in node.reads if one not in values]:
            waiting += missing
            continue
        with np.errstate(all="ignore"):
            results = Interpreter(Canonical(), LIMITS).execute(g._typer.link(node), values)
        for output, result in zip(node.outputs, results, strict=False):
            values[output] = result
            if output and isinstance(result, Tensor):
                g.constants_computed_[output] = result.array
    value = values[wanted]
    if not isinstance(value, Tensor):
        raise InputError(f"the constant {wanted!r} is {value}, not a tensor")
    return value.array


def make_key(g: BuilderState, value: Any) -> tuple[Any, ...] | None:
    """A key that only equal values share: for integers, shapes and small integer tensors."""
    if is_tensor(value):
        array = as_array(value)
        small = dtypes.is_integer(array.dtype) and array.size < SMALL
        return (array.dtype.name, array.shape, *array.ravel().tolist()) if small else None
    if isinstance(value, int):
        return type(value).__name__, value
    if not isinstance(value, Sequence) or isinstance(value, str):
        return None
    items = [int(x) if isinstance(x, int | np.integer) else size_text(x) for x in value]
    return None if None in items else ("shape", *items)


def _node_key(g: BuilderState, node: onnx.NodeProto) -> bytes | None:
    if node.domain or node.op_type not in ("Constant", "ConstantOfShape"):
        return None
    if not g.optimization_options.constant_fusing:
        return None
    inputs = [g.constants_alias_.get(name, name) for name in node.input]
    bare = onnx.NodeProto(op_type=node.op_type, input=inputs, attribute=node.attribute)
    return hashlib.sha256(bare.SerializeToString()).digest()


def add_constant_node(g: BuilderState, node: onnx.NodeProto) -> bytes | None:
    """Remembers a Constant or a ConstantOfShape, so that an equal one can share its result."""
    key = _node_key(g, node)
    if key:
        g.constants_node_.setdefault(key, node)
    return key


def is_exact_same_constant(g: BuilderState, node: onnx.NodeProto) -> onnx.NodeProto | None:
    """The remembered node that gives the same bits, if there is one."""
    key = _node_key(g, node)
    return g.constants_node_.get(key) if key else None


def define_initializer(g: BuilderState, name: str, array: Array) -> None:
    # The contents of a small one decide shapes, so the caller must not be able to change them.
    array = array.copy() if array.size <= shapes.MAX_PROPAGATED else array
    define(g, name, with_declared(g, name, Tensor.of(array)))
    g.initializers_dict[name], g.constants_[name] = array, None
    g._log(g.verbose > 1, f"initializer {name}: {Tensor.of(array)}")


def get_initializer_size(g: BuilderState, name: str) -> int:
    """In bytes."""
    if name not in g.initializers_dict:
        raise InputError(f"{name!r} is not an initializer")
    array = as_array(g.initializers_dict[name])
    if array.dtype == dtypes.STRING:
        return sum(len(text.encode()) for text in array.flat)
    return array.nbytes
