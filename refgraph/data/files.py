"""Inputs and results in the files that people have. See `docs/running.md`."""

import json
import os
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import count, takewhile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from refgraph.data import conversion, npz, polygraphy
from refgraph.data.polygraphy import Runs
from refgraph.errors import InputError
from refgraph.graph.weights import check_known_dtype, read_safetensors
from refgraph.ir import dtypes
from refgraph.ir.graphs import Program
from refgraph.ir.values import Buffer, Map, Opt, Seq, Tensor, Value
from refgraph.onnx.value_files import data_locations, read_value, stored_name
from refgraph.oracle.subjects import result_names
from refgraph.semantics.unknown import UnknownOperators
from refgraph.semantics.verify import verify

_ONE_VALUE = (".pb", ".npy")
_TABLES = (".csv", ".tsv", ".txt", ".xls", ".xlsx")


class _Wanted(NamedTuple):
    role: str
    """ "input" or "output", as the files in ONNX's folders are named."""
    types: Mapping[str, Value | None]
    order: Sequence[str]
    """The values that have to be there, for files that give no names."""


class _Saved(NamedTuple):
    """The contents of a file of Polygraphy's."""

    runs: Runs


def read_inputs(
    paths: Sequence[Path], program: Program, note: Callable[[str], None]
) -> dict[str, Any]:
    first, *others = read_input_sets(paths, program, note)
    if others:
        raise InputError(
            f"{', '.join(map(str, paths))} holds {len(others) + 1} iterations, and this command"
            " takes one set of inputs; `check` and `compare` take several, with --samples"
        )
    return first


def read_input_sets(
    paths: Sequence[Path], program: Program, note: Callable[[str], None]
) -> list[dict[str, Any]]:
    """One set, or one for each iteration that Polygraphy saved. An array of another dtype is
    converted, with a note, if that changes no element."""
    types = {port.name: port.type for port in program.main.inputs}
    required = [name for name in types if name not in program.main.constants]
    sets = _read_all(paths, _Wanted("input", types, required))[""]
    notes: list[str] = []

    def fitted(name: str, x: Any, declared: Value | None) -> Any:
        if isinstance(declared, Opt):
            return fitted(name, x, declared.element)
        if isinstance(declared, Seq) and isinstance(x, list):
            return [fitted(name, item, declared.element) for item in x]
        if isinstance(declared, Tensor | Buffer) and isinstance(x, np.ndarray):
            x = conversion.losslessly(name, x, declared.dtype, notes.append)
            return x.copy() if isinstance(declared, Buffer) else x  # which a run may write
        return x

    sets = [{name: fitted(name, x, types.get(name)) for name, x in one.items()} for one in sets]
    for text in dict.fromkeys(notes):
        note(text)
    return sets


def read_results(path: Path, program: Program) -> Runs:
    """Outputs, and perhaps inner values. Nothing is converted: a wrong dtype is a fault."""
    try:
        main = verify(program)
    except UnknownOperators:  # a check goes on around them, with no types but the declared ones
        declared = {port.name: port.type for port in (*program.main.hints, *program.main.outputs)}
        types = {name: declared.get(name) for name in program.main.names}
        return _read_all([path], _Wanted("output", types, [x.name for x in program.main.outputs]))
    order = result_names(main)
    # A sequence is read by its type, so only those that must be there are looked for.
    types = {n: x for n, x in main.types.items() if isinstance(x, Tensor | Buffer) or n in order}
    return _read_all([path], _Wanted("output", types, order))


def files_behind(path: Path) -> Iterator[Path]:
    """The data that `path` stands for, inputs and results alike."""
    folders = [path, *_data_sets(path)] if os.path.isdir(path) else []
    for file in [file for folder in folders for file in _value_files(folder)] or [path]:
        yield file
        if file.suffix.lower() == ".pb" and file.is_file():
            yield from (file.parent / one for one in data_locations(file) if "\0" not in one)


