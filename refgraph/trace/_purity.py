"""Which code may depend on something that a fingerprint cannot see.

Python code is read, wherever it is installed. The exceptions are compiled code and the standard
library, which may reach the clock, a file or a hidden generator. Those are trusted only if listed.
"""

import dis
import functools
import sys
from types import CodeType
from typing import Literal, NamedTuple

_PURE = frozenset((
    "refgraph", "numpy", "ml_dtypes", "abc", "bisect", "builtins", "cmath", "collections",
    "collections_abc", "contextlib", "copy", "dataclasses", "enum", "fractions", "functools",
    "heapq", "itertools", "math", "numbers", "operator", "re", "reprlib", "string", "types",
    "typing",
))  # fmt: skip
"""Packages whose results follow from their arguments, but for the names below."""

IMPURE = {
    "builtins": frozenset((
        "__import__", "breakpoint", "eval", "exec", "globals", "hash", "id", "input", "open",
    )),
    "refgraph": frozenset(("load", "load_weights", "read_safetensors", "GGUFWeights")),
    "numpy": frozenset((
        "random", "matlib", "ma", "lib", "testing", "ctypeslib", "datetime64", "empty",
        "empty_like", "load", "loadtxt", "genfromtxt", "fromfile", "fromregex", "memmap", "save",
        "savez", "savez_compressed", "savetxt", "geterr", "seterr", "getbufsize", "setbufsize",
        "get_printoptions", "set_printoptions",
    )),
}  # fmt: skip

REFLECTION = frozenset((
    "getattr", "vars", "dir", "attrgetter", "methodcaller", "__dict__", "__getattribute__",
))  # fmt: skip
"""Code that mentions one of these may read any attribute."""

ESCAPES = frozenset((
    "__builtins__", "__globals__", "__subclasses__", "f_back", "f_globals", "f_locals", "tofile",
    "state_dict", "mmap",
))  # fmt: skip
"""Attributes that lead to state that the code does not name."""


def standing(module: str | None, name: str = "") -> Literal["pure", "readable", "unknown"]:
    """How a module counts, or the function or class `name` in it."""
    package, *inner = (module or "").split(".")
    if package.lstrip("_") in _PURE and (package in _PURE or package in sys.stdlib_module_names):
        return "pure" if IMPURE.get(package, frozenset()).isdisjoint((*inner, name)) else "unknown"
    if package in sys.stdlib_module_names:
        return "unknown"
    if module == "__main__" or module not in sys.modules:
        return "readable"
    file = getattr(sys.modules[module], "__file__", None) or ""
    return "readable" if file.endswith((".py", ".pyc")) else "unknown"


class Mentions(NamedTuple):
    """The names in some code and in the functions that it defines."""

    globals: tuple[str, ...]
    imports: tuple[str, ...]
    attributes: frozenset[str]


@functools.lru_cache(maxsize=4096)
def mentions(code: CodeType) -> Mentions:
    globals, imports, attributes = [], [], set()
    for instruction in dis.get_instructions(code):
        if instruction.opname == "IMPORT_NAME":
            imports.append(instruction.argval)
        elif instruction.opname.endswith(("_GLOBAL", "_NAME", "_GLOBALS")):
            globals.append(instruction.argval)
        elif instruction.opcode in dis.hasname:
            attributes.add(instruction.argval)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            inner = mentions(constant)
            globals += inner.globals
            imports += inner.imports
            attributes |= inner.attributes
        elif isinstance(constant, tuple):  # a class pattern has its attributes here
            attributes.update(one for one in constant if isinstance(one, str))
    return Mentions(tuple(dict.fromkeys(globals)), tuple(imports), frozenset(attributes))
