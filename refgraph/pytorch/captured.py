"""The graph that `torch.compile` hands its backend, and parts of it.

A program holds the decomposition into Core ATen, without writes in place. A fault may need the
operators as the user wrote them, and then only a part of this graph shows it.
"""

import operator
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch.utils import _pytree as pytree

from refgraph.ir.graphs import Node
from refgraph.pytorch import compilers, origins, ports, reader, tracing
from refgraph.pytorch.calls import Runnable
from refgraph.pytorch.format import Loaded, lower

_CALLS = ("call_function", "call_method", "call_module")


class Part(NamedTuple):
    loaded: Loaded
    feeds: dict[str, Any]
    makers: dict[str, Any]
    """For each output of the program that is a result, the step that makes it."""


@dataclass
class Captured:
    module: Any
    values: Mapping[Any, Any]
    """Of each fx node, as they were when it was made in an eager run."""
    overwritten: set[Any]
    """The nodes whose tensors are written to later."""
    steps: Sequence[Any]
    """The calls on tensors. One with several results stands for their `getitem` too."""
    module_names: Mapping[str, str]
    is_dynamic: bool

    def part(
        self,
        steps: Collection[Any],
        *,
        shows_all: bool = False,
        showing: Any = None,
        is_detached: bool = False,
    ) -> Part:
        """Only these steps, fed with the eager values of the rest. The results of the step
        `showing` are outputs; if it `is_detached`, its operands come from outside too.
        Raises InputError if the part cannot be exported."""
        graph, chosen = torch.fx.Graph(), set(steps)
        detach = showing if is_detached else None
        made: dict[Any, Any] = {}
        fed: dict[Any, Any] = {}
        results: dict[Any, Any] = {}
        start = graph.output(None)

        def outside(call: Any) -> Any:
            value = self.values[call]
            if call.op == "get_attr":
                return graph.get_attr(call.target)
            if not torch.is_tensor(value) and not (self.is_dynamic and type(value) is int):
                return tuple(value) if isinstance(value, torch.Size) else value
            if call not in fed:
                with graph.inserting_before(start):
                    fed[call] = graph.placeholder(
                        graph._graph_namespace.create_name(_name(call), None)
                    )
                    fed[call].name = fed[call].target
            return fed[call]

        for call in self.module.graph.nodes:
            step = self._step_of(call)
            if step not in chosen and not self._is_mode(call):
                continue
            known = {} if call is detach else made
            operands = {x: known[x] if x in known else outside(x) for x in call.all_input_nodes}
            made[call] = graph.node_copy(call, operands.__getitem__)
            readers = [self._step_of(x) for x in call.users]
            is_shown = shows_all or step is showing
            is_read = not chosen.issuperset(readers) or detach in readers
            is_unused = not readers and not self._is_in_place(call)
            if torch.is_tensor(self.values[call]) and (is_shown or is_read or is_unused):
                is_copied = is_shown and call in self.overwritten
                results[graph.call_method("clone", (made[call],)) if is_copied else made[call]] = (
                    step
                )
        graph.erase_node(start)
        graph.output(tuple(results))
        arguments = tuple(self.values[call] for call in fed)
        traced = tracing.trace(torch.fx.GraphModule(self.module, graph), arguments, None)
        program = lower(reader.read(traced.core))
        facts = {**program.metadata, **({ports.DYNAMIC: "yes"} if self.is_dynamic else {})}
        call = replace(
            traced.call.without_tensors(),
            steps=len(chosen),
            modes=_modes(program.metadata[ports.DEVICE]),
        )
        order, outputs = list(results.values()), program.main.outputs
        makers = {
            x.name: order[int(x.metadata[ports.RESULT])]
            for x in outputs[::-1]
            if ports.RESULT in x.metadata
        }
        feeds = tracing.feeds_of(program, arguments)
        return Part(Loaded(replace(program, metadata=facts), call), feeds, makers)

    def near(self, step: Any, count: int) -> list[Any]:
        """It, and so many of the steps nearest to it."""
        nearest, steps = [step], set(self.steps)
        for one in nearest:
            if len(nearest) > count:
                break
            picks = [x for x in one.users if self._step_of(x) is one]
            around = (*one.all_input_nodes, *(x for call in (one, *picks) for x in call.users))
            nearest += [
                x
                for x in dict.fromkeys(map(self._step_of, around))
                if x in steps and x not in nearest
            ]
        return [one for one in self.steps if one in nearest[: count + 1]]

    def described(self, step: Any) -> Node:
        """For a report."""
        name = step.target if isinstance(step.target, str) else step.target.__name__
        metadata = origins.metadata_of(step)
        key, (path, _) = [("", ("", None)), *(step.meta.get("nn_module_stack") or {}).items()][-1]
        metadata["module"] = self.module_names.get(key.partition("@")[0], path)
        if source := origins.source_in(step.meta.get("stack_trace") or ""):
            metadata["source"] = source
        op = name.removesuffix(".default")
        return Node(op, (), (step.name,), domain="torch", name=step.name, metadata=metadata)

    def _step_of(self, call: Any) -> Any:
        while call.target is operator.getitem and _has_several(self.values.get(call.args[0])):
            call = call.args[0]
        return call

    def _is_in_place(self, call: Any) -> bool:
        return not self.overwritten.isdisjoint(call.all_input_nodes[:1])

    def _is_mode(self, call: Any) -> bool:
        """It enters or leaves autocast, say, and so belongs to every part."""
        if call.op != "call_function" or call in self.steps:
            return False
        values = (self.values[x] for x in (call, *call.all_input_nodes))
        return not any(isinstance(x, torch.Tensor | int | float | tuple | list) for x in values)


