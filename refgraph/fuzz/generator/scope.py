"""A program under construction.

Each node is typed as it is added, and run on example inputs. So whoever adds the next node knows
its operands' sizes and values, and can choose what suits them.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from refgraph.errors import RefgraphError
from refgraph.fuzz.generator.constraints import Constraints
from refgraph.fuzz.generator.exclusions import is_excluded
from refgraph.fuzz.generator.options import own_opset
from refgraph.fuzz.generator.sources import Source
from refgraph.fuzz.generator.swarm import Swarm
from refgraph.fuzz.generator.usage import data_dtypes
from refgraph.interpreter.evaluate import Interpreter
from refgraph.interpreter.limits import Limits
from refgraph.interpreter.policies import Canonical
from refgraph.ir import dtypes
from refgraph.ir.analysis import consumers
from refgraph.ir.dims import UNKNOWN, Dim
from refgraph.ir.dtypes import Array, DType
from refgraph.ir.graphs import OWN_DOMAIN, Function, FunctionId, Node, Port, Region
from refgraph.ir.values import Buffer, Chain, Tensor, Value, span, type_of
from refgraph.semantics import table
from refgraph.semantics.choices import RANDOM
from refgraph.semantics.link import Linker, Step
from refgraph.semantics.rules import RuleViolation
from refgraph.semantics.verify import Typed, Verifier

MAX_RANK = 6

_LIMITS = Limits(tensor_bytes=2**24, steps=1_000)
_TAME = 1e4
_USUAL_SIZE = 2048


class Unfit(Exception):
    """What a step began cannot be finished within the options, or would prove nothing."""


class Invalid(Unfit):
    """A node breaks a rule. A mutation may do that; a recipe never does."""


@dataclass(eq=False)
class Variable:
    """A name, with its type and with its value on the example inputs."""

    name: str
    type: Value
    example: Value
    computed: bool = False

    @property
    def array(self) -> Array:
        assert isinstance(self.example, Tensor)
        return self.example.array

    @property
    def dtype(self) -> DType:
        return self.array.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def rank(self) -> int:
        return self.array.ndim

    @property
    def is_static(self) -> bool:
        return isinstance(self.type, Tensor) and self.type.shape == self.shape

    @property
    def port(self) -> Port:
        declared = type_of(self.type)
        if isinstance(declared, Tensor) and declared.shape is None:  # ONNX wants a rank
            declared = Tensor(self.dtype, (UNKNOWN,) * self.rank)
        return Port(self.name, declared)


class Input(NamedTuple):
    port: Port
    feed: Any
    default: Array | None = None
    fed: bool = True


class History(NamedTuple):
    """The chains that the next effect has to wait for."""

    written: Variable
    read: tuple[Variable, ...] = ()


@dataclass
class ProgramDraft:
    """What all regions of the program share."""

    source: Source
    constraints: Constraints
    opset: int
    swarm: Swarm
    inputs: list[Input] = field(default_factory=list)
    functions: dict[FunctionId, Function] = field(default_factory=dict)
    variables: dict[str, Variable] = field(default_factory=dict)
    dims: dict[int, Dim] = field(default_factory=dict)
    """How inputs declare each size: as itself, or as a symbol."""
    lanes: dict[Variable, str] = field(default_factory=dict)
    """Buffers in one lane are ordered as if they were one."""
    motifs: list[str] = field(default_factory=list)
    numbers: Iterator[int] = field(default_factory=count)

    def variable(self, prefix: str, type_: Value, example: Value) -> Variable:
        name = f"{prefix}{next(self.numbers)}"
        self.variables[name] = Variable(name, type_, example)
        return self.variables[name]

    @property
    def max_size(self) -> int:
        most = self.constraints.options.max_size
        return most if self.swarm.wide else min(most, _USUAL_SIZE)

    def allows(self, *ops: str) -> bool:
        return all(self.constraints.allows(op, self.opset) for op in ops)


class GeneratorScope:
    """One region. It sees the tensors of the regions around it."""

    def __init__(self, draft: ProgramDraft, outer: "GeneratorScope | None" = None) -> None:
        self.draft, self.source, self.swarm = draft, draft.source, draft.swarm
        self.main: GeneratorScope = outer.main if outer else self
        self.nodes: list[Node] = []
        self.constants: list[Variable] = []
        self.offered: list[Variable] = list(outer.offered) if outer else []
        """The tensors that a new node may take, oldest first. Values never decide their shapes."""
        self.shown: list[Variable] = []
        """What should be an output even if a node reads it."""
        self.histories: dict[str, History] = {}
        """By lane. A region gets them only with a chain."""

    def add(
        self, op: str, *inputs: Variable | None, results: int = 1, **attributes: Any
    ) -> list[Variable]:
        """`op` is qualified, unless it is a standard operator."""
        (domain, name), opset = table.split(op), own_opset(op, self.draft.opset)
        if domain != OWN_DOMAIN and not self.draft.allows(op):
            raise Unfit
        names = [x.name if x else "" for x in inputs]
        while names and not names[-1] and op != "Loop":
            names.pop()
        return self.add_node(Node(name, tuple(names), (), attributes, domain, opset), results)

    def one(self, op: str, *inputs: Variable | None, **attributes: Any) -> Variable:
        return self.add(op, *inputs, **attributes)[0]

    def add_node(self, node: Node, results: int) -> list[Variable]:
        draft = self.draft
        outputs = tuple(f"v{next(draft.numbers)}" for _ in range(results))
        node = replace(node, outputs=outputs)
        types, examples = self.evaluate(node)
        made = list(map(Variable, outputs, types, examples, [bool(node.inputs)] * results))
        for variable in made:
            if isinstance(variable.example, Tensor):
                self.check_shape(variable.shape)
                if _is_mostly_nan(variable.array) and not (
                    self.swarm.boundary and self.source.chance(0.05)
                ):
                    raise Unfit  # a NaN hides every error that went into it
        draft.variables.update(zip(outputs, made, strict=True))
        self.nodes.append(node)
        return made

    def evaluate(self, node: Node) -> tuple[list[Any], list[Value]]:
        """The types of a node's results, and their values on the example inputs."""
        try:
            return self._evaluate(node)
        except (RuleViolation, RefgraphError) as error:
            raise Invalid(f"{node.op}: {error}") from error

    def _evaluate(self, node: Node) -> tuple[list[Any], list[Value]]:
        draft = self.draft
        read = {name: draft.variables[name] for name in node.reads}
        step = Linker(draft.functions).node(node)
        typing = Verifier().node(step, {name: variable.type for name, variable in read.items()})
        self._check_dtypes(step, typing)
        policy = Canonical()
        with np.errstate(all="ignore"):
            values = {name: variable.example for name, variable in read.items()}
            examples = Interpreter(policy, _LIMITS).execute(step, values)
        if is_excluded(node, [values.get(name) for name in node.inputs], examples):
            raise Unfit
        for question, _ in policy.events:
            if question.undefined or (question is RANDOM and "random" not in self.swarm):
                raise Unfit
        return [typing.types[name] for name in node.outputs], examples

    def _check_dtypes(self, step: Step, typing: Typed) -> None:
        node, types = step.node, typing.types
        if node.callee in self.draft.functions:
            inner = typing.inner[step, "body"]
            for one in inner.block.steps:
                self._check_dtypes(one, inner)
        elif node.domain != OWN_DOMAIN:
            operands, results = ([types.get(x) for x in xs] for xs in (node.inputs, node.outputs))
            data = data_dtypes(step.operator.signature, operands, results)
            if not self.draft.constraints.allows_data(step.operator.qualified_name, data):
                raise Unfit

    def check_shape(self, shape: Sequence[int]) -> None:
        size = span(tuple(shape))
        too_large = size > self.draft.max_size or len(shape) > MAX_RANK
        if too_large or (0 in shape and "zero_dims" not in self.draft.constraints.features):
            raise Unfit

    def offer(self, *variables: Variable) -> None:
        """Lets later nodes take these results, unless that would spoil theirs."""
        if self.nodes and _is_sized_by_values(self.nodes[-1]):
            return
        for variable in variables:
            if isinstance(variable.example, Tensor) and variable not in self.offered:
                wild = dtypes.is_float(variable.dtype) and not (abs(variable.array) < _TAME).all()
                if not wild or "boundary_values" in self.swarm:
                    self.offered.append(variable)

    def attempt(self, step: Callable[[], object], tries: int = 1) -> bool:
        """Takes a step. One that turns out unfit leaves no trace."""
        draft = self.draft
        lists: list[list[Any]] = [self.nodes, self.constants, self.shown, self.main.constants]
        lists += [draft.inputs, draft.motifs]
        for _ in range(tries):
            lengths, offered = list(map(len, lists)), list(self.offered)
            before = dict(self.histories), dict(draft.lanes), dict(draft.functions)
            restore_buffers = self.save_buffers()
            try:
                step()
                return True
            except Unfit:
                for entries, length in zip(lists, lengths, strict=True):
                    del entries[length:]
                self.offered = offered
                self.histories, draft.lanes, draft.functions = before
                restore_buffers()
        return False

    def save_buffers(self) -> Callable[[], None]:
        """Gives a function that puts back what the buffers hold now."""
        buffers = (variable.example for variable in self.draft.lanes)
        saved = [(x.cell, x.cell.contents) for x in buffers if isinstance(x, Buffer) and x.cell]

        def restore() -> None:
            for cell, contents in saved:
                cell.contents = contents

        return restore

    def results(self, start: int = 0) -> list[Variable]:
        """What the nodes from `start` on have made and that has to leave them to be seen."""
        nodes = self.nodes[start:]
        read = consumers(nodes)
        made = (self.draft.variables[name] for node in nodes for name in node.outputs if name)
        data = (variable for variable in made if not isinstance(variable.type, Chain | Buffer))
        return [
            variable for variable in data if variable.name not in read or variable in self.shown
        ]

    def region(self, name: str, inputs: Sequence[Port], outputs: Sequence[Port]) -> Region:
        read = consumers(self.nodes)
        constants = {
            variable.name: variable.array for variable in self.constants if variable.name in read
        }
        return Region(name, tuple(inputs), tuple(self.nodes), tuple(outputs), constants)


def _is_mostly_nan(x: Array) -> bool:
    return dtypes.is_float(x.dtype) and 2 * int(np.count_nonzero(x != x)) > x.size


def _is_sized_by_values(node: Node) -> bool:
    return any(one.sized_by_values for one in table.definitions(node.domain, node.op).values())
