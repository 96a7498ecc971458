"""The builder as a program, and the passes that change it."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import onnx

from refgraph.errors import GraphError, RefgraphError
from refgraph.ir.edit import rename_region
from refgraph.ir.graphs import Node, Port, Program
from refgraph.ir.names import Names
from refgraph.ir.topological import legal_order
from refgraph.onnx.builder.conversions import as_array
from refgraph.onnx.builder.ports import port_of
from refgraph.onnx.builder.results import merged, spelled
from refgraph.onnx.builder.sizes import Sizes
from refgraph.onnx.builder.state import function_key
from refgraph.onnx.builder.typer import UNTYPED, Typer, is_typed
from refgraph.onnx.files import save
from refgraph.onnx.reader import read_function, read_node, read_port
from refgraph.onnx.writer import write_function, write_node
from refgraph.passes import KEEP, OptimizationOptions, inline_calls, optimize, select_patterns
from refgraph.passes.inliner import inline_unverified

Report: TypeAlias = list[dict[str, Any]]


def _only(**passes: bool) -> OptimizationOptions:
    off = dict.fromkeys(["remove_unused", "remove_identity", "constant_fusing"], False)
    return OptimizationOptions(patterns=None, constant_size=sys.maxsize, **off | passes)  # type: ignore[arg-type]


class Rewriting(Sizes):
    def _program(self) -> Program:
        """The graph as it stands, read from the public attributes."""
        functions = [read_function(proto, self.opsets) for proto in self.functions.values()]
        inputs = tuple(map(self._completed, map(read_port, self.inputs)))
        outputs = tuple(map(self._completed, map(read_port, self.outputs)))
        nodes = tuple(read_node(proto, self.opsets) for proto in self.nodes)
        hints = {port.name: port for port in map(read_port, self.value_info)}
        for name in (name for node in nodes for name in node.outputs if self.has_type(name)):
            if name not in hints and (self._infer_shapes or name in self._declared):
                hints[name] = port_of(name, self._types[name])
        for port in outputs if self._infer_shapes else ():
            hints.pop(port.name, None)
        main = replace(
            self._origin.main,
            inputs=inputs,
            nodes=nodes,
            outputs=outputs,
            constants={name: as_array(value) for name, value in self.initializers_dict.items()},
            hints=tuple(hints.values()),
        )
        header = {**self._origin.header, "ir_version": self.ir_version}
        by_id = {function.id: function for function in functions}
        return replace(
            self._origin, main=main, functions=by_id, opsets=dict(self.opsets), header=header
        )

    def _completed(self, port: Port) -> Port:
        """With what has been learnt of its type since it was declared."""
        known = self._types.get(port.name, UNTYPED)
        if not is_typed(known):
            return port
        found = merged(port.type or UNTYPED, spelled(known), precise=False)
        return replace(port, type=found or port.type)

    def _load(self, program: Program) -> None:
        """Takes the program's nodes, initializers and functions. The ports stay."""
        before = self.functions, self.opsets
        self.opsets = {node.domain: node.opset or 1 for node in program.walk()} | {**program.opsets}
        self.functions = {
            function_key(key): write_function(function, self.opsets)
            for key, function in program.functions.items()
        }
        try:
            self._rebuild(map(write_node, program.main.nodes), program.main.constants)
        except RefgraphError:
            self.functions, self.opsets = before
            raise
        self.value_info = [hint for hint in self.value_info if self.has_name(hint.name)]

    def _inlined(self, program: Program) -> Program:
        if not program.functions:
            return program
        main = program.main
        typed = all(port.type for port in main.inputs) and not main.captures
        if typed and all(map(Typer(program.functions.values()).can_link, main.nodes)):
            return inline_calls(program)
        return inline_unverified(program)

    def _optimized(self, program: Program, options: OptimizationOptions) -> tuple[Program, Report]:
        main = program.main
        if not main.outputs:
            raise GraphError("the graph has no output; add one with make_tensor_output")
        # To the passes, a name from the graph around this one is one more input.
        outer = [port_of(name, self._value(name)) for name in main.captures]
        closed = replace(program, main=replace(main, inputs=(*main.inputs, *outer)))
        done, report = optimize(closed, self._switched(options), save=save)
        return replace(done, main=replace(done.main, inputs=main.inputs)), report

    def _switched(self, options: OptimizationOptions) -> OptimizationOptions:
        """The options, as the environment variables for patterns change them."""
        if self._is_on("DROPPATTERN"):
            dropped = select_patterns(self._switches["DROPPATTERN"])
            kept = [one for one in select_patterns(options.patterns) if one not in dropped]
            options = replace(options, patterns=kept)
        if self._is_on("DUMPPATTERNS") and not options.dump_applied_patterns:
            folder = ",".join(self._switches["DUMPPATTERNS"])
            options = replace(options, dump_applied_patterns=folder)
        return replace(options, verbose=3) if self._is_on("LOG_PATTERN_OPTIMIZE") else options

    def _apply(self, options: OptimizationOptions) -> Report:
        program, report = self._optimized(self._program(), options)
        self._log(self.verbose, f"optimised {len(self.nodes)} nodes to {len(program.main.nodes)}")
        self._load(program)
        return report

    def _removed_by(self, **passes: bool) -> int:
        """Applies passes, keeping what has no reader yet, since the graph may be unfinished."""
        program, before = self._program(), len(self.nodes)
        main = program.main
        read = {name for node in main.nodes for name in node.reads}
        read |= {port.name for port in main.outputs}
        loose = [name for node in main.nodes for name in node.outputs if name and name not in read]
        names = Names.beside(main)
        holders = [
            Node("Identity", (x,), (names.fresh(x),), opset=self.main_opset, metadata={KEEP: "1"})
            for x in loose
        ]
        if not main.nodes:
            return 0
        held = {node.outputs[0] for node in holders}
        outputs = (*main.outputs, *map(Port, sorted(held)))
        whole = replace(main, nodes=(*main.nodes, *holders), outputs=outputs)
        done, _ = self._optimized(replace(program, main=whole), _only(**passes))
        nodes = tuple(node for node in done.main.nodes if held.isdisjoint(node.outputs))
        self._load(replace(done, main=replace(done.main, nodes=nodes)))
        return before - len(self.nodes)

    def optimize(self) -> Report:
        """Applies `optimization_options` to the builder itself, and gives the report."""
        return self._apply(self.optimization_options)

    def optimize_with_patterns(self) -> Report:
        return self._apply(replace(self.optimization_options, constant_folding=False, order=None))

    def remove_unused(self) -> int:
        """Gives the number of nodes removed."""
        before = len(self.nodes)
        self._apply(_only(remove_unused=True))
        return before - len(self.nodes)

    def remove_identity_nodes(self) -> tuple[int, int]:
        """Gives the numbers of nodes removed and added."""
        return self._removed_by(remove_identity=True), 0

    def constant_folding(self, convert_into_initializer: bool = True) -> int:
        """Replaces constants by their values, and gives the number of nodes removed.

        Without `convert_into_initializer` it only fills `constants_computed_`.
        """
        if convert_into_initializer:
            return self._removed_by(constant_folding=True)
        for name in [name for name, node in self.constants_.items() if node is not None]:
            value, _ = self.compute_constant(name, exc=False, allow_empty=True)
            if value is not None:
                self.constants_computed_[name] = value
        return 0

    def inline_functions(self, verbose: int = 0) -> int:
        """Replaces each call by its function's body, and gives the number of calls replaced."""
        program = self._program()
        calls = sum(node.callee in program.functions for node in program.main.walk())
        self._load(self._inlined(program))
        self._log(verbose or self.verbose, f"inlined {calls} calls")
        return calls

    def _with_parameter_names(self, program: Program, wanted: Mapping[str, str]) -> Program:
        main = program.main
        fixed = {port.name for port in (*main.inputs, *main.outputs)}
        names = {x: wanted[x] for x in main.constants if x in wanted and x not in fixed}
        if taken := sorted(main.names.difference(names).intersection(names.values())):
            raise GraphError(f"the parameter name {taken[0]!r} is also the name of a result")
        return replace(program, main=rename_region(main, names)) if names else program

    def move_initializers_to_constant(
        self, full_parameter_name: bool = False, threshold: int | None = None, verbose: int = 0
    ) -> int:
        """Makes a Constant node of each initializer under `threshold` bytes, and counts them."""
        moved = [
            name
            for name in self.initializers_dict
            if self.is_constant(name)
            and (threshold is None or self.get_initializer_size(name) < threshold)
        ]
        renaming = self._parameter_renaming if full_parameter_name else {}
        names = {name: renaming[name] for name in moved if name in renaming}
        program = self._with_parameter_names(self._program(), names)
        constants = dict(program.main.constants)
        nodes = [
            Node("Constant", (), (name,), {"value": constants.pop(name)}, opset=self.main_opset)
            for name in (name if name in constants else names[name] for name in moved)
        ]
        main = replace(program.main, nodes=(*nodes, *program.main.nodes), constants=constants)
        self._load(replace(program, main=main))
        self._log(verbose or self.verbose, f"moved {len(moved)} initializers into Constant nodes")
        return len(moved)

    def insert_and_remove_nodes(
        self,
        insert_at: int | None,
        new_nodes: Sequence[onnx.NodeProto],
        removed: Sequence[int],
        opsets: Mapping[str, int] | None = None,
        debug: Any = None,
    ) -> list[onnx.NodeProto]:
        """Removes the nodes at some positions, inserts others, and gives those that it removed.

        `insert_at` is a position before the removal; None finds a legal one. The graph is typed
        again, and stays as it was if the result is not valid. `debug` is added to an error.
        """
        try:
            for position in removed:
                if not 0 <= position < len(self.nodes):
                    raise GraphError(f"there is no node {position}; there are {len(self.nodes)}")
                if self.do_not_remove(self.nodes[position]):
                    raise GraphError(f"node {position} is marked do_not_remove")
            at = min(removed, default=len(self.nodes)) if insert_at is None else insert_at
            if not 0 <= at <= len(self.nodes):
                raise GraphError(f"cannot insert at {at}; there are {len(self.nodes)} nodes")
            for domain, version in (opsets or {}).items():
                self.add_domain(domain, version)
            gone = set(removed)
            nodes = [node for position, node in enumerate(self.nodes) if position not in gone]
            at -= sum(position < at for position in gone)
            nodes[at:at] = new_nodes
            order = legal_order([read_node(node, self.opsets) for node in nodes])
            if insert_at is None and len(order) == len(nodes):
                nodes = [nodes[position] for position in order]
            old = [self.nodes[position] for position in removed]
            self._rebuild(nodes, self.initializers_dict)
        except RefgraphError as error:
            raise (error if debug is None else error.at(str(debug))) from None
        remade = {name for node in old for name in node.output}
        self.value_info = [hint for hint in self.value_info if hint.name not in remade]
        return old
