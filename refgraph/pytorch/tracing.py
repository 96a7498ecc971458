"""From a user's module or function to an `ExportedProgram`, and on to Core ATen."""

import copy
import functools
import inspect
import logging
import operator
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr, suppress
from importlib import import_module
from io import StringIO
from itertools import permutations
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.export import Dim, ExportedProgram, ModuleCallEntry, ModuleCallSignature
from torch.export._tree_utils import reorder_kwargs
from torch.export.graph_signature import ConstantArgument, InputKind
from torch.utils import _pytree as pytree

from refgraph.errors import InputError
from refgraph.ir import torch_tensors
from refgraph.ir.graphs import ATEN_DOMAIN, Program
from refgraph.pytorch import layouts, nodes, origins, ports
from refgraph.pytorch.calls import Call, left_unchanged
from refgraph.semantics import table


class Traced(NamedTuple):
    core: Any
    """The functional program of Core ATen."""
    call: Call
    samples: Mapping[str, Sequence[Any]]
    """The leaves of further calls."""
    has_arguments: bool = True
    """An `ExportedProgram` may come with none."""


def trace(
    source: Any,
    args: Any,
    kwargs: Mapping[str, Any] | None,
    dynamic_shapes: Any = None,
    samples: Mapping[str, Any] = MappingProxyType({}),
    is_dynamic: bool = False,
) -> Traced:
    """Unless `dynamic_shapes` says otherwise, a size is symbolic if it `is_dynamic`, is marked
    for `torch.compile`, or is another in one of the `samples`."""
    args = None if args is None else _as_tuple(args)
    if not isinstance(kwargs, Mapping | None):
        raise InputError(f"keyword arguments are given in a dict, not in a {type(kwargs).__name__}")
    if isinstance(source, ExportedProgram):
        if dynamic_shapes is not None:
            raise InputError("an ExportedProgram has its dynamic shapes already")
        call = call_of(source, args, kwargs)
        others = {name: call_of(source, _as_tuple(x), kwargs).leaves for name, x in samples.items()}
        has_arguments = any(x is not None for x in (args, kwargs, source.example_inputs))
        return Traced(decomposed(source), call, others, has_arguments)
    if isinstance(source, torch.jit.ScriptModule | torch.jit.ScriptFunction) or not callable(
        source
    ):
        found = type(source).__name__
        raise InputError(f"expected a module, a function or an ExportedProgram, not {found}")
    _register_caches()
    function = _uncompiled(source)
    module = function if isinstance(function, torch.nn.Module) else _as_module(function)
    leaves, nesting = pytree.tree_flatten((args or (), dict(kwargs or {})))
    call = Call(function, module, leaves, nesting)
    others = {
        name: _alike(call, name, (_as_tuple(x), dict(kwargs or {}))) for name, x in samples.items()
    }
    copies = [copy_of(x) if torch.is_tensor(x) else x for x in leaves]
    if dynamic_shapes is None:
        dynamic_shapes = _dynamic_shapes(copies, [leaves, *others.values()], is_dynamic)
    with left_unchanged(module), _explained("torch.export cannot trace it"):
        given = pytree.tree_unflatten(copies, nesting)
        with origins.recording_every_frame():
            exported = torch.export.export(
                module, *given, dynamic_shapes=dynamic_shapes, strict=False
            )
    guards = getattr(exported.module(), "_guards_fn", None) if others else None
    for name, other in others.items() if guards else ():
        with _explained(f"{name} takes another way through the code, so check it on its own"):
            guards(*other)  # type: ignore[misc]
    return Traced(decomposed(exported), call, others)


def _register_caches() -> None:
    """A model of Transformers takes and gives a cache, which it leaves to its user to register."""
    if "transformers.cache_utils" in sys.modules:
        with suppress(ImportError, AttributeError):
            exports = import_module("transformers.integrations.executorch")
            exports.register_dynamic_cache_export_support()


