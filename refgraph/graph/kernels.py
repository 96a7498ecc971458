"""Custom operators, loaded from Python files. See `docs/graph-api.md`."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

from refgraph.errors import GraphError, InputError
from refgraph.semantics.operator import Family, Operator

__all__ = ["KernelLibrary"]

CUSTOM_DOMAIN = "refgraph.custom"
_MOJO_SUFFIXES = (".mojo", ".mojopkg", ".mojoc", ".🔥", ".📦")

PathLike: TypeAlias = str | os.PathLike[str]


class KernelLibrary:
    """The operators that some files define. Loading a file runs it; nothing is kept elsewhere."""

    def __init__(self, paths: Iterable[PathLike] | PathLike = ()) -> None:
        self._paths: dict[Path, Path] = {}
        self._operators: dict[tuple[str, str], Operator] = {}
        self.load_paths(paths)

    @property
    def operators(self) -> Mapping[tuple[str, str], Operator]:
        """By domain and name, as a `Program` holds them."""
        return self._operators

    def library_paths(self) -> list[Path]:
        return list(self._paths.values())

    def load_paths(self, custom_extensions: Iterable[PathLike] | PathLike) -> None:
        if isinstance(custom_extensions, str | os.PathLike):
            custom_extensions = [custom_extensions]
        for path in custom_extensions:
            self.add_path(path)

    def add_path(self, path: PathLike) -> None:
        """Loads a Python file, or each one in a directory."""
        given = Path(path)
        if given.resolve() in self._paths:
            return
        found: dict[tuple[str, str], Operator] = {}
        for file in _python_files(given):
            for operator in _operators_in(file):
                key = CUSTOM_DOMAIN, operator.name
                if key in found or key in self._operators:
                    raise GraphError(f"{file} defines the custom op {operator.name!r} again")
                found[key] = replace(operator, domain=CUSTOM_DOMAIN)
        if not found:
            raise GraphError(f"{given} defines no operator in a `Family`")
        self._operators.update(found)
        self._paths[given.resolve()] = given

    def __getitem__(self, kernel: str) -> Operator:
        return self._operators[CUSTOM_DOMAIN, kernel]

    def __contains__(self, kernel: object) -> bool:
        return (CUSTOM_DOMAIN, kernel) in self._operators

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(name for _, name in self._operators))


def _python_files(path: Path) -> list[Path]:
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    python = [file for file in files if file.suffix == ".py"]
    if not python and any(file.suffix in _MOJO_SUFFIXES for file in files):
        raise InputError(
            f"{path} is Mojo, which refgraph cannot run; define the operator in a Python file with"
            " refgraph.graph.extension.Family"
        )
    if not path.exists():
        raise InputError(f"the custom extension {path} does not exist")
    if not python:
        raise InputError(f"{path} is not a Python file, or a directory that has one")
    return python


def _operators_in(file: Path) -> list[Operator]:
    names: dict[str, Any] = {"__name__": file.stem, "__file__": str(file)}
    exec(compile(file.read_bytes(), str(file), "exec"), names)
    families = {id(value): value for value in names.values() if isinstance(value, Family)}
    operators = [operator for family in families.values() for operator in family.operators]
    for operator in operators:
        signature = operator.signature
        try:
            _ = signature.inputs, signature.outputs, signature.attributes
        except (AssertionError, IndexError, KeyError, NameError, ValueError):
            raise GraphError(
                f"{file}: the signature {signature.text!r} does not fit {operator.name}'s function."
                " It needs a type for each positional parameter, and each keyword-only parameter"
                " needs an annotation such as int, float, str or DType"
            ) from None
    return operators
