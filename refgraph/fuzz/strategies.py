"""Hypothesis strategies for graphs and their inputs, and for dims, types and tensors."""

from collections.abc import Collection
from typing import Any

from hypothesis import strategies as st

from refgraph.data.varied_inputs import SIZES, Varied
from refgraph.fuzz.generator.options import (
    DTYPES,
    FEATURES,
    OPERATORS,
    OPSETS,
    OptionError,
    Options,
)
from refgraph.fuzz.generator.sources import Drawn
from refgraph.fuzz.shrinking import Graphs, Inputs
from refgraph.ir import dims as ir_dims
from refgraph.ir.dtypes import BY_NAME, FLOAT32, Array
from refgraph.ir.graphs import Port, Program
from refgraph.ir.values import Opt, Seq, Tensor
from refgraph.onnx.files import Source, as_program


def graphs(
    *,
    max_steps: int = Options.max_steps,
    features: Collection[str] = FEATURES - {"random"},
    operators: Collection[str] = OPERATORS,
    dtypes: Collection[str] = DTYPES,
    opsets: Collection[int] = OPSETS,
    excluded: Collection[tuple[str, str | int]] = (),
    max_size: int = 2048,
) -> st.SearchStrategy[Program]:
    """Valid programs. The arguments are the fields of `Options`, but random draws have to be
    asked for: most properties compare two runs."""
    options = Options(max_steps, features, operators, dtypes, opsets, excluded, max_size)
    return Graphs(options)


def inputs_for(graph: Source) -> st.SearchStrategy[dict[str, Any]]:
    """Feeds on which any model has a result, with one size for each symbol. An input that has a
    default is sometimes left out."""
    return Inputs(as_program(graph))


def dims(*, symbolic: bool = True) -> st.SearchStrategy[ir_dims.Dim]:
    """Sizes from 0 to 5, and if `symbolic` also symbols, expressions and the unknown dim."""
    sizes = st.sampled_from(SIZES)
    if not symbolic:
        return sizes
    symbols = st.sampled_from("nmk").map(ir_dims.symbol)
    expressions = st.builds(lambda a, b, c: a * b + c, symbols, sizes | symbols, sizes | symbols)
    return st.one_of(sizes, symbols, expressions, symbols.map(lambda _: ir_dims.UNKNOWN))


def types(
    *,
    dtypes: Collection[str] = DTYPES,
    max_rank: int = 4,
    symbolic: bool = True,
    containers: bool = False,
) -> st.SearchStrategy[Tensor | Seq | Opt]:
    """Types of tensors, and with `containers` also of sequences and optionals."""
    if not isinstance(max_rank, int) or max_rank < 0:
        raise OptionError(f"max_rank is {max_rank!r}, and must be at least 0")
    names = sorted(Options(dtypes=dtypes).dtypes, key=lambda name: (BY_NAME[name] != FLOAT32, name))
    shapes = st.lists(dims(symbolic=symbolic), max_size=max_rank).map(tuple)
    plain = st.builds(Tensor, st.sampled_from(names).map(BY_NAME.__getitem__), shapes)
    return plain | plain.map(Seq) | (plain | plain.map(Seq)).map(Opt) if containers else plain


@st.composite
def tensors(draw: st.DrawFn, type: Tensor | None = None, *, boundary_values: bool = True) -> Array:
    """Arrays of a type, or of any. One in five has boundary values, unless that is turned off."""
    declared = draw(types(symbolic=False)) if type is None else type
    if not isinstance(declared, Tensor):
        raise OptionError(f"tensors takes the type of a tensor, not {declared}")
    source = Drawn(draw)
    feeder = Varied(source, resized=True, boundaries=boundary_values and source.chance(0.2))
    return feeder.array(Port("", declared), declared)
