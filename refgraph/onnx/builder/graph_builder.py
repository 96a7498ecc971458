"""`GraphBuilder`: starting one, driving it from a traced graph, and exporting it."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import onnx

from refgraph.errors import GraphError, InputError, LimitError
from refgraph.ir import dtypes
from refgraph.ir.analysis import reachable_functions
from refgraph.ir.graphs import ONNX_DOMAIN, Program
from refgraph.ir.values import Tensor, map_tensors
from refgraph.onnx.builder.conversions import as_array, as_dtype, as_names
from refgraph.onnx.builder.functions import FunctionOptions, Functions
from refgraph.onnx.builder.opset import Opset
from refgraph.onnx.builder.optimise import Report
from refgraph.onnx.builder.results import describe
from refgraph.onnx.builder.typer import EMPTY, UNTYPED
from refgraph.onnx.external import LargeModel, is_large
from refgraph.onnx.reader import from_proto, read_function
from refgraph.onnx.writer import to_proto, write_function, write_port
from refgraph.passes import OptimizationOptions

_FUNCTIONS_IR_VERSION = 8


class GraphBuilder(Functions):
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
        self.inputs, self.outputs = (
            list(map(write_port, inputs)),
            list(map(write_port, main.outputs)),
        )
        self.value_info = list(map(write_port, main.hints))
        described = replace(
            EMPTY, name=main.name, doc=main.doc, metadata=main.metadata, extras=main.extras
        )
        self._origin = Program(
            described, header=program.header, metadata=program.metadata, extras=program.extras
        )
        self._load(program)

    @property
    def op(self) -> Opset:
        """Every operator as a method: `g.op.Add("x", "y")`."""
        return Opset(self)

    @property
    def anyop(self) -> Opset:
        """The same as `op`: both declare a new domain at version 1."""
        return Opset(self)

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

    def to_program(self) -> Program:
        """The graph as it stands, so that `refgraph.compile` and `refgraph.save` take a builder."""
        if not self.outputs:
            raise GraphError("the graph has no output; add one with make_tensor_output")
        program = self._with_parameter_names(self._program(), self._parameter_renaming)
        if program.functions and self.ir_version < _FUNCTIONS_IR_VERSION:
            return replace(program, header={**program.header, "ir_version": _FUNCTIONS_IR_VERSION})
        return program

    def to_onnx(
        self,
        optimize: bool = True,
        large_model: bool = False,
        external_threshold: int = 1024,
        return_optimize_report: bool = False,
        inline: bool = False,
        function_options: FunctionOptions | None = None,
    ) -> Any:
        """Exports a ModelProto, a FunctionProto or, with `large_model`, a ModelContainer.

        The builder is not changed. With `return_optimize_report` it gives the report too.
        """
        options = function_options or FunctionOptions()
        if not isinstance(options, FunctionOptions):
            raise InputError(f"expected FunctionOptions, not {options!r}")
        if self.as_function and not options.name:
            domain, name, _ = self._function.id if self._function else ("", "function", "")
            options = replace(options, name=name, domain=options.domain or domain)
        if options.name and large_model:
            raise InputError("a function cannot be a large model; use return_initializer")
        program, report = self.to_program(), Report()
        if inline or options.inline:
            program = self._inlined(program)
        if optimize:
            program, report = self._optimized(program, self.optimization_options)
        self._log(self.verbose, f"exporting {len(program.main.nodes)} of {len(self.nodes)} nodes")
        exported: Any
        if options.name:
            exported = self._export_function(program, options)
        elif large_model:
            marked = {self._parameter_renaming.get(name, name) for name in self._external}
            exported = LargeModel.of(
                program, lambda name, array: name in marked or array.nbytes >= external_threshold
            )
        elif is_large(program):
            raise LimitError("a ModelProto cannot hold over 2 GB of tensors; pass large_model=True")
        else:
            exported = to_proto(program)
        return (exported, report) if return_optimize_report else exported

    def _export_function(self, program: Program, options: FunctionOptions) -> Any:
        function, weights = self._as_function(program, options, options.return_initializer)
        proto = write_function(function, program.opsets)
        if not options.return_initializer:
            return proto
        original = {new: old for old, new in self._parameter_renaming.items()}
        needed = reachable_functions(function.body.nodes, program.functions).values()
        return {
            "proto": proto,
            "functions": [write_function(one, program.opsets) for one in needed],
            "initializers_name": list(weights),
            "initializers_dict": weights,
            "initializers_renaming": {original.get(name, name): name for name in weights},
        }

    def get_debug_msg(self, limit: int = 1000) -> str:
        """All that the builder knows, with at most `limit` lines in each section."""

        def typed(names: Iterable[str]) -> list[str]:
            return [f"{name}: {describe(self._types.get(name, UNTYPED))}" for name in names]

        def listed(entries: Mapping[str, Any]) -> list[str]:
            return [f"{key}: {value}" for key, value in entries.items()]

        shapes = {name: self.value_as_shape(name) for name in self._types}
        given = {"signature": self.signature, "dynamic_shapes": self.dynamic_shapes}
        sections = {
            "opsets": [
                f"{domain or 'ai.onnx'}: {version}" for domain, version in self.opsets.items()
            ],
            "given": listed({key: value for key, value in given.items() if value is not None}),
            "example inputs": [
                f"{getattr(x, 'dtype', type(x).__name__)}{list(getattr(x, 'shape', ()))}"
                for x in self.input_args or ()
            ],
            "inputs": typed(port.name for port in self.inputs),
            "initializers": [
                f"{k}: {Tensor.of(as_array(x))!r}" for k, x in self.initializers_dict.items()
            ],
            "nodes": list(map(self._line, self.nodes)),
            "outputs": typed(port.name for port in self.outputs),
            "functions": [
                f"{f.domain}.{f.name}({', '.join(f.input)})" for f in self.functions.values()
            ],
            "dimensions": listed(self.dynamic_objects),
            "constraints": listed({k: sorted(x, key=str) for k, x in self.constraints_.items()}),
            "values as shapes": listed({k: x for k, x in shapes.items() if x is not None}),
            "parameter names": listed(self._parameter_renaming),
            "users": listed({name: sorted(users) for name, users in self._users.items()}),
            "statistics": listed({kind: dict(counts) for kind, counts in self.statistics_.items()}),
        }
        lines = []
        for title, entries in sections.items():
            more = [f"... and {len(entries) - limit} more"] if len(entries) > limit else []
            if entries:
                lines += [f"{title}:", *(f"  {line}" for line in (*entries[:limit], *more))]
        return "\n".join(lines)