def _as_tuple(args: Any) -> tuple[Any, ...]:
    if not isinstance(args, tuple | list | torch.Tensor):
        raise InputError(f"the arguments are given in a tuple, not in a {type(args).__name__}")
    return (args,) if torch.is_tensor(args) else tuple(args)


def _alike(call: Call, name: str, given: Any) -> list[Any]:
    leaves, nesting = pytree.tree_flatten(given)
    ranks = ([x.ndim if torch.is_tensor(x) else (x,) for x in one] for one in (leaves, call.leaves))
    if nesting != call.nesting or operator.ne(*ranks):
        raise InputError(
            f"{name} differs from the arguments in more than its tensors' contents and sizes"
        )
    return leaves  # type: ignore[no-any-return]


def _dynamic_shapes(copies: Sequence[Any], sets: Sequence[Sequence[Any]], is_dynamic: bool) -> Any:
    shapes, marks = (
        torch.export.ShapesCollection(),
        ("_dynamo_dynamic_indices", "_dynamo_weak_dynamic_indices"),
    )
    for one, *given in zip(copies, *sets, strict=True):
        if torch.is_tensor(one):
            axes = {axis for mark in marks for axis in getattr(given[0], mark, ())}
            sizes = enumerate(zip(*(x.shape for x in given), strict=True))
            axes |= {axis for axis, seen in sizes if is_dynamic or len(set(seen)) > 1}
            if axes:
                shapes[one] = dict.fromkeys(axes, Dim.AUTO)
    return shapes if len(shapes) else None


def feeds_of(program: Program, leaves: Sequence[Any]) -> dict[str, Any]:
    inputs = (port for port in program.main.inputs if ports.ARGUMENT in port.metadata)
    given = {port.name: leaves[int(port.metadata[ports.ARGUMENT])] for port in inputs}
    return {name: np.asarray(torch_tensors.as_array(x)) for name, x in given.items()}


def outputs_of(program: Program, returned: Any) -> Any:
    """What the code returned, as a check takes outputs. Those by the program's names stay."""
    outputs, leaves = program.main.outputs, pytree.tree_leaves(returned)
    if isinstance(returned, Mapping) and all(port.name in returned for port in outputs):
        return returned
    places = [int(port.metadata.get(ports.RESULT, len(leaves))) for port in outputs]
    if max(places) >= len(leaves):
        names = [port.name for port in outputs]
        raise InputError(f"the outputs are what the code returns, or a dict of {names}")
    return [leaves[place] for place in places]


def decomposed(exported: Any) -> Any:
    """An operator that has a definition stays whole, as it is in what the user runs."""
    with _explained("PyTorch cannot decompose it into Core ATen"):
        decompositions = torch.export.default_decompositions()
        for overload in list(decompositions.keys()):
            if table.definitions(ATEN_DOMAIN, nodes.name_of(overload) or ""):
                del decompositions[overload]
        return _flattened(exported).run_decompositions(decompositions)


def _flattened(exported: Any) -> Any:
    """Decomposing traces it anew, and would take in whatever builds its nested results."""
    flat, nesting = copy.copy(exported), exported.call_spec
    trees: tuple[Any, Any] = (
        ((0,) * nesting.in_spec.num_leaves, {}),
        (0,) * nesting.out_spec.num_leaves,
    )
    specs = exported.graph_signature.input_specs
    names = [x.arg.name for x in specs if x.kind is InputKind.USER_INPUT]
    signature = ModuleCallSignature([], [], *map(pytree.tree_structure, trees), names)
    flat._module_call_graph = [ModuleCallEntry("", signature)]
    flat._example_inputs, flat._guards_code = None, []
    return flat


