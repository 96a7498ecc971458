"""The code of an operator's meaning, and of the helpers that it rests on, for people to read.

A *helper* is a function, a class or a table in `domains/` that the code names. Rules and open
questions are not, since a page states them, and nor is what all domains share, such as `shapes`.
"""

import ast
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from textwrap import dedent
from types import FunctionType, ModuleType
from typing import Any

from refgraph.semantics import domains
from refgraph.semantics.choices import Unspecified
from refgraph.semantics.domain import Domain
from refgraph.semantics.operator import Family, Operator
from refgraph.semantics.rules import Rule


@dataclass(frozen=True)
class Listing:
    module: str
    node: ast.stmt | ast.expr
    name: str
    given: tuple[tuple[str, str], ...] = ()
    """The values that a meaning has from the function that made it, as names and code."""

    @property
    def title(self) -> str:
        return f"{self.module.rpartition('.')[2]}.{self.name}"

    @property
    def place(self) -> str:
        return f"{sys.modules[self.module].__file__}:{self.node.lineno}"

    @property
    def code(self) -> str:
        """A meaning comes without its decorators and its docstring, which its page has said."""
        lines, node = _lines(self.module), self.node
        first, skipped = _first_line(node), range(0)
        if isinstance(node, ast.FunctionDef) and ">>>" in (ast.get_docstring(node) or ""):
            first, docstring = node.lineno, node.body[0]
            skipped = range(docstring.lineno, (docstring.end_lineno or 0) + 1)
        kept = (lines[i - 1] for i in range(first, (node.end_lineno or 0) + 1) if i not in skipped)
        given = "".join(f"{name} = {value}\n" for name, value in self.given)
        return given + "\n" * bool(given) + dedent("\n".join(kept))


def meaning(operator: Operator) -> Listing:
    function = inspect.unwrap(operator.meaning)
    given = tuple((name, _shown(x)) for name, x in _closure(function).items())
    return Listing(function.__module__, _node(function), function.__name__, given)


@cache
def uses(listing: Listing) -> list[Listing]:
    """The helpers that its code names itself, in that order."""
    given = [ast.parse(value) for _, value in listing.given if not value.startswith("<")]
    own = {name for name, _ in listing.given} | set(_assigned(listing.node))
    found = (
        _resolve(listing.module, *path)
        for tree in (*given, listing.node)
        for path in _names(tree)
        if path[0] not in own or tree in given
    )
    return [one for one in dict.fromkeys(found) if one and one.node is not listing.node]


def helpers(listings: Iterable[Listing]) -> list[Listing]:
    """All that these rest on, each once, and each before those that only it needs."""
    found: dict[Listing, None] = {}

    def visit(listing: Listing) -> None:
        for one in uses(listing):
            if one not in found:
                found[one] = None
                visit(one)

    for listing in listings:
        visit(listing)
    return list(found)


@cache
def _lines(module: str) -> list[str]:
    return Path(inspect.getfile(sys.modules[module])).read_text(encoding="utf-8").splitlines()


@cache
def _tree(module: str) -> ast.Module:
    return ast.parse("\n".join(_lines(module)))


@cache
def _functions(module: str) -> dict[tuple[str, int], ast.FunctionDef | ast.Lambda]:
    """By the name and the first line that their code objects have."""
    found: dict[tuple[str, int], ast.FunctionDef | ast.Lambda] = {}
    for node in ast.walk(_tree(module)):
        if isinstance(node, ast.FunctionDef):
            found[node.name, _first_line(node)] = node
        elif isinstance(node, ast.Lambda):
            found.setdefault(("<lambda>", node.lineno), node)
    return found


def _first_line(node: ast.stmt | ast.expr) -> int:
    return min(one.lineno for one in (node, *getattr(node, "decorator_list", ())))


def _node(function: Callable[..., Any]) -> ast.FunctionDef | ast.Lambda:
    code = function.__code__
    return _functions(function.__module__)[code.co_name, code.co_firstlineno]


def _closure(function: Callable[..., Any]) -> dict[str, Any]:
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell.cell_contents for name, cell in cells}


def _shown(value: Any) -> str:
    if isinstance(value, FunctionType) and value.__name__ == "<lambda>":
        return ast.unparse(_node(value))
    if callable(value) and hasattr(value, "__name__"):
        return str(value.__name__)
    return repr(value)


def _assigned(node: ast.AST) -> Iterator[str]:
    for one in ast.walk(node):
        if isinstance(one, ast.arg):
            yield one.arg
        elif isinstance(one, ast.Name) and isinstance(one.ctx, ast.Store):
            yield one.id


def _names(node: ast.AST) -> Iterator[tuple[str, ...]]:
    """Each name that is read, with its attribute if it has one. Annotations do not count."""
    if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
        yield node.value.id, node.attr
    elif isinstance(node, ast.Name):
        yield (node.id,)
    else:
        for field, value in ast.iter_fields(node):
            if field not in ("annotation", "returns", "decorator_list"):
                for child in value if isinstance(value, list) else [value]:
                    yield from _names(child) if isinstance(child, ast.AST) else ()


def _resolve(module: str, name: str, *attribute: str) -> Listing | None:
    if not module.startswith(domains.__name__):
        return None
    value = vars(sys.modules[module]).get(name)
    if isinstance(value, ModuleType):
        return _resolve(value.__name__, *attribute) if attribute else None
    if isinstance(value, Rule | Unspecified | Family | Domain):
        return None
    if isinstance(value, Operator):  # a step that only expansions use
        return meaning(value)
    for node in _tree(module).body:
        match node:
            case ast.ImportFrom(module=str(origin)):
                for alias in node.names:
                    if (alias.asname or alias.name) == name:
                        return _resolve(origin, alias.name)
            case ast.FunctionDef() | ast.ClassDef() if node.name == name:
                return Listing(module, node, name)
            case ast.AnnAssign(annotation=ast.Name("TypeAlias")):
                pass
            case ast.Assign([target]) | ast.AnnAssign(target) if name in _assigned(target):
                return Listing(module, node, next(_assigned(target)))
    return None
