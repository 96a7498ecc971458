"""One run of a model, which notes its nodes and what their operands are like."""

import hashlib
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from refgraph.check.case import Case
from refgraph.data import generated_inputs
from refgraph.errors import InputError, RunError
from refgraph.formats import format_of
from refgraph.fuzz.like.operands import Operand, levels_of
from refgraph.interpreter.evaluate import Interpreter, Scope
from refgraph.interpreter.feeds import admit
from refgraph.interpreter.limits import Limits
from refgraph.interpreter.policies import Canonical
from refgraph.ir import analysis, dtypes
from refgraph.ir.edit import with_distinct_names
from refgraph.ir.graphs import Node, Program
from refgraph.ir.values import Tensor, Value, type_of
from refgraph.passes import inline_calls
from refgraph.semantics import shapes, table
from refgraph.semantics.link import Step
from refgraph.semantics.rules import RuleViolation
from refgraph.semantics.verify import Typing, Verifier

_COSTLY = (2**22, 2**16)
_BUDGET = 2**26
"""A node whose operands have more elements than the first number is not run, and gets made-up
results. Once the nodes that were run have read this many, the second number holds."""
_SIZES = (2, 7, 5, 3, 11, 13)
"""For the open dims in turn. Unequal sizes show which axes belong together."""
_LONGEST_LIST = 8


@dataclass(frozen=True)
class Survey:
    """Its values have new names, and its nodes none."""

    nodes: tuple[Node, ...]
    operands: Mapping[str, Operand]
    opsets: Mapping[str, int]

    @cached_property
    def producers(self) -> dict[str, Node]:
        return analysis.producers(self.nodes)

    @cached_property
    def consumers(self) -> dict[str, list[Node]]:
        return analysis.consumers(self.nodes)

    @cached_property
    def kinds(self) -> list[list[Node]]:
        """The nodes that differ only in their place, as those of repeated layers do."""
        found: dict[str, list[Node]] = {}
        for node in self.nodes:
            given = [self.operands[name] for name in node.reads]
            types = [(x.dtype.name, x.shape) for x in given]
            found.setdefault(repr((node.qualified_op, node.attributes, types)), []).append(node)
        return list(found.values())

    @property
    def digest(self) -> str:
        """Of its structure. The last digit of a quantile may depend on the machine."""
        nodes = [(x.qualified_op, x.opset, x.inputs, x.attributes) for x in self.nodes]
        types = [(x.dtype.name, x.shape) for x in self.operands.values()]
        return hashlib.sha256(repr((nodes, types)).encode()).hexdigest()[:16]


def survey(model: Any, dims: Mapping[str, int]) -> Survey:
    program = inline_calls(Case(format_of(model).load(model)[0], {}).lowered().program)
    program = replace(program, main=with_distinct_names(program.main))
    generated_inputs.check_sizes(program, dims)
    found = None
    with suppress(InputError, RunError):
        found = _run(program, _unequal_sizes(program) | dict(dims))
    try:
        found = found or _run(program, dims)
    except RunError as error:
        names = ", ".join(generated_inputs.open_dims(program))
        remedy = f" (give the sizes of {names} with --dim)" if names else ""
        raise InputError(f"the model has no result on generated inputs{remedy}: {error}") from None
    if not found.nodes:
        raise InputError(
            "the model has no node to cut out: each holds learnt values in its attributes,"
            " or works on something other than tensors"
        )
    return found


def _unequal_sizes(program: Program) -> dict[str, int]:
    declared = map(generated_inputs.shape_of, generated_inputs.required_inputs(program))
    names = dict.fromkeys(str(dim) for shape in declared for dim in shape)
    free = set(generated_inputs.open_dims(program)) - generated_inputs.formulas(program).keys()
    return dict(zip((name for name in names if name in free), _SIZES, strict=False))


def _run(program: Program, sizes: Mapping[str, int]) -> Survey:
    case = Case(program, generated_inputs.make_inputs(program, sizes, 0, Limits.current()))
    surveyor = _Surveyor(case.main)
    surveyor.run(case.main.block, admit(case.main, case.feeds))
    used = {"", *(node.domain for node in surveyor.nodes)}
    opsets = {name: opset for name, opset in program.opsets.items() if name in used}
    return Survey(tuple(surveyor.nodes), surveyor.operands, opsets)


