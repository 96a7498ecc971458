"""Inputs and results in the files that people have. See `docs/running.md`."""

import json
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import count, takewhile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from refgraph.check import conversion, npz
from refgraph.errors import InputError
from refgraph.graph.weights import read_safetensors
from refgraph.ir import dtypes
from refgraph.ir.graphs import Program
from refgraph.ir.values import Buffer, Opt, Seq, Tensor, Value
from refgraph.onnx.tensors import parse_value, stored_name
from refgraph.oracle.subjects import result_names
from refgraph.semantics.verify import verify


class _Wanted(NamedTuple):
    role: str
    """ "input" or "output", as the files in ONNX's folders are named."""
    types: Mapping[str, Value | None]
    order: Sequence[str]
    """The values that have to be there, for files that give no names."""


def read_inputs(
    paths: Sequence[Path], program: Program, note: Callable[[str], None]
) -> dict[str, Any]:
    """An array of another dtype is converted, with a note, if that changes no element."""
    types = {port.name: port.type for port in program.main.inputs}
    required = [name for name in types if name not in program.main.constants]
    feeds = _read_all(paths, _Wanted("input", types, required))

    def fitted(name: str, x: Any, declared: Value | None) -> Any:
        if isinstance(declared, Opt):
            return fitted(name, x, declared.element)
        if isinstance(declared, Seq) and isinstance(x, list):
            return [fitted(name, item, declared.element) for item in x]
        if isinstance(declared, Tensor | Buffer) and isinstance(x, np.ndarray):
            x = conversion.losslessly(name, x, declared.dtype, note)
            return x.copy() if isinstance(declared, Buffer) else x  # which a run may write
        return x

    return {name: fitted(name, x, types.get(name)) for name, x in feeds.items()}


def read_results(path: Path, program: Program) -> dict[str, Any]:
    """Outputs, and perhaps inner values. Nothing is converted: a wrong dtype is a fault."""
    main = verify(program)
    order = result_names(main)
    # A sequence is read by its type, so only those that must be there are looked for.
    types = {n: x for n, x in main.types.items() if isinstance(x, Tensor | Buffer) or n in order}
    return _read_all([path], _Wanted("output", types, order))


def _read_all(paths: Sequence[Path], wanted: _Wanted) -> dict[str, Any]:
    """Names that `wanted` lacks are passed on as they are."""
    values: dict[str, Any] = {}
    for path in paths:
        for name, x in _read(path, wanted).items():
            if name in values:
                raise InputError(f"{path} holds {name!r}, and so does an earlier file")
            values[name] = x
    # A file that holds only arrays can show an empty sequence only by leaving it out.
    only_arrays = any(not x.is_dir() and x.suffix.lower() not in (".json", ".pb") for x in paths)
    for name, declared in wanted.types.items():
        inner = declared.element if isinstance(declared, Opt) else declared
        if isinstance(inner, Seq) and name not in values:
            keys = list(takewhile(values.__contains__, (f"{name}.{i}" for i in count())))
            if keys or (only_arrays and inner is declared):
                values[name] = [_retyped(values.pop(key), inner.element) for key in keys]
        elif isinstance(inner, Tensor | Buffer) and name in values:
            values[name] = _retyped(values[name], inner)
    return values


def _read(path: Path, wanted: _Wanted) -> dict[str, Any]:
    if path.is_dir():
        return _folder(path, wanted)
    if path.is_file() and not path.stat().st_size:
        raise InputError(f"{path} is empty")
    match path.suffix.lower():
        case ".npy":
            return {_name_for(path, wanted): npz.read_one(path)}
        case ".pb":
            name = _name_for(path, wanted)
            return {name: parse_value(path, wanted.types[name])}
        case ".safetensors":
            return read_safetensors(path)
        case ".json":
            return _json(path, wanted)
    return npz.read(path)


def _name_for(file: Path, wanted: _Wanted) -> str:
    """Of the one value in a file: the name inside it, or its own, or its number's."""
    for name in (stored_name(file) if file.suffix.lower() == ".pb" else "", file.stem):
        if name and name in wanted.types:
            return name
    numbered = re.fullmatch(rf"{wanted.role}_(\d+)", file.stem)
    if numbered and int(numbered[1]) < len(wanted.order):
        return wanted.order[int(numbered[1])]
    if len(wanted.order) == 1 and not numbered:
        return wanted.order[0]
    raise InputError(f"{file} is for none of the {wanted.role}s {wanted.order}; name it after one")


def _folder(folder: Path, wanted: _Wanted) -> dict[str, Any]:
    sets = sorted(folder.glob("test_data_set_*"))
    if len(sets) > 1:
        raise InputError(f"{folder} has {len(sets)} sets of data; name one, such as {sets[0]}")
    other = "output" if wanted.role == "input" else "input"
    files = [
        file
        for file in sorted((sets[0] if sets else folder).glob("[!.]*"))
        if file.suffix.lower() in (".pb", ".npy")
        and (file.stem in wanted.types or not re.fullmatch(rf"{other}_\d+", file.stem))
    ]
    if not files and wanted.order:
        raise InputError(f"{folder} has no {wanted.role}_0.pb, and no .npy files")
    pairs = [pair for file in files for pair in _read(file, wanted).items()]
    return _once_each(pairs, folder)


def _once_each(pairs: list[tuple[str, Any]], source: Path) -> dict[str, Any]:
    for name, times in Counter(name for name, _ in pairs).items():
        if times > 1:
            raise InputError(f"{source} gives {name!r} {times} times")
    return dict(pairs)


def _json(path: Path, wanted: _Wanted) -> dict[str, Any]:
    try:
        found = json.loads(
            path.read_bytes(),
            object_pairs_hook=lambda pairs: _once_each(pairs, path),
            parse_float=conversion.parse_decimal,
        )
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(found, dict):
        if len(wanted.order) != 1:
            raise InputError(f"{path} must hold an object with the keys {wanted.order}")
        found = {wanted.order[0]: found}
    try:
        return {
            name: conversion.from_json(name, x, wanted.types.get(name)) for name, x in found.items()
        }
    except InputError as error:
        raise error.at(str(path)) from None


def _retyped(x: Any, declared: Tensor | Buffer) -> Any:
    """NumPy's own files hold a dtype that it lacks as raw bytes."""
    raw = isinstance(x, np.ndarray) and x.dtype.kind == "V" and x.dtype not in dtypes.TABLE
    fits = raw and x.itemsize == declared.dtype.itemsize and declared.dtype.isbuiltin != 1
    return x.view(declared.dtype) if fits else x
