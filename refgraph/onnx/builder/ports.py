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
from refgraph.onnx.builder.conversions import as_array, as_dtype, as_names
from refgraph.onnx.builder.nodes import Nodes
from refgraph.onnx.builder.results import describe, merged, spelled
from refgraph.onnx.builder.typer import NO_DTYPE, UNTYPED, is_typed
from refgraph.onnx.writer import write_port


def port_of(name: str, value: Value) -> Port:
    return Port(name, spelled(value) if is_typed(value) else None)


class Ports(Nodes):
    def _tensor(self, name: str, elem_type: Any, shape: Any) -> Tensor:
        unset = elem_type is None or (isinstance(elem_type, int) and not elem_type)
        if unset and shape is None:
            return UNTYPED
        sizes = None if shape is None else self._dims(shape, name)
        return Tensor(NO_DTYPE if unset else as_dtype(elem_type), sizes)

    def make_tensor_input(
        self, name: str, elem_type: Any, shape: Any, is_dimension: bool = False, marker: str = ""
    ) -> str:
        """Adds an input. Only a function's may have no type. `marker` is added to an error.

        If `input_names` has another name for this position, the model's input gets that one, and
        `name` is a copy of it.
        """
        self._check_new(name, marker)
        tensor = self._tensor(name, elem_type, self._with_dynamic_shapes(name, shape))
        if is_dimension:
            if is_typed(tensor) and not dtypes.is_integer(tensor.dtype):
                raise GraphError(f"the input {name!r} is {tensor}, so it is not a dimension")
            if is_typed(tensor) and tensor.shape in ((), (1,)):
                size = np.full(tensor.shape, self._dim(name), object)
                tensor = replace(tensor, symbolic=size)
        self._add_input(name, tensor, marker)
        for size in () if shape is None else shape:
            if (
                not isinstance(size, str)
                and self._text(size)
                and isinstance(self._dim(size), dims.Expr)
            ):
                self._note_dynamic(dim_text(self._dim(size)), size)
        if is_dimension:
            self._dimension_names.add(name)
            self._register([self._dim(name)])
        return name

    def make_tensor_sequence_input(self, name: str, elem_type: Any, shape: Any) -> str:
        """Adds an input that is a sequence of tensors, each of this type and shape."""
        sizes = None if shape is None else self._dims(shape, name)
        self._add_input(name, Seq(Tensor(as_dtype(elem_type), sizes)), "")
        return name

    def _add_input(self, name: str, value: Value, marker: str) -> None:
        position = len(self.inputs)
        outer = self.input_names[position] if position < len(self.input_names) else name
        for one in (name, outer):
            self._check_new(one, marker)
        value = self._prepared(name, value)
        if not is_typed(value) and not self.as_function:
            raise GraphError(f"the input {name!r} needs a type, unless as_function is True", "G9")
        self._define(outer, value)
        self._declared[outer] = value
        self.input_names[position : position + 1] = [outer]
        self.inputs.append(write_port(port_of(outer, value)))
        self._log(self.verbose > 1, f"input {outer}: {describe(value)}")
        if outer != name:
            self.make_node("Identity", [outer], [name])

    def _with_dynamic_shapes(self, name: str, shape: Any) -> Any:
        """The shape, with the names that `dynamic_shapes` gives to this input's axes."""
        given, position = self.dynamic_shapes or (), len(self.inputs)
        if isinstance(given, Mapping):
            axes = given.get(name, given.get(next(iter(self.input_names[position:]), name)))
        else:
            axes = given[position] if position < len(given) else None
        if not axes or shape is None:
            return shape
        sizes = list(shape)
        for axis, wanted in axes.items() if isinstance(axes, Mapping) else enumerate(axes):
            if not isinstance(axis, int) or not -len(sizes) <= axis < len(sizes):
                raise GraphError(
                    f"dynamic_shapes names axis {axis!r} of {name!r}, of shape {shape}"
                )
            if self._text(wanted):
                self._alias(sizes[axis], self._dim(wanted))
                sizes[axis] = wanted
            elif "DYNAMIC" in repr(wanted) and isinstance(sizes[axis], int):
                sizes[axis] = f"{name}_dim{axis % len(sizes)}"  # PyTorch's Dim.DYNAMIC has no name
        return sizes

    def make_tensor_output(
        self,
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
            return [
                self.make_tensor_output(x, elem_type, shape, indexed, is_dimension) for x in names
            ]
        self._check_known(name)
        self._stop_at("ONNXSTOPOUTPUT", name, "it is becoming an output")
        said: Value = self._tensor(name, elem_type, shape)
        if self.is_sequence(name) and isinstance(said, Tensor):
            said = Seq(said)
        if not is_typed(said) and not self.has_type(name) and not self.as_function:
            raise GraphError(f"the type of the output {name!r} is not known; give its elem_type")
        self._declare(name, said)
        # The user's names for the dims come first.
        value = merged(said, self._types[name], precise=False) or said
        self.outputs.append(write_port(port_of(name, value)))
        if is_dimension:
            self._dimension_names.add(name)
        return name

    def select_outputs(self, output_names: Sequence[str]) -> None:
        """Replaces the outputs. Nodes that they do not need stay until they are optimised away."""
        names = as_names(output_names, "outputs")
        self.outputs = [write_port(port_of(name, self._value(name))) for name in names]

    def make_initializer(
        self,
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
            key = None if parameter_name or external else self.make_key(array)
            same = self._values.get(key)
            if same and name in ("", None, same):
                return same
            if not name or (self.has_name(name) and name not in self._outer):
                name = self.unique_name(name or f"init_{dtypes.name_of(array.dtype)}")
            if same:
                self.make_node("Identity", [same], [name], insert_position="HEAD")
                self.constants_alias_[name] = same
                self.constants_computed_[name] = self.initializers_dict[same]
                return name
            self.add_initializer(
                name, array, key=key, existing=None, allow_empty=True, parameter_name=parameter_name
            )
        except RefgraphError as error:
            raise error.at(f"the initializer {name!r} {msg}".rstrip()) from None
        if external:
            self._external.add(name)
        return name

    def add_initializer(
        self,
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
        if existing and not self.has_type(name):
            raise GraphError(f"{name!r} has no type yet, but existing is True")
        if parameter_name not in (None, "", name, self._parameter_renaming.get(name)) and (
            parameter_name in self._taken or parameter_name in self._known_names
        ):
            raise GraphError(f"the parameter name {parameter_name!r} is taken")
        replacing = name in self.initializers_dict or (
            self.has_name(name) and name in self.input_names
        )
        if replacing and existing is not False:
            old = self._types[name]
            if merged(old, Tensor.of(array)) is None:
                raise GraphError(f"{name!r} is {describe(old)}, not {Tensor.of(array)}")
            self._rebuild(self.nodes, {**self.initializers_dict, name: array})
        else:
            self._check_new(name)
            self._define_initializer(name, array)
        if cst is not None:
            self.update_node_constant(name, cst)
        if key is not None:
            self._values.setdefault(key, name)
        if parameter_name and parameter_name != name:
            self._parameter_renaming[name] = parameter_name
            self._taken.add(parameter_name)
        return name

    def make_dynamic_object(
        self,
        name: str,
        value: Any,
        shape_as_input: bool = False,
        input_name: str | None = None,
        axis: int | None = None,
    ) -> str:
        """Registers a dimension. With `shape_as_input` it is fed too, as an int64 of shape [1]."""
        self.add_dynamic_object(name, value, input_name, axis, parse=True)
        if shape_as_input:
            self.make_tensor_input(name, dtypes.INT64, (1,), is_dimension=True)
        return name
