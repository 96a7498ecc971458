"""Inputs, outputs and initializers."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from refgraph.errors import GraphError, RefgraphError
from refgraph.ir import dims, dtypes
from refgraph.ir.dim_text import dim_text
from refgraph.ir.graphs import Port
from refgraph.ir.values import Seq, Tensor, Value
from refgraph.onnx.builder import results
from refgraph.onnx.builder.constants import define_initializer, make_key, update_node_constant
from refgraph.onnx.builder.conversions import as_array, as_dtype, as_names
from refgraph.onnx.builder.dimensions import (
    add_alias,
    add_dynamic_object,
    as_dim,
    as_dims,
    note_dynamic,
    register_dims,
    size_text,
)
from refgraph.onnx.builder.nodes import make_node, rebuild
from refgraph.onnx.builder.state import BuilderState
from refgraph.onnx.builder.typer import NO_DTYPE, UNTYPED, is_typed
from refgraph.onnx.writer import write_port


def port_of(name: str, value: Value) -> Port:
    return Port(name, results.spelled(value) if is_typed(value) else None)


def _tensor_type(g: BuilderState, name: str, elem_type: Any, shape: Any) -> Tensor:
    unset = elem_type is None or (isinstance(elem_type, int) and not elem_type)
    if unset and shape is None:
        return UNTYPED
    sizes = None if shape is None else as_dims(g, shape, name)
    return Tensor(NO_DTYPE if unset else as_dtype(elem_type), sizes)


def make_tensor_input(
    g: BuilderState,
    name: str,
    elem_type: Any,
    shape: Any,
    is_dimension: bool = False,
    marker: str = "",
) -> str:
    """Adds an input. Only a function's may have no type. `marker` is added to an error.

    If `input_names` has another name for this position, the model's input gets that one, and
    `name` is a copy of it.
    """
    g._check_new(name, marker)
    tensor = _tensor_type(g, name, elem_type, _with_dynamic_shapes(g, name, shape))
    if is_dimension:
        if is_typed(tensor) and not dtypes.is_integer(tensor.dtype):
            raise GraphError(f"the input {name!r} is {tensor}, so it is not a dimension")
        if is_typed(tensor) and tensor.shape in ((), (1,)):
            size = np.full(tensor.shape, as_dim(g, name), object)
            tensor = replace(tensor, symbolic=size)
    add_input(g, name, tensor, marker)
    for size in () if shape is None else shape:
        if not isinstance(size, str) and size_text(size) and isinstance(as_dim(g, size), dims.Expr):
            note_dynamic(g, dim_text(as_dim(g, size)), size)
    if is_dimension:
        g._dimension_names.add(name)
        register_dims(g, [as_dim(g, name)])
    return name


def add_input(g: BuilderState, name: str, value: Value, marker: str) -> None:
    position = len(g.inputs)
    outer = g.input_names[position] if position < len(g.input_names) else name
    for one in (name, outer):
        g._check_new(one, marker)
    value = results.with_declared(g, name, value)
    if not is_typed(value) and not g.as_function:
        raise GraphError(f"the input {name!r} needs a type, unless as_function is True", "G9")
    results.define(g, outer, value)
    g._declared[outer] = value
    g.input_names[position : position + 1] = [outer]
    g.inputs.append(write_port(port_of(outer, value)))
    g._log(g.verbose > 1, f"input {outer}: {results.describe(value)}")
    if outer != name:
        make_node(g, "Identity", [outer], [name])


def _with_dynamic_shapes(g: BuilderState, name: str, shape: Any) -> Any:
    """The shape, with the names that `dynamic_shapes` gives to this input's axes."""
    given, position = g.dynamic_shapes or (), len(g.inputs)
    if isinstance(given, Mapping):
        axes = given.get(name, given.get(next(iter(g.input_names[position:]), name)))
    else:
        axes = given[position] if position < len(given) else None
    if not axes or shape is None:
        return shape
    sizes = list(shape)
    for axis, wanted in axes.items() if isinstance(axes, Mapping) else enumerate(axes):
        if not isinstance(axis, int) or not -len(sizes) <= axis < len(sizes):
            raise GraphError(f"dynamic_shapes names axis {axis!r} of {name!r}, of shape {shape}")
        if size_text(wanted):
            add_alias(g, sizes[axis], as_dim(g, wanted))
            sizes[axis] = wanted
        elif "DYNAMIC" in repr(wanted) and isinstance(sizes[axis], int):
            sizes[axis] = f"{name}_dim{axis % len(sizes)}"  # PyTorch's Dim.DYNAMIC has no name
    return sizes


