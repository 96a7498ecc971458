"""Dims as text in Python's syntax. The text is parsed and never run."""

import ast
import functools
import operator
from collections.abc import Callable

from refgraph.errors import GraphError, LimitError
from refgraph.ir import dims
from refgraph.ir.dims import UNKNOWN, Atom, Dim
from refgraph.ir.extent import EXTENT

MAX_DEPTH = 100
MAX_POWER = 64
MAX_NUMBER = 2**64


def _power(base: Dim, exponent: Dim) -> Dim:
    if not isinstance(exponent, int) or not 0 <= exponent <= MAX_POWER:
        raise ValueError(f"an exponent is an integer from 0 to {MAX_POWER}")
    return dims.product([base] * exponent)


_OPERATORS: dict[type[ast.operator], Callable[[Dim, Dim], Dim]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
    ast.BitXor: dims.broadcast,
}
# The capitalised names are those that PyTorch prints.
_FUNCTIONS: dict[str, Callable[[Dim, Dim], Dim]] = {
    "max": dims.maximum,
    "Max": dims.maximum,
    "min": dims.minimum,
    "Min": dims.minimum,
    "broadcast": dims.broadcast,
    "CeilToInt": dims.ceil_divide,
    "FloorDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
}
_DIVISIONS = (operator.floordiv, operator.mod, dims.ceil_divide)


def parse_dim(text: str) -> Dim:
    """Reads names, integers, `+ - * // % **`, `a^b` for a broadcast, `max`, `min`, `CeilToInt`.

    >>> parse_dim("2*(b + a)//2")
    a + b
    """
    if len(text) > (most := EXTENT.get().dim_length):
        raise LimitError(f"the dim {text[:40]!r}... is over {most} long", limit="dim_length")
    try:
        return _evaluate(ast.parse(text.strip(), mode="eval").body, MAX_DEPTH)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        reason = error.msg if isinstance(error, SyntaxError) else str(error) or "it nests too deep"
        raise GraphError(f"{text[:80]!r} is not a dimension expression: {reason}") from None


def _evaluate(node: ast.expr, depth: int) -> Dim:
    if not depth:
        raise ValueError(f"it nests more than {MAX_DEPTH} deep")
    match node:
        case ast.Name(name):
            return dims.symbol(name)
        case ast.Constant(int(number)) if not isinstance(number, bool):
            return _bounded(number)
        case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
            return _evaluate(operand, depth - 1) * (-1 if isinstance(sign, ast.USub) else 1)
        case ast.BinOp(left, kind, right) if type(kind) in _OPERATORS:
            function, operands = _OPERATORS[type(kind)], [left, right]
        case ast.Call(ast.Name(name), [_, _, *more] as operands, []) if name in _FUNCTIONS:
            function = _FUNCTIONS[name]
            if more and function in _DIVISIONS:
                raise ValueError(f"{name} takes two arguments")
        case _:
            raise ValueError(f"{ast.unparse(node)[:80]} is not integer arithmetic")
    parts = [_evaluate(operand, depth - 1) for operand in operands]
    if function in _DIVISIONS and parts[1] == 0:
        raise ValueError("it divides by zero")
    return _bounded(functools.reduce(function, parts))


def _bounded(dim: Dim) -> Dim:
    if dim == UNKNOWN or (isinstance(dim, int) and abs(dim) > MAX_NUMBER):
        raise ValueError("it is too large")
    return dim


def dim_text(dim: Dim) -> str:
    """The normal form without spaces, which `parse_dim` reads back.

    >>> dim_text(parse_dim("(n + 2) // 2")), dim_text(parse_dim("b ^ a"))
    ('(n//2)+1', 'a^b')
    """
    if isinstance(dim, int) or dim == UNKNOWN:
        return str(dim)
    text = ""
    for monomial, coefficient in sorted(dim.terms, key=lambda term: term[1] < 0):
        alone = dim.terms == ((monomial, 1),) and len(monomial) == 1
        factors = [_atom_text(atom, alone) for atom in monomial]
        if abs(coefficient) != 1 or not factors:
            factors.insert(0, str(abs(coefficient)))
        text += ("-" if coefficient < 0 else "+") + "*".join(factors)
    return text.removeprefix("+")


def _atom_text(atom: Atom, alone: bool) -> str:
    if not atom.function:
        return atom.text if alone or atom.text.isidentifier() else f"({atom.text})"
    if atom.function in ("max", "min"):
        return f"{atom.function}({','.join(map(dim_text, atom.arguments))})"
    parts = (dim_text(x) if _is_simple(x) else f"({dim_text(x)})" for x in atom.arguments)
    text = ("//" if atom.function == "//" else "^").join(parts)
    return text if alone else f"({text})"


def _is_simple(dim: Dim) -> bool:
    return isinstance(dim, int) or dims.symbol_name(dim) is not None
