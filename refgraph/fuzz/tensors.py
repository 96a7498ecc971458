"""Strategies for arrays, and for the inputs of a graph."""

from typing import Any

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as np_st

from refgraph.ir import dims, dtypes
from refgraph.ir.dtypes import Array, DType
from refgraph.ir.values import Buffer, Opt, Seq, Tensor, Value
from refgraph.onnx.files import Source, as_program

SIZES = st.sampled_from([1, 2, 3, 0, 5])
"""In the order in which they shrink. An empty axis is a case worth keeping but not a simple one."""

_SPECIAL = [0.0, -0.0, 1e-30, 1e30, np.inf, -np.inf, np.nan]
_ORDINARY = st.integers(-64, 64).map(lambda n: n / 7)


@st.composite
def arrays(draw: st.DrawFn, dtype: DType, shape: tuple[int, ...]) -> Array:
    """Mostly moderate values; one float array in eight also has special ones."""
    elements: st.SearchStrategy[Any]
    match dtypes.TABLE[dtype].kind:
        case "bool":
            elements = st.booleans()
        case "string":
            elements = st.text("ab é", max_size=3)
        case "int" | "uint":
            low, high = dtypes.bounds(dtype)
            elements = st.integers(max(low, -9), min(high, 9))
        case _:
            special = draw(st.integers(0, 7)) == 7
            elements = _ORDINARY | st.sampled_from(_SPECIAL) if special else _ORDINARY
    drawn = draw(np_st.arrays(object, shape, elements=elements, fill=st.nothing()))
    with np.errstate(all="ignore"):
        return np.array(drawn.tolist()).astype(dtype).reshape(shape)


@st.composite
def inputs_for(draw: st.DrawFn, graph: Source) -> dict[str, Any]:
    """Feeds of the declared types, with one size for each symbol. An input that has a default is
    sometimes left out."""
    main = as_program(graph).main
    sizes: dict[str, int] = {}

    def size(dim: dims.Dim) -> int:
        for name in sorted(dims.symbols_in(dim) - sizes.keys()):
            sizes[name] = draw(SIZES)
        value = dims.substitute(dim, sizes)
        return value if isinstance(value, int) else draw(SIZES)

    def value(declared: Value | None) -> Any:
        match declared:
            case Opt(element):
                return value(element) if draw(st.booleans()) else None
            case Seq(element):
                return [value(element) for _ in range(draw(SIZES))]
        assert isinstance(declared, Tensor | Buffer), "an input of the main graph has a type"
        shape = (dims.UNKNOWN,) if declared.shape is None else declared.shape
        return draw(arrays(declared.dtype, tuple(map(size, shape))))

    defaults = main.constants
    fed = [port for port in main.inputs if port.name not in defaults or draw(st.booleans())]
    for port in main.inputs:
        if port not in fed and isinstance(port.type, Tensor):  # its default fixes its symbols
            named = zip(port.type.shape or (), defaults[port.name].shape, strict=False)
            sizes.update((name, n) for dim, n in named if (name := dims.symbol_name(dim)))
    return {port.name: value(port.type) for port in fed}