def call_of(exported: Any, args: Any = None, kwargs: Mapping[str, Any] | None = None) -> Call:
    """Without arguments, those that the program was exported with stand in, if it has them."""
    nesting = exported.call_spec.in_spec
    specs = [x.arg for x in exported.graph_signature.input_specs if x.kind is InputKind.USER_INPUT]
    if args is None and kwargs is None:
        args, kwargs = exported.example_inputs or (None, None)
    leaves = [x.value if isinstance(x, ConstantArgument) else None for x in specs]
    if args is not None or kwargs is not None:
        with _explained("the arguments do not fit the ExportedProgram"):
            given = nesting.flatten_up_to((args or (), reorder_kwargs(dict(kwargs or {}), nesting)))
        for spec, due, x in zip(specs, leaves, given, strict=True):
            if isinstance(spec, ConstantArgument) and (torch_tensors.is_tensor(x) or x != due):
                raise InputError(f"it was exported with {spec.name}={due!r}, not {x!r:.60}")
        leaves = given
    with quietly():
        module = exported.module(check_guards=False)
    module.validate_inputs = False  # `admit` does that
    return Call(module, module, leaves, nesting)


def refuse_aliases(program: Program, call: Call) -> None:
    """Each input is a value of its own, here as in `torch.export`."""
    inputs = (port for port in program.main.inputs if ports.ARGUMENT in port.metadata)
    given = {port: call.leaves[int(port.metadata[ports.ARGUMENT])] for port in inputs}
    for (a, x), (b, y) in permutations(given.items(), 2):
        if ports.FINAL in a.metadata and torch.is_tensor(y) and _overlap(x, y):
            raise InputError(
                f"it writes to {a.name!r}, which shares memory with {b.name!r}; clone one"
            )


def _overlap(x: Any, y: Any) -> bool:
    if x.is_cpu and y.is_cpu:
        return np.shares_memory(torch_tensors.as_array(x), torch_tensors.as_array(y))
    return bool(x.untyped_storage().data_ptr() == y.untyped_storage().data_ptr())


def copy_of(x: Any) -> Any:
    """With the same strides."""
    tensor = layouts.tensor_for(torch_tensors.as_array(x), layouts.metadata_of(x), "")
    tensor.requires_grad_(x.requires_grad)
    return tensor if x.is_leaf else tensor.clone()


def compile_context(source: Any) -> Any:
    """None unless it is something that `torch.compile` returned."""
    if isinstance(source, torch._dynamo.OptimizedModule):
        return source.dynamo_ctx
    is_compiled = inspect.isfunction(source) and hasattr(source, "get_compiler_config")
    return inspect.getclosurevars(source).nonlocals.get("self") if is_compiled else None


def _uncompiled(source: Any) -> Any:
    if compile_context(source) is None:
        return source
    return (
        source._orig_mod
        if isinstance(source, torch.nn.Module)
        else source._torchdynamo_orig_callable
    )


def _as_module(function: Callable[..., Any]) -> Any:
    """It has the modules that the function names, so that their state and their names are known."""

    def forward(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    module = torch.nn.Module()
    module.forward = forward
    with_signature = inspect.isfunction(function) or isinstance(function, functools.partial)
    if with_signature or inspect.ismethod(function):
        forward.__signature__ = inspect.signature(function)  # type: ignore[attr-defined]
    if isinstance(owner := getattr(function, "__self__", None), torch.nn.Module):
        vars(module).update({x: vars(owner)[x] for x in ("_modules", "_parameters", "_buffers")})
        module._non_persistent_buffers_set = owner._non_persistent_buffers_set
    elif inspect.isfunction(function):
        found = inspect.getclosurevars(function)
        named = {**found.globals, **found.nonlocals}
        module._modules.update({k: x for k, x in named.items() if isinstance(x, torch.nn.Module)})
    return module


@contextmanager
def quietly() -> Iterator[None]:
    """PyTorch warns about its own insides, and logs whole graphs with an error."""
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(StringIO()):
            yield
    finally:
        logging.disable(level)


@contextmanager
def _explained(what: str) -> Iterator[None]:
    try:
        with quietly():
            yield
    except Exception as error:
        raise InputError(f"{what}: {gist(error)}") from error


def gist(error: BaseException) -> str:
    """PyTorch's messages go on with pages of advice."""
    lines: Sequence[str] = str(error).strip().partition("\n\n")[0].splitlines()[:2]
    return f"{type(error).__name__}: {' '.join(' '.join(lines).split())[:400]}"
