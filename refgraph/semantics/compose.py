"""The small language in which composites are written: `op.Exp(x - op.ReduceMax(x, [axis]))`.

Each step goes to an `apply` function. The interpreter's computes it, the verifier's types it, and
an engine's may record it, so one expansion serves them all.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias, cast

import numpy as np

from refgraph.ir import dtypes
from refgraph.ir.dims import Expr
from refgraph.ir.dtypes import Array, DType
from refgraph.ir.proxy import OperatorProxy
from refgraph.ir.sizes import array_of, vary
from refgraph.ir.values import Map, Tensor, Value
from refgraph.semantics.choices import Choices
from refgraph.semantics.operator import Attributes, Operands, Operator
from refgraph.semantics.signature import Signature

Apply: TypeAlias = Callable[[Operator, Operands, Attributes], list[Value]]
Lookup: TypeAlias = Callable[[str], tuple[Operator, int]]


class NotKnown(Exception):
    """An expansion that is being typed asked for something that only a run knows."""


def _binary(name: str) -> Callable[["Term", Any], "Term"]:
    return lambda self, other: self._step(name, self, other)


def _reflected(name: str) -> Callable[["Term", Any], "Term"]:
    return lambda self, other: self._step(name, other, self)


@dataclass(frozen=True, eq=False)
class Term:
    """A tensor inside an expansion."""

    value: Tensor
    op: "Ops"

    __array_ufunc__ = None  # makes `array * term` come here

    @property
    def dtype(self) -> DType:
        return self.value.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        """Integers, except in a composite with no type rule, which may also meet symbolic dims."""
        if self.value.shape is None:
            raise NotKnown
        return cast(tuple[int, ...], self.value.shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    def tolist(self) -> Any:
        """The contents, for an operand that steers the expansion, such as a list of axes."""
        known = self.value.symbolic if self.value.data is None else self.value.data
        if known is None or (self.value.data is None and Expr in map(type, known.flat)):
            raise NotKnown
        return known.tolist()

    def computed_as(self, dtype: DType) -> "Term":
        """The same real numbers, with later steps as accurate as `dtype`. Unlike Cast, it does not
        round: a composite rounds once, at its end."""
        return self if dtype == self.dtype else self._step("refgraph.Retype", self, to=dtype)

    def _step(self, name: str, *operands: Any, **attributes: Any) -> "Term":
        return cast(Term, self.op.step(name, *operands, **attributes))

    def __neg__(self) -> "Term":
        return self._step("Neg", self)

    __add__, __radd__ = _binary("Add"), _reflected("Add")
    __sub__, __rsub__ = _binary("Sub"), _reflected("Sub")
    __mul__, __rmul__ = _binary("Mul"), _reflected("Mul")
    __truediv__, __rtruediv__ = _binary("Div"), _reflected("Div")
    __matmul__, __lt__, __gt__ = _binary("MatMul"), _binary("Less"), _binary("Greater")

    def __repr__(self) -> str:
        return repr(self.value)


class _Named(partial[Any]):
    """An operator's name may have dots, as in `op.add.Tensor(a, b)`."""

    def __getattr__(self, overload: str) -> "_Named":
        if overload.startswith("_"):
            raise AttributeError(overload)
        return _Named(self.func, f"{self.args[0]}.{overload}")


class Ops(OperatorProxy[Any]):
    """Every operator as a method: `op.Gelu(x)` is the standard one, and another domain's is
    `op.Gelu(x, domain="com.microsoft")`. It gives one result, or a list if there can be several.

    An operand is a Term, None, or a literal: a number, a list, a dict or an array. A literal takes
    the dtype that the signature or its fellow operands call for, and stays a real number.
    """

    def __init__(self, apply: Apply, lookup: Lookup, choose: Choices) -> None:
        self._apply, self._lookup, self.choose = apply, lookup, choose

    def step(self, name: str, /, *operands: Any, results: int = 0, **attributes: Any) -> Any:
        domain = attributes.pop("domain", "")
        operator, version = self._lookup(f"{domain}.{name}" if domain else name)
        return self.use(operator, version, *operands, results=results, **attributes)

    def use(
        self,
        operator: Operator,
        version: int,
        /,
        *operands: Any,
        results: int = 0,
        **attributes: Any,
    ) -> Any:
        """A step by its definition, which need not be in the table."""
        signature = operator.signature
        values = [x.value if isinstance(x, Term) else x for x in operands]
        if not all(x is None or isinstance(x, Value) for x in values):
            values = _with_literals(signature, values)
        bound = signature.bind(attributes, version, results or len(signature.outputs))
        terms = [self._wrap(value) for value in self._apply(operator, values, bound)]
        return terms if signature.several_outputs else terms[0]

    _call = step

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("__"):
            raise AttributeError(name)
        return _Named(self.step, name)

    def constant(self, contents: Any, dtype: DType | None = None) -> Term:
        return Term(literal(contents, dtype), self)

    def expand(self, operator: Operator, operands: Operands, attributes: Attributes) -> list[Value]:
        """Runs a composite's meaning."""
        answer = operator.meaning(self, *map(self._wrap, operands), **attributes)
        answers = answer if isinstance(answer, list | tuple) else [answer]
        return [one.value if isinstance(one, Term) else one for one in answers]

    def _wrap(self, value: Value | None) -> Any:
        return Term(value, self) if isinstance(value, Tensor) else value


def _with_literals(signature: Signature, operands: list[Any]) -> list[Value | None]:
    operands = [Map.of(x) if isinstance(x, dict) else x for x in operands]
    values = [x if isinstance(x, Value) else None for x in operands]
    # An array has a dtype of its own, which the numbers and lists beside it then take.
    for kind in (np.ndarray, object):
        typed = list(values)
        for position, x in enumerate(operands):
            if x is not None and values[position] is None and isinstance(x, kind):
                values[position] = literal(x, signature.dtype_for(signature.input(position), typed))
    return values


_LITERAL_DTYPES = {"f": dtypes.FLOAT32, "i": dtypes.INT64, "U": dtypes.STRING}


def literal(contents: Any, dtype: DType | None = None) -> Tensor:
    is_list = type(contents) in (list, tuple)
    items = contents if is_list else [contents]
    whole = dtypes.INT64 if dtype is None else dtype
    if vary(items) and dtypes.is_integer(whole) and all(isinstance(item, int) for item in items):
        shape = (len(items),) if is_list else ()
        return Tensor(whole, shape, symbolic=array_of(items, shape))
    array: Array = np.asarray(contents)
    if array.dtype == object and any(isinstance(item, Expr) for item in array.flat):
        if dtype is not None and not dtypes.is_integer(dtype):
            return Tensor(dtype, array.shape)
        return Tensor(dtypes.INT64 if dtype is None else dtype, array.shape, symbolic=array)
    if dtype is None and not array.size and not isinstance(contents, np.ndarray):
        dtype = dtypes.INT64  # an empty list is nearly always one of axes or sizes
    if dtype is None:
        typed = isinstance(contents, np.ndarray | np.generic) and array.dtype.kind != "U"
        dtype = array.dtype if typed else _LITERAL_DTYPES.get(array.dtype.kind, array.dtype)
    held_as = dtypes.FLOAT64 if dtypes.is_float(dtype) and array.dtype != dtype else dtype
    return Tensor(dtype, array.shape, array.astype(held_as, copy=False))
