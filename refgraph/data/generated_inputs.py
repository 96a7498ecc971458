"""Making up inputs on which a graph has a result."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from refgraph.data.index_ranges import Use, find_uses
from refgraph.errors import GraphError, InputError, LimitError, RunError
from refgraph.interpreter.evaluate import Interpreter
from refgraph.interpreter.feeds import admit
from refgraph.interpreter.limits import Limits
from refgraph.interpreter.policies import Canonical
from refgraph.ir import dims, dtypes
from refgraph.ir.dim_text import parse_dim
from refgraph.ir.dims import Dim
from refgraph.ir.dtypes import Array
from refgraph.ir.graphs import Port, Program
from refgraph.ir.values import Buffer, Opt, Seq, Tensor, Value
from refgraph.semantics import shapes
from refgraph.semantics.verify import Typing, verify

DEFAULT_SIZE = 2
"""For a dim that nobody gives. It is not 1, which would broadcast and so hide faults."""

_ATTEMPTS = [(1, 8), (0, 2), (1, 2), (0, 1)]
"""Half-open ranges for integers of no recognised use, tried until the graph has a result."""

_SETTING_SIZE = 4
_WORDS = np.array(["", "a", "Tensor", "graph 42", "größe"], object)


def make_inputs(
    program: Program, sizes: Mapping[str, int], seed: int, limits: Limits
) -> dict[str, Any]:
    """Floats are standard normal. An integer that serves as an index stays in range, and one that
    is only cast is taken for a mask. An input with a default keeps it."""
    main = verify(program)
    ports = _sized_ports(program, sizes, limits)
    settings = _settings(program, ports)

    def draw(uses: Mapping[str, Use], attempt: tuple[int, int]) -> dict[str, Any]:
        feeds = {}
        for position, port in enumerate(ports):
            random = np.random.default_rng([seed, position])
            use = uses.get(port.name, Use())
            feeds[port.name] = _draw(port, port.type, use, port.name in settings, attempt, random)
        return feeds

    integers = [port.name for port in ports if _is_integer(port.type)]
    uses = find_uses(main, draw({}, (0, 1)), integers, limits.unasked()) if integers else {}
    if any(use.other for use in uses.values()):
        for attempt in _ATTEMPTS:
            if _has_result(main, feeds := draw(uses, attempt), limits):
                return feeds
    return draw(uses, _ATTEMPTS[0])


def open_dims(program: Program) -> list[str]:
    """The symbols in the shapes of the inputs that have to be fed."""
    found = [x.shape or () for port in required_inputs(program) if (x := _innermost(port.type))]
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


def _sized_ports(program: Program, sizes: Mapping[str, int], limits: Limits) -> list[Port]:
    known = open_dims(program)
    for name, size in sizes.items():
        if name not in known:
            raise InputError(f"the inputs have no dim {name!r}; they have {known or 'none'}")
        if not isinstance(size, int) or size < 0:
            raise InputError(f"the dim {name!r} cannot have the size {size!r}")
    given, sizes = sizes, dict.fromkeys(known, DEFAULT_SIZE) | dict(sizes)
    for name, formula in formulas(program).items():
        if name not in given:
            found = dims.substitute(formula, sizes)
            if not isinstance(found, int) or found < 0:
                raise InputError(f"the dim {name!r} would be {found}; give it a size of its own")
            sizes[name] = found
    return [
        replace(p, type=_sized(p.name, p.type, sizes, limits)) for p in required_inputs(program)
    ]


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


def _has_result(main: Typing, feeds: Mapping[str, Any], limits: Limits) -> bool:
    try:
        Interpreter(Canonical(), limits.unasked()).run(main.block, admit(main, feeds))
    except RunError:
        return False
    except LimitError:
        pass  # the run that was asked for has its own limits
    return True


def _innermost(declared: Value | None) -> Tensor | Buffer | None:
    while isinstance(declared, Opt | Seq):
        declared = declared.element
    return declared if isinstance(declared, Tensor | Buffer) else None


def _is_integer(declared: Value | None) -> bool:
    tensor = _innermost(declared)
    return tensor is not None and dtypes.is_integer(tensor.dtype)


def _draw(
    port: Port,
    declared: Any,
    use: Use,
    setting: bool,
    attempt: tuple[int, int],
    random: np.random.Generator,
) -> Any:
    if isinstance(declared, Opt | Seq):
        items = (_draw(port, declared.element, use, setting, attempt, random) for _ in range(2))
        return list(items) if isinstance(declared, Seq) else next(items)
    dtype, shape = declared.dtype, declared.shape
    only_cast = use.cast and not use.other
    values: Array
    match dtypes.TABLE[dtype].kind:
        case "complex":
            values = random.standard_normal(shape) + 1j * random.standard_normal(shape)
        case "string":
            values = random.choice(_WORDS, shape)
        case kind if kind == "bool" or (not use.bounds and (only_cast or "mask" in port.name)):
            values = _mask(shape, random)
        case "float" if setting or dtypes.bounds(dtype)[0] > 0:
            values = random.uniform(0.5, 1.5, shape)
        case "float":
            values = random.standard_normal(shape)
        case _:
            low, high = (0, min(use.bounds)) if use.bounds and attempt == _ATTEMPTS[0] else attempt
            high = max(min(high, *use.bounds, dtypes.bounds(dtype)[1] + 1), 1)
            values = random.integers(min(low, high - 1), high, shape)
    return np.asarray(values).astype(dtype)


def _mask(shape: tuple[int, ...], random: np.random.Generator) -> Array:
    """Mostly ones, and no row of only zeros, which would leave attention nothing to attend to."""
    mask = np.asarray(random.random(shape) < 0.75)
    if mask.ndim:
        mask[..., :1] |= ~mask.any(-1, keepdims=True)
    return mask
