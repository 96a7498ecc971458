"""Generated weights and inputs in place of a finding's real ones, where the fault allows."""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from refgraph.check.case import Case, Settings
from refgraph.check.counterexample import Counterexample, Fault
from refgraph.check.reduce.nodes import Reducer
from refgraph.interpreter.feeds import release
from refgraph.ir import dtypes
from refgraph.ir.dtypes import Array
from refgraph.ir.graphs import Node, Region
from refgraph.ir.values import Map, Tensor, holds_maps
from refgraph.semantics import table

SECONDS = 20
"""After this long, what is not yet replaced stays, and is reported."""

_MOST_DRAWN = 2**22 - 3
"""A larger weight repeats so many numbers. It is a prime, so that its rows still differ."""

_MOST_NAMED = 8
_STYLES = ((-4, 4, 0), (-4, 4, 1), (0.1, 1, 6))
"""The ranges and decimals of the generated numbers, in the order in which they are tried."""

_LISTS = ("weights", "pool_int64s", "pool_strings", "stopwords")
"""The attributes, besides tensors and a Constant's, that hold what a model has learnt."""

_Change: TypeAlias = Callable[[int, str, Array], Array]
"""Takes a tensor's number, which is the same in each pass over a case, its name and its values."""


def redacted(fault: Fault, settings: Settings) -> tuple[Counterexample, str]:
    """The counterexample to write as a finding, and in words which real values it still holds.

    A fault without a system cannot be shown again, and so keeps all its values.
    """
    system = fault.system
    example = replace(fault.counterexample, case=fault.counterexample.case.lowered())
    if system is None:
        names = list(_tensors(example.case).values())
        return example, _holding(names, "since the results cannot be computed again")
    # What is tried is what will be written. An error message may quote the model's notes too.
    case = example.case
    program, original = case.format.strip(case.program, case.original)
    case = Case(program, case.feeds, original)
    names_by_number = _tensors(case)
    # A wrong result has to stay at the culprit. A crash has no results to look at.
    outputs = {port.name for port in case.program.main.outputs}
    is_here = not example.symptom.kind and fault.node and outputs & set(fault.node.outputs)
    culprit = fault.node if is_here and not fault.remark else None
    reducer = Reducer(example, system, settings, culprit, quick=False, keeps_size=True)
    reducer.allow(SECONDS * case.format.SLOWNESS)
    styles: dict[int, int] = {}
    waiting = [list(names_by_number)] if names_by_number else []
    while waiting and not reducer.out_of_time:
        group = waiting.pop()
        for style in range(len(_STYLES)):
            tried = styles | dict.fromkeys(group, style)
            if reducer.attempt(partial(_generated, case, tried)):
                styles = tried
                break
        else:
            middle = len(group) // 2
            waiting += [group[middle:], group[:middle]] if middle else []
    real = [name for number, name in names_by_number.items() if number not in styles]
    why = "since time ran out" if reducer.out_of_time else "since the fault needs them"
    holds = _holding(real, why)
    reducer.allow(SECONDS)
    if not styles and not reducer.attempt(lambda: case):
        holds += "; the fault did not show again without the model's documentation and metadata"
    return reducer.latest, holds


def _holding(names: list[str], why: str) -> str:
    if not (names := list(dict.fromkeys(names))):
        return "none of the real weights and inputs"
    more = f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
    return f"real weights or inputs, {why}: {', '.join(map(repr, names[:_MOST_NAMED]))}{more}"


def _tensors(case: Case) -> dict[int, str]:
    found = {}

    def note(number: int, name: str, x: Array) -> Array:
        found[number] = name
        return x

    _mapped(case, note)
    return found


def _generated(case: Case, styles: Mapping[int, int]) -> Case:
    def change(number: int, _: str, x: Array) -> Array:
        if number not in styles:
            return x
        if x.size > _MOST_DRAWN:
            return np.resize(change(number, _, x.flat[:_MOST_DRAWN]), x.shape)
        low, high, decimals = _STYLES[styles[number]]
        drawn = np.random.default_rng([number, decimals]).uniform(low, high, x.shape)
        values = np.asarray(np.round(drawn, decimals) + 0.0)
        if x.dtype == dtypes.STRING:
            return values.astype(str).astype(object)
        if x.dtype == dtypes.BOOL:
            return np.asarray(drawn > (low + high) / 2)
        if dtypes.is_integer(x.dtype):
            values = np.asarray(np.abs(np.round(drawn)))
        with np.errstate(all="ignore"):
            return values.astype(x.dtype)

    return _mapped(case, change)


def _mapped(case: Case, change: _Change) -> Case:
    """Changes every weight and input, at any depth. Shapes, axes and the like are left."""
    program, numbers = case.program, itertools.count()

    def settings_of(root: Region) -> set[str]:
        reads = [(x, table.is_setting(n, i)) for n in root.walk() for i, x in enumerate(n.inputs)]
        return {name for name, _ in reads} - {name for name, setting in reads if not setting}

    def value(name: str, x: Any, left: set[str]) -> Any:
        if holds_maps(x):
            maps = Map.of(x)
            parts = (Tensor.of(value(name, one.array, left)) for one in (maps.keys, maps.element))
            return Map(*parts).as_python()
        if isinstance(x, list):
            return [value(name, item, left) for item in x]
        return x if x is None or name in left or not x.size else change(next(numbers), name, x)

    def attributes(
        owner: str, of: Node | None, given: Mapping[str, Any], left: set[str]
    ) -> dict[str, Any]:
        changed = dict(given)
        for key, x in given.items():
            if isinstance(x, Region):
                changed[key] = region(x, left)
            elif isinstance(x, np.ndarray) and not (of and of.op == "ConstantOfShape"):
                changed[key] = value(owner, x, left)
            elif isinstance(x, tuple | float | int | str) and _is_learnt(of, key, x):
                array = np.array(x)
                array = array.astype(object) if array.dtype.kind == "U" else array
                new = value(owner, array, left).tolist()
                changed[key] = tuple(new) if isinstance(x, tuple) else new
        return changed

    def node(one: Node, left: set[str]) -> Node:
        of = None if one.callee in program.functions else one
        name = next(filter(None, one.outputs), one.op)
        return replace(one, attributes=attributes(name, of, one.attributes, left))

    def region(one: Region, left: set[str]) -> Region:
        constants = {name: value(name, x, left) for name, x in one.constants.items()}
        return replace(one, constants=constants, nodes=tuple(node(x, left) for x in one.nodes))

    left = settings_of(program.main)
    feeds = {name: value(name, release(case.given[name]), left) for name in case.feeds}
    functions = {
        key: replace(
            one,
            body=region(one.body, settings_of(one.body)),
            attributes=attributes(key.name, None, one.attributes, set()),
        )
        for key, one in program.functions.items()
    }
    main = region(program.main, left)
    # An original that has all its tensors as inputs still stands for the program.
    is_same = case.format.DECOMPOSES and all(
        x is program.main.constants[k] for k, x in main.constants.items()
    )
    return Case(
        replace(program, main=main, functions=functions), feeds, case.original if is_same else None
    )


def _is_learnt(node: Node | None, key: str, value: Any) -> bool:
    """There is no `node` for a call, whose list of floats may end up in a Constant."""
    floats = isinstance(value, tuple) and any(isinstance(x, float) for x in value)
    if node is None:
        return floats or key in _LISTS
    return node.op == "Constant" or key in _LISTS or table.is_learnt(node, key)
