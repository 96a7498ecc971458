"""`GraphBuilder`. A method that is long, or that others build on, is written as a function."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from refgraph.errors import GraphError, InputError
from refgraph.ir import dims, dtypes
from refgraph.ir.dim_text import parse_dim
from refgraph.ir.dims import UNKNOWN
from refgraph.ir.graphs import ONNX_DOMAIN, Program
from refgraph.ir.values import Seq, Tensor, map_tensors, type_of
from refgraph.onnx.builder import (
    constants,
    dimensions,
    export,
    functions,
    nodes,
    optimise,
    ports,
    results,
    sizes,
)
from refgraph.onnx.builder.conversions import as_array, as_dtype, as_names
from refgraph.onnx.builder.dimensions import Expression, Size, as_dim, as_dims, register_dims, shown
from refgraph.onnx.builder.opset import Opset
from refgraph.onnx.builder.ports import add_input, port_of
from refgraph.onnx.builder.results import declare, describe, known_shape, known_type
from refgraph.onnx.builder.state import BuilderState
from refgraph.onnx.builder.typer import EMPTY, NO_DTYPE
from refgraph.onnx.reader import from_proto, read_function, read_node
from refgraph.onnx.writer import to_proto, write_port
from refgraph.passes import OptimizationOptions
from refgraph.semantics import shapes


class GraphBuilder(BuilderState):
    """Builds an ONNX model or function, checking and typing each node as it is added.

    It starts from an opset, a dictionary of opsets by domain, a model, a function or a loaded
    program. See `docs/builder.md`.
    """

    def __init__(
        self,
        target_opset_or_existing_proto: int
        | Mapping[str, int]
        | onnx.ModelProto
        | onnx.FunctionProto
        | Program,
        input_names: Sequence[str] | None = None,
        as_function: bool = False,
        optimization_options: OptimizationOptions | None = None,
        args: Sequence[Any] | None = None,
        ir_version: int | None = None,
        verbose: int = 0,
        infer_shapes: bool | str = False,
        raise_list: Iterable[str] | None = None,
        dynamic_shapes: Mapping[str, Any] | Sequence[Any] | None = None,
        local_domain: str = "local_function",
        signature: Any = None,
    ) -> None:
        super().__init__(raise_list)
        if not isinstance(optimization_options, OptimizationOptions | None):
            raise InputError(f"expected OptimizationOptions, not {optimization_options!r}")
        self.optimization_options = optimization_options or OptimizationOptions()
        self.as_function, self.input_args, self.verbose = as_function, args, verbose
        self.dynamic_shapes, self.local_domain = dynamic_shapes, local_domain
        self.signature = signature
        self.input_names = as_names(input_names or [], "input_names")
        self._origin = Program(EMPTY, header={"producer_name": "refgraph"})
        match source := target_opset_or_existing_proto:
            case int() | Mapping():
                opsets = {ONNX_DOMAIN: source} if isinstance(source, int) else source
                for domain, version in opsets.items():
                    self.add_domain(domain, version)
            case onnx.ModelProto():
                self._start_from(from_proto(source), infer_shapes)
            case Program():
                self._start_from(source, infer_shapes)
            case onnx.FunctionProto():
                self._function, self.as_function = read_function(source, {}), True
                opsets = {one.domain: one.version for one in source.opset_import}
                self._start_from(Program(self._function.body, opsets=opsets), infer_shapes)
            case _:
                raise InputError(
                    "a GraphBuilder starts from an opset, a dictionary of opsets, a ModelProto or a"
                    f" FunctionProto, not {type(source).__name__}"
                )
        empty = replace(self._origin, opsets=self.opsets)
        self.ir_version = ir_version or to_proto(empty).ir_version

    def _start_from(self, program: Program, infer_shapes: bool | str) -> None:
        main = program.main
        if self.input_names not in ([], [port.name for port in main.inputs]):
            raise InputError("input_names cannot rename the inputs of an existing graph")
        if infer_shapes == "new":
            outputs = tuple(
                replace(x, type=x.type and map_tensors(x.type, lambda t: Tensor(t.dtype, None)))
                for x in main.outputs
            )
            main = replace(main, outputs=outputs, hints=())
        self._infer_shapes = bool(infer_shapes)
        self._claimed = {port.name: port.type for port in (*main.hints, *main.outputs) if port.type}
        inputs = main.inputs
        if self._function:  # a function's inputs are typed only in its value_info
            inputs = tuple(replace(port, type=self._claimed.get(port.name)) for port in inputs)
        self.input_names = [port.name for port in inputs]
        self.inputs = list(map(write_port, inputs))
        self.outputs = list(map(write_port, main.outputs))
        self.value_info = list(map(write_port, main.hints))
        described = replace(
            EMPTY, name=main.name, doc=main.doc, metadata=main.metadata, extras=main.extras
        )
        self._origin = Program(
            described, header=program.header, metadata=program.metadata, extras=program.extras
        )
        optimise.load_program(self, program)

    @property
    def op(self) -> Opset:
        """Every operator as a method: `g.op.Add("x", "y")`."""
        return Opset(self)

    anyop = op  # both declare a new domain at version 1

    def empty_copy(self, as_function: bool = False, constant_size: int = 2**24) -> "GraphBuilder":
        """A builder with no graph, and the same opsets and options."""
        return GraphBuilder(
            self.opsets,
            as_function=as_function,
            optimization_options=replace(self.optimization_options, constant_size=constant_size),
            ir_version=self.ir_version,
            verbose=self.verbose,
            local_domain=self.local_domain,
        )

    def process(self, graph_module: Any, interpreter: Any) -> None:
        """Calls `interpreter.run_node` on each node of a `torch.fx.GraphModule`, or of its like."""
        nodes: Iterable[Any] = list(graph_module.graph.nodes)
        if self._is_on("ONNX_BUILDER_PROGRESS"):
            from rich.progress import track

            nodes = track(nodes, "converting")
        for node in nodes:
            example: Any = getattr(node, "meta", {}).get("val")
            with contextlib.suppress(AttributeError, GraphError):  # it may be no tensor
                self._traced_types[node.name] = dtypes.TABLE[as_dtype(example.dtype)].code
            try:
                interpreter.run_node(node)
            except Exception as error:
                error.add_note(f"while converting the traced node {node}")
                raise

    # Dynamic dimensions.

    WrapSym = dimensions.WrapSym
    add_dynamic_object = dimensions.add_dynamic_object
    register_constraint_dimension = dimensions.register_constraint_dimension
    make_shape_from_results = sizes.make_shape_from_results

    def has_dynamic_object(self, name: str) -> bool:
        return name in self.dynamic_objects

    def register_dynamic_objects_from_dim(self, dim: str) -> None:
        register_dims(self, [as_dim(self, dim)])

    def register_dynamic_objects_from_shape(self, shape: Iterable[Any]) -> None:
        register_dims(self, as_dims(self, shape))

    def verify_dynamic_shape(
        self, shape: Any, name: str | None = None, add: bool = True
    ) -> tuple[Size, ...] | None:
        """The shape as integers and normalised text. `add` registers its dimensions."""
        if shape is None:
            return None
        found = as_dims(self, shape, name)
        if add:
            register_dims(self, found)
        return tuple(map(shown, found))

    def parse_dimension_expression(self, expr: str, exc: bool = True) -> Expression | None:
        """Parses an expression over registered dimensions. Without `exc`, a bad one gives None."""
        try:
            dim = dims.substitute(parse_dim(str(expr)), self._dynamic_alias)
            if unknown := sorted(dims.symbols_in(dim) - self.dynamic_objects.keys()):
                raise GraphError(f"{unknown[0]!r} in {expr!r} is not a registered dimension")
        except GraphError:
            if exc:
                raise
            return None
        return Expression(dim)

    # Types and shapes.

    has_type = results.has_type
    get_type = results.get_type
    set_shape = results.set_shape
    is_sequence = results.is_sequence
    get_sequence = results.get_sequence
    set_sequence = results.set_sequence
    value_as_shape = results.value_as_shape
    set_value_shape = results.set_value_shape
    get_is_dimension = results.get_is_dimension

    def set_type(self, name: str, dtype: Any, exc: bool = True) -> bool:
        """Sets the element type, or checks it. Without `exc`, a mismatch gives False."""
        tensor = Tensor(as_dtype(dtype), None)
        return declare(self, name, Seq(tensor) if self.is_sequence(name) else tensor, exc=exc)

    def get_type_known(self, name: str) -> int | None:
        """The element type that the tracer recorded for a node that `process` has reached."""
        return self._traced_types.get(name)

    def has_rank(self, name: str) -> bool:
        return known_shape(self, name) is not None

    def get_rank(self, name: str) -> int:
        return len(self.get_shape(name))

    rank = get_rank

    def set_rank(self, name: str, value: int) -> None:
        if not isinstance(value, int | np.integer) or value < 0:
            raise GraphError(f"the rank of {name!r} cannot be {value!r}")
        declare(self, name, Tensor(NO_DTYPE, (UNKNOWN,) * int(value)))

    def has_shape(self, name: str, full: bool = False) -> bool:
        """Whether more than the rank is known; with `full`, whether every dim is a number."""
        shape = known_shape(self, name)
        if shape is None or full:
            return shapes.all_known(shape) is not None
        return set(shape) != {UNKNOWN}

    def get_shape(self, name: str) -> tuple[Size, ...]:
        value, shape = known_type(self, name), known_shape(self, name)
        if shape is None:
            advice = "; give it with set_shape" if isinstance(value, Tensor) else ""
            raise InputError(f"{name!r} is {describe(value)}: its shape is not known{advice}")
        return tuple(map(shown, shape))

    def set_type_shape_or_rank(self, name: str, like: str) -> None:
        declare(self, name, type_of(known_type(self, like)))

    def elem_size(self, elem_type: Any) -> int:
        """The bytes that one element takes in memory."""
        dtype = as_dtype(elem_type)
        if dtype == dtypes.STRING:
            raise InputError("strings have no fixed size")
        return dtype.itemsize

    # Constants.

    ShapeConstant = constants.ShapeConstant
    is_constant = constants.is_constant
    update_node_constant = constants.update_node_constant
    get_constant = constants.get_constant
    compute_constant = constants.compute_constant
    make_key = constants.make_key
    add_constant_node = constants.add_constant_node
    is_exact_same_constant = constants.is_exact_same_constant
    get_initializer_size = constants.get_initializer_size

    def get_attribute(
        self, node: onnx.NodeProto, att_name: str, exc: bool = True
    ) -> onnx.AttributeProto | None:
        found = next((one for one in node.attribute if one.name == att_name), None)
        if found is None and exc:
            raise InputError(f"node {node.name!r} ({node.op_type}) has no attribute {att_name!r}")
        return found

    def get_attributes_with_default(
        self, node: onnx.NodeProto, **default_values: Any
    ) -> dict[str, Any]:
        """The value of each named attribute, or its default. A default of None is left out."""
        given = read_node(node, self.opsets).attributes
        found = {name: given.get(name, default) for name, default in default_values.items()}
        return {name: value for name, value in found.items() if value is not None}

    def is_constant_or_attribute(
        self, node: onnx.NodeProto, input_index: int, att_name: str
    ) -> bool:
        """Whether an input is a constant, or is the attribute that it was in older opsets."""
        if input_index < len(node.input) and node.input[input_index]:
            return self.is_constant(node.input[input_index])
        return self.get_attribute(node, att_name, exc=False) is not None

    def get_constant_or_attribute(
        self, node: onnx.NodeProto, input_index: int, att_name: str
    ) -> Any:
        """A list comes as an array in either form. None if the node has neither."""
        if input_index < len(node.input) and node.input[input_index]:
            return self.get_constant(node.input[input_index], computed_value=True)
        value = read_node(node, self.opsets).attributes.get(att_name)
        return as_array(value) if isinstance(value, tuple) else value

    # Nodes.

    make_node = nodes.make_node
    do_not_remove = nodes.do_not_remove

    def io_names(self) -> list[tuple[list[str], list[str]]]:
        """The inputs and the outputs of each node."""
        return [(list(node.input), list(node.output)) for node in self.nodes]

    # Inputs, outputs and initializers.

    make_tensor_input = ports.make_tensor_input
    make_tensor_output = ports.make_tensor_output
    make_initializer = ports.make_initializer
    add_initializer = ports.add_initializer
    make_dynamic_object = ports.make_dynamic_object

    def make_tensor_sequence_input(self, name: str, elem_type: Any, shape: Any) -> str:
        """Adds an input that is a sequence of tensors, each of this type and shape."""
        sizes = None if shape is None else as_dims(self, shape, name)
        add_input(self, name, Seq(Tensor(as_dtype(elem_type), sizes)), "")
        return name

    def select_outputs(self, output_names: Sequence[str]) -> None:
        """Replaces the outputs. Nodes that they do not need stay until they are optimised away."""
        names = as_names(output_names, "outputs")
        self.outputs = [write_port(port_of(name, known_type(self, name))) for name in names]

    # Functions.

    has_local_function = functions.has_local_function
    get_local_function = functions.get_local_function
    add_function = functions.add_function
    make_local_function = functions.make_local_function
    make_nodes = functions.make_nodes
    rename_in_local_functions = functions.rename_in_local_functions

    def get_local_function_outputs(self, name: str, domain: str = "") -> list[str]:
        return list(self.get_local_function(name, domain).output)

    # Optimising and editing.

    constant_folding = optimise.constant_folding
    move_initializers_to_constant = optimise.move_initializers_to_constant
    insert_and_remove_nodes = optimise.insert_and_remove_nodes

    def optimize(self) -> optimise.Report:
        """Applies `optimization_options` to the builder itself, and gives the report."""
        return optimise.apply_passes(self, self.optimization_options)

    def optimize_with_patterns(self) -> optimise.Report:
        return optimise.apply_passes(
            self, replace(self.optimization_options, constant_folding=False, order=None)
        )

    def remove_unused(self) -> int:
        """Gives the number of nodes removed."""
        before = len(self.nodes)
        optimise.apply_passes(self, optimise.only_passes(remove_unused=True))
        return before - len(self.nodes)

    def remove_identity_nodes(self) -> tuple[int, int]:
        """Gives the numbers of nodes removed and added."""
        return optimise.removed_by(self, remove_identity=True), 0

    def inline_functions(self, verbose: int = 0) -> int:
        """Replaces each call by its function's body, and gives the number of calls replaced."""
        program = optimise.read_program(self)
        calls = sum(node.callee in program.functions for node in program.main.walk())
        optimise.load_program(self, optimise.inlined(program))
        self._log(verbose or self.verbose, f"inlined {calls} calls")
        return calls

    # Exporting.

    to_program = export.to_program
    to_onnx = export.to_onnx
    get_debug_msg = export.get_debug_msg
