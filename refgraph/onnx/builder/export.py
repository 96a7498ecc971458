"""A builder's graph as a program, a model, a function or text."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from refgraph.errors import GraphError, InputError, LimitError
from refgraph.ir.analysis import reachable_functions
from refgraph.ir.graphs import Program
from refgraph.ir.values import Tensor
from refgraph.onnx.builder import optimise
from refgraph.onnx.builder.conversions import as_array
from refgraph.onnx.builder.functions import FunctionOptions, function_of
from refgraph.onnx.builder.nodes import node_text
from refgraph.onnx.builder.results import describe, value_as_shape
from refgraph.onnx.builder.state import BuilderState
from refgraph.onnx.builder.typer import UNTYPED
from refgraph.onnx.external import LargeModel, is_large
from refgraph.onnx.writer import to_proto, write_function

_FUNCTIONS_IR_VERSION = 8


def to_program(g: BuilderState) -> Program:
    """The graph as it stands, so that `refgraph.compile` and `refgraph.save` take a builder."""
    if not g.outputs:
        raise GraphError("the graph has no output; add one with make_tensor_output")
    program = optimise.with_parameter_names(optimise.read_program(g), g._parameter_renaming)
    if program.functions and g.ir_version < _FUNCTIONS_IR_VERSION:
        return replace(program, header={**program.header, "ir_version": _FUNCTIONS_IR_VERSION})
    return program


def to_onnx(
    g: BuilderState,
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
    if g.as_function and not options.name:
        domain, name, _ = g._function.id if g._function else ("", "function", "")
        options = replace(options, name=name, domain=options.domain or domain)
    if options.name and large_model:
        raise InputError("a function cannot be a large model; use return_initializer")
    program, report = to_program(g), optimise.Report()
    if inline or options.inline:
        program = optimise.inlined(program)
    if optimize:
        program, report = optimise.optimized(g, program, g.optimization_options)
    g._log(g.verbose, f"exporting {len(program.main.nodes)} of {len(g.nodes)} nodes")
    exported: Any
    if options.name:
        exported = _export_function(g, program, options)
    elif large_model:
        marked = {g._parameter_renaming.get(name, name) for name in g._external}
        exported = LargeModel.of(
            program, lambda name, array: name in marked or array.nbytes >= external_threshold
        )
    elif is_large(program):
        raise LimitError("a ModelProto cannot hold over 2 GB of tensors; pass large_model=True")
    else:
        exported = to_proto(program)
    return (exported, report) if return_optimize_report else exported


def _export_function(g: BuilderState, program: Program, options: FunctionOptions) -> Any:
    function, weights = function_of(g, program, options, options.return_initializer)
    proto = write_function(function, program.opsets)
    if not options.return_initializer:
        return proto
    original = {new: old for old, new in g._parameter_renaming.items()}
    needed = reachable_functions(function.body.nodes, program.functions).values()
    return {
        "proto": proto,
        "functions": [write_function(one, program.opsets) for one in needed],
        "initializers_name": list(weights),
        "initializers_dict": weights,
        "initializers_renaming": {original.get(name, name): name for name in weights},
    }


def get_debug_msg(g: BuilderState, limit: int = 1000) -> str:
    """All that the builder knows, with at most `limit` lines in each section."""

    def typed(names: Iterable[str]) -> list[str]:
        return [f"{name}: {describe(g._types.get(name, UNTYPED))}" for name in names]

    def listed(entries: Mapping[str, Any]) -> list[str]:
        return [f"{key}: {value}" for key, value in entries.items()]

    shapes = {name: value_as_shape(g, name) for name in g._types}
    given = {"signature": g.signature, "dynamic_shapes": g.dynamic_shapes}
    sections = {
        "opsets": [f"{domain or 'ai.onnx'}: {version}" for domain, version in g.opsets.items()],
        "given": listed({key: value for key, value in given.items() if value is not None}),
        "example inputs": [
            f"{getattr(x, 'dtype', type(x).__name__)}{list(getattr(x, 'shape', ()))}"
            for x in g.input_args or ()
        ],
        "inputs": typed(port.name for port in g.inputs),
        "initializers": [
            f"{k}: {Tensor.of(as_array(x))!r}" for k, x in g.initializers_dict.items()
        ],
        "nodes": [node_text(g, x) for x in g.nodes],
        "outputs": typed(port.name for port in g.outputs),
        "functions": [f"{f.domain}.{f.name}({', '.join(f.input)})" for f in g.functions.values()],
        "dimensions": listed(g.dynamic_objects),
        "constraints": listed({k: sorted(x, key=str) for k, x in g.constraints_.items()}),
        "values as shapes": listed({k: x for k, x in shapes.items() if x is not None}),
        "parameter names": listed(g._parameter_renaming),
        "users": listed({name: sorted(users) for name, users in g._users.items()}),
        "statistics": listed({kind: dict(counts) for kind, counts in g.statistics_.items()}),
    }
    lines = []
    for title, entries in sections.items():
        more = [f"... and {len(entries) - limit} more"] if len(entries) > limit else []
        if entries:
            lines += [f"{title}:", *(f"  {line}" for line in (*entries[:limit], *more))]
    return "\n".join(lines)