class _Surveyor(Interpreter):
    def __init__(self, main: Typing) -> None:
        super().__init__(Canonical(), Limits.current())
        self.nodes: list[Node] = []
        self.operands: dict[str, Operand] = {}
        self._names: dict[str, str] = {}
        self._types = {name: x for typing in main.walk() for name, x in typing.types.items()}
        self._constants = {name for typing in main.walk() for name in typing.block.constants}
        self._seen: set[Node] = set()
        self._read = 0

    def execute(self, step: Step, values: Scope) -> list[Value]:
        results = self._made_up(step, values) or super().execute(step, values)
        node = step.node
        if node not in self._seen:
            self._seen.add(node)
            made = {name: x for name, x in zip(node.outputs, results, strict=False) if name}
            if not step.operator.is_random and self._constants.issuperset(node.reads):
                self._constants.update(made)
            known = {name: values[name] for name in node.reads} | made
            if _is_public(node) and all(isinstance(x, Tensor) for x in known.values()):
                self._note(node, known)
        return results

    def _made_up(self, step: Step, values: Scope) -> list[Value] | None:
        read = {name: values[name] for name in step.reads}
        large = {
            name: x for name, x in read.items() if isinstance(x, Tensor) and x.data is not None
        }
        size = sum(x.array.size for x in large.values())
        if step.bodies or size <= _COSTLY[self._read > _BUDGET]:
            self._read += size
            return None
        read |= {name: type_of(x) for name, x in large.items() if x.array.size > _LONGEST_LIST}
        try:
            types = Verifier().node(step, read).types
        except RuleViolation:
            return None  # running it gives the error that names the node
        results: list[Value] = []
        for x in (types.get(name) for name in step.node.outputs if name):
            shape = shapes.all_known(x.shape) if isinstance(x, Tensor) else None
            if shape is None or not isinstance(x, Tensor) or x.dtype == dtypes.STRING:
                return None
            if not dtypes.is_float(x.dtype) and math.prod(shape) <= _LONGEST_LIST:
                return None  # it may be a size, as Shape's result is
            row = np.random.default_rng(0).standard_normal(shape[-1:])
            row = row if dtypes.is_float(x.dtype) else abs(row)
            results.append(Tensor.of(np.broadcast_to(row.astype(x.dtype), shape)))
        return results if all(step.node.outputs) else None

    def _note(self, node: Node, known: Mapping[str, Any]) -> None:
        for name, x in known.items():
            if name not in self._names:
                self._names[name] = f"v{len(self._names)}"
                self.operands[self._names[name]] = self._operand(
                    name, x.array.astype(x.dtype, copy=False)
                )
        for position, name in enumerate(node.inputs):
            if name and table.is_setting(node, position) and known[name].size <= 2 * _LONGEST_LIST:
                new = self._names[name]
                self.operands[new] = replace(
                    self.operands[new], exactly=np.array(known[name].array)
                )
        inputs, outputs = (
            tuple(self._names.get(name, "") for name in names)
            for names in (node.inputs, node.outputs)
        )
        self.nodes.append(Node(node.op, inputs, outputs, node.attributes, node.domain, node.opset))

    def _operand(self, name: str, x: Any) -> Operand:
        is_constant = name in self._constants
        counts = x.dtype == dtypes.INT64 or (x.dtype == dtypes.INT32 and not is_constant)
        is_list = counts and x.ndim < 2 and x.size <= _LONGEST_LIST
        declared = getattr(self._types.get(name), "shape", None) or ()
        return Operand(
            x.dtype,
            x.shape,
            is_constant,
            *levels_of(x),
            exactly=np.array(x) if is_list else None,
            open_axes=tuple(i for i, dim in enumerate(declared) if not isinstance(dim, int)),
        )


def _is_public(node: Node) -> bool:
    """Whether its attributes say only what it does."""
    if node.regions or not node.reads:
        return False
    return not any(
        table.is_learnt(node, name)
        or name in ("pool_int64s", "pool_strings", "stopwords", "weights", "pattern", "delimiter")
        or (isinstance(x, np.ndarray) and x.ravel().tolist() not in ([0], [1]))
        for name, x in node.attributes.items()
    )
