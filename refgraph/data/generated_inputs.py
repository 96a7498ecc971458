"""Ordinary inputs on which a graph has a result, from a seed."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from refgraph.data.feeder import DEFAULT_SIZE, Feeder, trial_error
from refgraph.data.index_ranges import Role, find_roles
from refgraph.errors import GraphError, InputError, RunError
from refgraph.interpreter.limits import Limits
from refgraph.ir import dim_ranges, dims, dtypes
from refgraph.ir.dim_text import parse_dim
from refgraph.ir.dims import Dim
from refgraph.ir.dtypes import Array
from refgraph.ir.graphs import Port, Program
from refgraph.ir.values import Buffer, Map, Opt, Seq, Tensor, Value
from refgraph.semantics import shapes
from refgraph.semantics.verify import Typing, verify

_ATTEMPTS = [(1, 8), (0, 2), (1, 2), (0, 1)]
"""Half-open ranges for integers of no recognised use, tried until the graph has a result."""

_SETTING_SIZE = 4
_WORDS = np.array(["", "a", "Tensor", "graph 42", "größe"], object)


class Ordinary(NamedTuple):
    feeds: dict[str, Any]
    roles: Mapping[str, Role]
    settings: set[str]
    """The inputs that look like a speed or a scale."""


def make_inputs(
    program: Program, sizes: Mapping[str, int], seed: int, limits: Limits
) -> dict[str, Any]:
    """Floats are standard normal. An integer that serves as an index stays in range, and one that
    is only cast is taken for a mask. An input with a default keeps it."""
    return ordinary(verify(program), program, sizes, seed, limits).feeds


def ordinary(
    main: Typing, program: Program, sizes: Mapping[str, int], seed: int, limits: Limits
) -> Ordinary:
    """The same for a program that is verified, with what was learnt about its inputs."""
    ports = _sized_ports(program, sizes, limits)
    settings = _settings(program, ports)
    feeder = partial(_Ordinary, ports, seed, settings)
    integers = [p.name for p in ports if (x := _innermost(p.type)) and dtypes.is_integer(x.dtype)]
    roles, limits = {}, limits.unasked()
    if integers:
        roles = find_roles(main, feeder({}, (0, 1)).feeds(ports), integers, limits)
    if any(role.other for role in roles.values()):
        for attempt in _ATTEMPTS:
            feeds = feeder(roles, attempt).feeds(ports)
            # A limit does not count, since the run that was asked for has its own.
            if not isinstance(trial_error(main, feeds, limits), RunError):
                return Ordinary(feeds, roles, settings)
    return Ordinary(feeder(roles, _ATTEMPTS[0]).feeds(ports), roles, settings)


def shape_of(port: Port) -> tuple[Dim, ...]:
    """For a sequence or an optional, that of its items."""
    return (x.shape or ()) if (x := _innermost(port.type)) else ()


def open_dims(program: Program) -> list[str]:
    """The symbols in the shapes of the inputs that have to be fed."""
    found = map(shape_of, required_inputs(program))
    return sorted({name for shape in found for dim in shape for name in dims.symbols_in(dim)})


def formulas(program: Program) -> dict[str, Dim]:
    """Exporters name a dim `past + 1`. To a run that is just a name, but inputs that are made up
    should fit it. A name such as `batch-size`, whose parts are no dims, is no formula."""
    names, found = open_dims(program), {}
    plain = {name for name in names if name.isidentifier()}
    for name in (name for name in names if name not in plain):
        with suppress(GraphError):
            if plain.issuperset(dims.symbols_in(formula := parse_dim(name))):
                found[name] = formula
    return found


def required_inputs(program: Program) -> list[Port]:
    return [port for port in program.main.inputs if port.name not in program.main.constants]


def check_sizes(program: Program, sizes: Mapping[str, int]) -> None:
    known = open_dims(program)
    for name, size in sizes.items():
        if name not in known:
            raise InputError(f"the inputs have no dim {name!r}; they have {known or 'none'}")
        if not isinstance(size, int) or size < 0:
            raise InputError(f"the dim {name!r} cannot have the size {size!r}")


def _sized_ports(program: Program, sizes: Mapping[str, int], limits: Limits) -> list[Port]:
    check_sizes(program, sizes)
    usual = dim_ranges.nearest(program.main, dict.fromkeys(open_dims(program), DEFAULT_SIZE))
    given, sizes = sizes, usual | dict(sizes)
    for name, formula in formulas(program).items():
        if name not in given:
            found = dims.substitute(formula, sizes)
            if not isinstance(found, int) or found < 0:
                raise InputError(f"the dim {name!r} would be {found}; give it a size of its own")
            sizes[name] = found
    return [
        replace(
            p,
            type=_keyed(p.name, p.type, program)
            if isinstance(p.type, Map)
            else _sized(p.name, p.type, sizes, limits),
        )
        for p in required_inputs(program)
    ]


def _keyed(name: str, declared: Map, program: Program) -> Map:
    """With the keys that its reader has a place for."""
    for node in (node for node in program.walk() if name in node.inputs):
        given = node.attributes
        places = (
            range(min(given.get("max_map", 1), 64)) if given.get("map_form") == "SPARSE" else ()
        )
        if keys := given.get("string_vocabulary") or given.get("int64_vocabulary") or places:
            distinct = np.array(list(dict.fromkeys(keys)), declared.keys.dtype)
            return replace(declared, keys=Tensor.of(distinct))
    return declared


def _sized(name: str, declared: Any, sizes: Mapping[str, int], limits: Limits) -> Any:
    if isinstance(declared, Opt | Seq):
        element = declared.element
        if isinstance(element, Tensor) and element.shape is None:
            element = Tensor(element.dtype, (DEFAULT_SIZE,))
        return replace(declared, element=_sized(name, element, sizes, limits))
    if declared.shape is None:
        raise InputError(f"the input {name!r} declares no rank, so it has to be given")
    given = (dims.substitute(dim, sizes) for dim in declared.shape)
    shape = tuple(dim if isinstance(dim, int) else DEFAULT_SIZE for dim in given)
    limits.check_size(Tensor(declared.dtype, shape))
    return replace(declared, shape=shape)


def _settings(program: Program, ports: list[Port]) -> set[str]:
    """The inputs that look like a speed or a scale: a few floats beside larger data, in a graph
    whose sizes depend on values. One near zero could ask for a result of any size."""
    tensors = {port.name: port.type for port in ports if isinstance(port.type, Tensor)}
    small = {name for name, x in tensors.items() if not dims.less(_SETTING_SIZE, x.size)}
    floats = {name for name in small if dtypes.is_float(tensors[name].dtype)}
    if not floats or len(small) == len(ports):
        return set()
    sized = replace(program.main, inputs=tuple(ports), outputs=(), hints=())
    types = verify(replace(program, main=sized)).types
    outputs = (_innermost(types[port.name]) for port in program.main.outputs)
    return floats if any(x and shapes.all_known(x.shape) is None for x in outputs) else set()


def _innermost(declared: Value | None) -> Tensor | Buffer | None:
    while isinstance(declared, Opt | Seq):
        declared = declared.element
    return declared if isinstance(declared, Tensor | Buffer) else None


class _Ordinary(Feeder):
    def __init__(
        self,
        ports: list[Port],
        seed: int,
        settings: set[str],
        roles: Mapping[str, Role],
        attempt: tuple[int, int],
    ) -> None:
        self._random = {p.name: np.random.default_rng([seed, i]) for i, p in enumerate(ports)}
        self._settings, self._roles, self._attempt = settings, roles, attempt

    def array(self, port: Port, declared: Any) -> Array:
        dtype, shape = declared.dtype, declared.shape
        random, role = self._random[port.name], self._roles.get(port.name, Role())
        is_mask = not role.bounds and ((role.cast and not role.other) or "mask" in port.name)
        values: Array
        match dtypes.TABLE[dtype].kind:
            case "complex":
                values = random.standard_normal(shape) + 1j * random.standard_normal(shape)
            case "string":
                values = random.choice(_WORDS, shape)
            case kind if kind == "bool" or is_mask:
                values = _mask(shape, random)
            case "float" if port.name in self._settings or dtypes.bounds(dtype)[0] > 0:
                values = random.uniform(0.5, 1.5, shape)
            case "float":
                values = random.standard_normal(shape)
            case _:
                whole_axis = role.bounds and self._attempt == _ATTEMPTS[0]
                low, high = (0, min(role.bounds)) if whole_axis else self._attempt
                high = max(min(high, *role.bounds, dtypes.bounds(dtype)[1] + 1), 1)
                values = random.integers(min(low, high - 1), high, shape)
        return np.asarray(values).astype(dtype)


def _mask(shape: tuple[int, ...], random: np.random.Generator) -> Array:
    """Mostly ones, and no row of only zeros, which would leave attention nothing to attend to."""
    mask = np.asarray(random.random(shape) < 0.75)
    if mask.ndim:
        mask[..., :1] |= ~mask.any(-1, keepdims=True)
    return mask