def capture(runnable: Runnable, feeds: Mapping[str, Any]) -> Captured | None:
    """None if `torch.compile` cannot capture it whole."""
    found: list[Captured] = []
    names = {str(id(x)): name for name, x in runnable.call.owner.named_modules()}
    is_dynamic = runnable.is_dynamic or any(map(runnable.dynamic_axes, runnable.main.inputs))

    def backend(module: Any, _: Any) -> Any:
        def run(*arguments: Any) -> Any:
            recorder = _Recorder(module, garbage_collect_values=False)
            results = recorder.run(*arguments)
            values = recorder.copies
            later = {
                call for call, (x, version) in recorder.versions.items() if _version(x) != version
            }
            graph = Captured(module, values, later, (), names, is_dynamic)
            calls = (x for x in module.graph.nodes if x.op in _CALLS and graph._step_of(x) is x)
            found.append(replace(graph, steps=[x for x in calls if _is_step(x, values)]))
            return results

        return run

    try:
        with torch._dynamo.config.patch(specialize_float=True):
            compilers.compiled(runnable, backend)(feeds)
    except Exception:  # the check itself has reported why it does not run
        return None
    return found[0] if len(found) == 1 else None


class _Recorder(torch.fx.Interpreter):  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.copies: dict[Any, Any] = {}
        self.versions: dict[Any, tuple[Any, int]] = {}

    def run_node(self, call: Any) -> Any:
        self.copies[call] = value = super().run_node(call)
        if isinstance(value, torch.nn.Parameter):
            self.copies[call] = value.detach().requires_grad_(value.requires_grad)
        elif torch.is_tensor(value):
            is_view_of_weight = isinstance(value._base, torch.nn.Parameter)
            self.copies[call] = value.detach() if is_view_of_weight else tracing.copy_of(value)
            self.versions[call] = value, _version(value)
        return value


def _version(x: Any) -> int:
    return 0 if x.is_inference() else int(x._version)


def _is_step(call: Any, values: Mapping[Any, Any]) -> bool:
    """It makes a tensor, or only writes to one."""
    if values[call] is None:
        return any(torch.is_tensor(values[x]) for x in call.all_input_nodes)
    return torch.is_tensor(values[call]) or _has_several(values[call])


def _has_several(value: Any) -> bool:
    return isinstance(value, tuple | list) and any(map(torch.is_tensor, pytree.tree_leaves(value)))


def _name(call: Any) -> str:
    """`torch.compile` names an input by the whole way to it."""
    if call.op != "placeholder":
        return str(call.name)
    return re.sub(r"^[lg]_(.*(parameters|buffers)_)?", "", call.name).strip("_") or "x"


def _modes(device: str) -> tuple[str, ...]:
    kind = torch.device(device).type
    modes = () if torch.is_grad_enabled() else ("torch.no_grad()",)
    if torch.is_autocast_enabled(kind):
        return (*modes, f"torch.autocast({kind!r}, {torch.get_autocast_dtype(kind)})")
    return modes