def _read_all(paths: Sequence[Path], wanted: _Wanted) -> Runs:
    """Polygraphy's iterations follow one another, and the values of other files join each of them.
    Names that `wanted` lacks are passed on as they are."""
    try:
        files = [file for path in paths for file in _files(path, wanted)]
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from None
    names = _names([file for file in files if file.suffix.lower() in _ONE_VALUE], wanted)
    shared: list[tuple[Path, dict[str, Any]]] = []
    runs: dict[str, list[list[tuple[Path, dict[str, Any]]]]] = {}
    for file in files:
        found = _read(file, names.get(file, ""), wanted)
        if isinstance(found, _Saved):
            for runner, iterations in found.runs.items():
                runs.setdefault(runner, []).extend([(file, values)] for values in iterations)
        else:
            shared.append((file, found))
    # A file that holds only arrays can show an empty sequence only by leaving it out.
    only_arrays = any(not x.is_dir() and x.suffix.lower() not in (".json", ".pb") for x in paths)
    return {
        runner: [_gathered(_joined([*shared, *own]), wanted, only_arrays) for own in iterations]
        for runner, iterations in (runs or {"": [[]]}).items()
    }


def _joined(parts: Sequence[tuple[Path, dict[str, Any]]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    origins: dict[str, Path] = {}
    for file, found in parts:
        for name, x in found.items():
            if name in values:
                raise InputError(
                    f"{file} holds {name!r}, and so does an earlier file, {origins[name]}"
                )
            values[name], origins[name] = x, file
    return values


def _gathered(values: dict[str, Any], wanted: _Wanted, only_arrays: bool) -> dict[str, Any]:
    """Makes the declared values of the arrays that stand for them."""
    for name, declared in wanted.types.items():
        inner = declared.element if isinstance(declared, Opt) else declared
        if isinstance(inner, Seq) and name not in values:
            keys = list(takewhile(values.__contains__, (f"{name}.{i}" for i in count())))
            if keys or (only_arrays and inner is declared):
                values[name] = [_retyped(values.pop(key), inner.element) for key in keys]
        elif isinstance(inner, Map):
            values |= _maps(name, inner, values, only_arrays)
        elif isinstance(inner, Tensor | Buffer) and name in values:
            values[name] = _retyped(values[name], inner)
    return values


def _maps(name: str, declared: Map, values: dict[str, Any], only_arrays: bool) -> dict[str, Any]:
    """Takes the arrays that stand for a map out of `values`. Where the model fixes the keys, as
    ZipMap does, a plain matrix will do."""
    if isinstance(values.get(name), np.ndarray) and declared.keys.data is not None:
        keys, rows = declared.keys.data, values.pop(name)
    elif f"{name}.keys" in values and f"{name}.values" in values:
        keys, rows = values.pop(f"{name}.keys"), values.pop(f"{name}.values")
    else:
        return {name: []} if name not in values and only_arrays and declared.is_sequence else {}
    if (
        rows.ndim != declared.element.rank
        or rows.shape[-1:] != keys.shape
        or len(set(keys.tolist())) < keys.size
    ):
        raise InputError(
            f"{name!r} is {declared}, but its values of the shape {rows.shape} do not give one for"
            f" each of {keys.size} distinct keys"
        )
    maps = [dict(zip(keys.tolist(), row, strict=True)) for row in np.atleast_2d(rows)]
    return {name: maps if declared.is_sequence else maps[0]}


def _read(path: Path, name: str, wanted: _Wanted) -> dict[str, Any] | _Saved:
    """`name` is for a format that holds one value."""
    if path.is_file() and not path.stat().st_size:
        raise InputError(f"{path} is empty")
    match suffix := path.suffix.lower():
        case ".npy":
            return {name: npz.read_one(path)}
        case ".pb":
            return {name: read_value(path, wanted.types[name])}
        case ".safetensors":
            return {key: check_known_dtype(key, x) for key, x in read_safetensors(path).items()}
        case ".json":
            return _json(path, wanted)
    if suffix in _TABLES:
        raise InputError(
            f"{path} is a table, such as CSV, which gives no dtype or shape; load it with"
            " np.loadtxt or pandas, and save it with np.save"
        )
    if suffix != ".npz" and path.is_file() and not zipfile.is_zipfile(path):
        raise InputError(
            f"{path} is not in a format that refgraph reads: .npz, .npy, .safetensors, .json or .pb"
        )
    return npz.read(path, wanted.types)


def _names(files: Sequence[Path], wanted: _Wanted) -> dict[Path, str]:
    """Of each file's one value: the name inside it, or the file's own, or its number's."""
    if wanted.role == "output" and len(files) == len(wanted.order) == 1:
        # Whatever the file is called, it cannot be an inner value: the output has to be there.
        wanted = wanted._replace(types={name: wanted.types[name] for name in wanted.order})
    stored = {file: stored_name(file) for file in files if file.suffix.lower() == ".pb"}
    names = {file: name for file, name in stored.items() if name and name in wanted.types}
    own = {file: _own_name(file, wanted) for file in files if file not in names}
    numbers = {file: n for file in own if (n := _number(file, wanted.role)) is not None}
    counted = {file: wanted.order[n] for file, n in numbers.items() if n < len(wanted.order)}
    # A model may call its own inputs `input_1` and `input_2`. Then either all of the numbered
    # files are named after them, or all of them count.
    if not all(own[file] for file in numbers):
        own |= {file: counted.get(file) for file in numbers}
    elif len(counted) == len(wanted.order):
        for file, name in counted.items():
            if file in stored and name != own[file]:
                raise InputError(
                    f"{file} may be for {own[file]!r}, by its name, or for {name!r}, by its number;"
                    " store the name in the tensor"
                )
    for file, found in own.items():
        if not found and (len(wanted.order) != 1 or file in numbers):
            raise InputError(
                f"{file} is for none of the {wanted.role}s {wanted.order}; name it after one"
            )
        names[file] = found or wanted.order[0]
    return names


def _own_name(file: Path, wanted: _Wanted) -> str | None:
    if file.stem in wanted.types:
        return file.stem
    alike = [name for name in wanted.types if name.casefold() == file.stem.casefold()]
    return alike[0] if len(alike) == 1 else None


def _number(file: Path, role: str) -> int | None:
    numbered = re.fullmatch(rf"{role}_(\d+)", file.stem, re.IGNORECASE)
    return int(numbered[1]) if numbered else None


def _files(path: Path, wanted: _Wanted) -> list[Path]:
    if not path.is_dir():
        return [path]
    sets = _data_sets(path)
    if len(sets) > 1:
        raise InputError(f"{path} has {len(sets)} sets of data; name one, such as {sets[0]}")
    other = "output" if wanted.role == "input" else "input"
    files = [
        file
        for file in _value_files(sets[0] if sets else path)
        if file.stem in wanted.order or _number(file, other) is None
    ]
    if not files and wanted.order:
        raise InputError(f"{path} has no {wanted.role}_0.pb, and no .npy files")
    return files


def _data_sets(folder: Path) -> list[Path]:
    named = (one for one in folder.glob("*") if one.name.lower().startswith("test_data_set_"))
    return sorted(filter(Path.is_dir, named))


def _value_files(folder: Path) -> list[Path]:
    files = sorted(file for file in folder.glob("[!.]*") if file.suffix.lower() in _ONE_VALUE)
    return files or polygraphy.iteration_files(folder)


def _once_each(pairs: list[tuple[str, Any]], source: Path) -> dict[str, Any]:
    for name, times in Counter(name for name, _ in pairs).items():
        if times > 1:
            raise InputError(f"{source} gives {name!r} {times} times")
    return dict(pairs)


def _json(path: Path, wanted: _Wanted) -> dict[str, Any] | _Saved:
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
    if polygraphy.is_saved(found):
        runs = polygraphy.decode(found, path)
        if (held := "input" if "" in runs else "output") != wanted.role:
            raise InputError(
                f"{path} holds the {held}s that Polygraphy saved, not the {wanted.role}s"
            )
        return _Saved(runs)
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
