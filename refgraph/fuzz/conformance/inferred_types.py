"""Whether a value has the type that the verifier inferred for it."""

from collections.abc import Mapping

from refgraph.check.case import Case
from refgraph.ir import dims
from refgraph.ir.values import Buffer, Tensor, Value, shapes_differ
from refgraph.oracle.results import outline, tensors_in


def sizes_of(case: Case) -> dict[str, int]:
    """What the feeds make of each symbol."""
    return {
        name: size
        for port in case.program.main.inputs
        if isinstance(port.type, Tensor | Buffer)
        for x in tensors_in(case.given[port.name])
        for dim, size in zip(port.type.shape or (), x.array.shape, strict=False)
        if (name := dims.symbol_name(dim))
    }


def misfit(
    name: str, inferred: Value | None, found: Value | None, sizes: Mapping[str, int]
) -> str | None:
    """How a value departs from the tensor type that was inferred for it, if it does."""
    if not isinstance(inferred, Tensor):
        return None
    stated = inferred.shape and tuple(dims.substitute(dim, sizes) for dim in inferred.shape)
    same_dtype = isinstance(found, Tensor) and found.dtype == inferred.dtype
    if same_dtype and not shapes_differ(stated, tensors_in(found)[0].shape):
        return None
    where = f" where {dict(sizes)}" if sizes else ""
    return f"{name!r} was typed {inferred} and is {outline(found)}{where}"
