"""Holding one rewrite to the specification: the matched nodes and their replacement, cut out as
two small programs, and compared by the oracle."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NoReturn, TypeAlias

import numpy as np

from refgraph.errors import GraphError, InputError, RefgraphError
from refgraph.interpreter.evaluate import Interpreter
from refgraph.interpreter.limits import UNASKED_WORK, Limits
from refgraph.interpreter.main_graph import run_main
from refgraph.interpreter.policies import Canonical
from refgraph.ir import dims, dtypes
from refgraph.ir.analysis import live_in
from refgraph.ir.dims import Dim
from refgraph.ir.dtypes import Array
from refgraph.ir.edit import prune
from refgraph.ir.graphs import Node, Port, Program, Region
from refgraph.ir.topological import legal_order
from refgraph.ir.values import Tensor, Value, shapes_differ, type_of
from refgraph.oracle import judge
from refgraph.passes.rewrite import Rewrite
from refgraph.passes.worklist import PassContext
from refgraph.semantics.verify import verify

Save: TypeAlias = Callable[[Program, Path], None]

_LIMITS = Limits(tensor_bytes=2**28, steps=10_000, work=UNASKED_WORK)
_SIZES = [(2,), (3, 2, 4), (1,), (0, 2)]
"""For each trial, the sizes that the symbols take in turn."""


def check_types(rewrite: Rewrite, context: PassContext, number: int) -> None:
    types = context.analysis.types
    for name, result in rewrite.pairs:
        old, new = types.get(name), types.get(result)
        if not isinstance(old, Tensor) or not isinstance(new, Tensor):
            continue
        if old.dtype != new.dtype or shapes_differ(old.shape, new.shape):
            _blame(rewrite, number, f"it gives {new} for {old}")


def check_values(rewrite: Rewrite, context: PassContext, number: int) -> bool:
    """Raises if the oracle rejects the rewrite. False if it could not tell on any input."""
    before, after = _before_and_after(rewrite, context)
    types = {port.name: context.analysis.types.get(port.name) for port in before.main.inputs}
    judged = False
    for seed, sizes in enumerate(_SIZES):
        feeds = _feeds(types, sizes, np.random.default_rng(seed))
        if feeds is None:
            continue
        old, new = (_typed_as(program, feeds) for program in (before, after))
        try:
            _run(old, feeds)
        except RefgraphError:
            continue  # the made-up inputs do not suit these nodes
        try:
            results = _run(new, feeds)
        except RefgraphError as error:
            _blame(rewrite, number, f"the replacement fails: {error}")
        profile = "strict" if rewrite.pattern.strict else "default"
        judgement = judge(old, feeds, results, profile=profile, limits=_LIMITS)
        if judgement.verdict == "violation":
            element = judgement.element
            detail = f" ({element.got} for {element.expected})" if element else ""
            _blame(rewrite, number, judgement.reason + detail)
        judged |= judgement.verdict == "conforms"
    return judged


def dump(
    rewrite: Rewrite, context: PassContext, number: int, folder: str, save: Save | None
) -> None:
    before, after = _before_and_after(rewrite, context)
    stem = f"{number:04}_{rewrite.pattern.name}"
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
        Path(folder, f"{stem}.txt").write_text(f"{before}\n\n{after}\n", encoding="utf-8")
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from None
    if save:
        save(before, Path(folder, f"{stem}.before.onnx"))
        save(after, Path(folder, f"{stem}.after.onnx"))


def _blame(rewrite: Rewrite, number: int, reason: str) -> NoReturn:
    where = f"rewrite {number}, {rewrite.pattern.name} at {rewrite.matched[0]}"
    raise GraphError(f"{where}, breaks the graph: {reason}")


def _before_and_after(rewrite: Rewrite, context: PassContext) -> tuple[Program, Program]:
    """Two programs with the same inputs and outputs."""
    (root, *inner), analysis = rewrite.matched, context.analysis
    shared = list(dict.fromkeys([*inner, *rewrite.built.reused]))
    kept = [node for node in shared if not (rewrite.built.taken and node in inner)]
    copies = [Node("Identity", (new,), (old,), opset=context.opset) for old, new in rewrite.pairs]
    sides = {"before": [*shared, root], "after": [*kept, *rewrite.built.nodes, *copies]}
    everything = [node for nodes in sides.values() for node in nodes]
    free = list(dict.fromkeys(name for nodes in sides.values() for name in live_in(nodes)))
    constants = {name: data for name in free if (data := analysis.data(name)) is not None}

    def port(name: str) -> Port:
        found = analysis.types.get(name)
        return Port(name, found and type_of(found))

    inputs = tuple(port(name) for name in free if name not in constants)
    outputs = tuple(port(old) for old, _ in rewrite.pairs)
    opsets = {**context.program.opsets, **{node.domain: node.opset for node in everything}}

    def program(name: str, nodes: Sequence[Node]) -> Program:
        ordered = tuple(nodes[position] for position in legal_order(nodes))
        main = prune(Region(name, inputs, ordered, outputs, constants))
        return replace(context.program, main=main, opsets=opsets)

    return program("before", sides["before"]), program("after", sides["after"])


def _typed_as(program: Program, feeds: Mapping[str, Array]) -> Program:
    inputs = tuple(Port(name, Tensor(x.dtype, x.shape)) for name, x in feeds.items())
    outputs = tuple(Port(port.name) for port in program.main.outputs)
    return replace(program, main=replace(program.main, inputs=inputs, outputs=outputs))


def _run(program: Program, feeds: Mapping[str, Array]) -> list[object]:
    return run_main(verify(program), feeds, Interpreter(Canonical(), _LIMITS))


def _feeds(
    types: Mapping[str, Value | None], choices: Sequence[int], random: np.random.Generator
) -> dict[str, Array] | None:
    """Inputs of which everything known holds; None if there are none, or we cannot make them."""
    sizes: dict[str, Dim] = {}

    def settled(dim: Dim) -> int | None:
        if not isinstance(dim, dims.Expr):
            return dim
        for name in sorted(dims.symbols_in(dim)):
            sizes.setdefault(name, choices[len(sizes) % len(choices)])
        value = dims.substitute(dim, sizes)
        return value if isinstance(value, int) else None

    feeds = {}
    for name, x in types.items():
        if not isinstance(x, Tensor) or x.shape is None:
            return None
        shape = [size for size in map(settled, x.shape) if size is not None and size >= 0]
        if len(shape) < len(x.shape) or np.prod(shape, dtype=float) > _LIMITS.tensor_bytes / 8:
            return None
        feeds[name] = _draw(x.dtype, shape, random)
        if x.symbolic is not None:
            for position, value in enumerate(map(settled, x.symbolic.flat)):
                if value is not None:
                    feeds[name].flat[position] = np.asarray(value).astype(x.dtype)
    return feeds


def _draw(dtype: dtypes.DType, shape: Sequence[int], random: np.random.Generator) -> Array:
    if dtypes.is_float(dtype):
        values = np.where(random.random(shape) < 0.1, 0.0, 1.0) * random.standard_normal(shape)
        return np.array(values).astype(dtype)  # with zeros of both signs
    least = -2 if dtypes.TABLE[dtype].kind == "int" and random.random() < 0.5 else 0
    whole = np.array(random.integers(least, 4, shape))
    return whole.astype(str).astype(object) if dtype == dtypes.STRING else whole.astype(dtype)