def make_tensor_output(
    g: BuilderState,
    name: str | Sequence[str],
    elem_type: Any = None,
    shape: Any = None,
    indexed: bool = True,
    is_dimension: bool | None = None,
) -> Any:
    """Makes results into outputs. A type or a shape is checked, or inferred if left out.

    Any name may be an output, whatever `indexed` says.
    """
    if not isinstance(name, str):
        names = as_names(name, "outputs")
        return [make_tensor_output(g, x, elem_type, shape, indexed, is_dimension) for x in names]
    g._check_known(name)
    g._stop_at("ONNXSTOPOUTPUT", name, "it is becoming an output")
    said: Value = _tensor_type(g, name, elem_type, shape)
    if results.is_sequence(g, name) and isinstance(said, Tensor):
        said = Seq(said)
    if not is_typed(said) and not results.has_type(g, name) and not g.as_function:
        raise GraphError(f"the type of the output {name!r} is not known; give its elem_type")
    results.declare(g, name, said)
    # The user's names for the dims come first.
    value = results.merged(said, g._types[name], precise=False) or said
    g.outputs.append(write_port(port_of(name, value)))
    if is_dimension:
        g._dimension_names.add(name)
    return name


def make_initializer(
    g: BuilderState,
    name: str,
    value: Any,
    external: bool = False,
    msg: str = "",
    parameter_name: str | None = None,
) -> str:
    """Adds an initializer and gives its name, which is another if `name` is empty or taken.

    Equal small integer tensors are stored once. `external` keeps it outside the protobuf of a
    large model whatever its size. `parameter_name` is its name in the exported model.
    """
    try:
        array = as_array(value)
        key = None if parameter_name or external else make_key(g, array)
        same = g._values.get(key)
        if same and name in ("", None, same):
            return same
        if not name or (g.has_name(name) and name not in g._outer):
            name = g.unique_name(name or f"init_{dtypes.name_of(array.dtype)}")
        if same:
            make_node(g, "Identity", [same], [name], insert_position="HEAD")
            g.constants_alias_[name] = same
            g.constants_computed_[name] = g.initializers_dict[same]
            return name
        add_initializer(
            g, name, array, key=key, existing=None, allow_empty=True, parameter_name=parameter_name
        )
    except RefgraphError as error:
        raise error.at(f"the initializer {name!r} {msg}".rstrip()) from None
    if external:
        g._external.add(name)
    return name


def add_initializer(
    g: BuilderState,
    name: str,
    value: Any,
    itype: Any = None,
    shape: Sequence[int] | None = None,
    cst: onnx.NodeProto | None = None,
    key: Any = None,
    existing: bool | None = False,
    allow_empty: bool = False,
    parameter_name: str | None = None,
) -> str:
    """Adds an initializer under exactly this name, converted to `itype` and `shape` if given.

    With `existing` the name already has this type and shape: the value replaces an initializer
    or becomes an input's default. None allows either case.
    """
    array = as_array(value)
    try:
        array = array.astype(as_dtype(itype), copy=False) if itype else array
        array = array if shape is None else array.reshape(shape)
    except (TypeError, ValueError) as error:
        raise GraphError(f"the initializer {name!r} cannot be converted: {error}") from None
    if not array.size and not allow_empty:
        raise GraphError(f"the initializer {name!r} is empty; pass allow_empty=True")
    if existing and not results.has_type(g, name):
        raise GraphError(f"{name!r} has no type yet, but existing is True")
    if parameter_name not in (None, "", name, g._parameter_renaming.get(name)) and (
        parameter_name in g._taken or parameter_name in g._known_names
    ):
        raise GraphError(f"the parameter name {parameter_name!r} is taken")
    replacing = name in g.initializers_dict or (g.has_name(name) and name in g.input_names)
    if replacing and existing is not False:
        old = g._types[name]
        if results.merged(old, Tensor.of(array)) is None:
            raise GraphError(f"{name!r} is {results.describe(old)}, not {Tensor.of(array)}")
        rebuild(g, g.nodes, {**g.initializers_dict, name: array})
    else:
        g._check_new(name)
        define_initializer(g, name, array)
    if cst is not None:
        update_node_constant(g, name, cst)
    if key is not None:
        g._values.setdefault(key, name)
    if parameter_name and parameter_name != name:
        g._parameter_renaming[name] = parameter_name
        g._taken.add(parameter_name)
    return name


def make_dynamic_object(
    g: BuilderState,
    name: str,
    value: Any,
    shape_as_input: bool = False,
    input_name: str | None = None,
    axis: int | None = None,
) -> str:
    """Registers a dimension. With `shape_as_input` it is fed too, as an int64 of shape [1]."""
    add_dynamic_object(g, name, value, input_name, axis, parse=True)
    if shape_as_input:
        make_tensor_input(g, name, dtypes.INT64, (1,), is_dimension=True)
    return name
