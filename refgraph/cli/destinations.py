"""Refuses, before any work, a destination that would replace a file that the command needs."""

import os
import sys
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from importlib.machinery import PathFinder
from itertools import chain, combinations
from pathlib import Path
from typing import Any, TypeAlias

import click

from refgraph.errors import RefgraphError

Named: TypeAlias = tuple[str, Path]
"""What a message calls a file, and its path."""


def check_destinations(
    files: Mapping[str, Path | None],
    *sources: Iterable[Named],
    folders: Mapping[str, Path | None] = {},
    made_first: Path | None = None,
) -> None:
    """`files` are replaced, and `folders` may be made; the folder `made_first` surely is.

    Finding the `sources` may mean parsing a model, so they are iterated only if a file exists.
    """
    made = [(label, path) for label, path in folders.items() if path]
    written = [(label, path) for label, path in files.items() if path and not _is_stream(path)]
    for label, path in written:
        ours = made_first and is_same(path.parent, made_first)
        if not ours and not os.path.isdir(path.parent):
            raise click.UsageError(f"cannot write {path}: there is no folder {path.parent}")
        for other, folder in made:
            if any(is_same(path, one) for one in (folder, *folder.absolute().parents)):
                raise click.UsageError(f"cannot write {path} for {label}: {other} needs a folder")
    for (first, a), (second, b) in combinations(written, 2):
        if is_same(a, b):
            raise click.UsageError(f"{first} and {second} would both write {b}")
    refuse_overwriting(written, chain(*sources))


def refuse_overwriting(written: Iterable[Named], sources: Iterable[Named]) -> None:
    existing = {_identity(path): (label, path) for label, path in written if os.path.isfile(path)}
    for what, source in sources if existing else ():
        if found := existing.get(_identity(source)):
            label, path = found
            spelt = "" if path == source else f", {source}"
            raise click.UsageError(f"{label} would overwrite {path}, which is {what}{spelt}")


def is_same(a: Path, b: Path) -> bool:
    return _identity(a) == _identity(b)


def _identity(path: Path) -> Hashable:
    """Equal for all spellings of a path and all links to it, even before the file exists."""
    real = Path(os.path.realpath(path))
    try:
        status = real.stat()
    except OSError:
        # macOS and Windows ignore case by default.
        name = real.name.casefold() if sys.platform in ("darwin", "win32") else real.name
        return real if real == real.parent else (_identity(real.parent), name)
    return status.st_dev, status.st_ino


def _is_stream(path: Path) -> bool:
    """Writing to a pipe or a device, such as /dev/null, replaces nothing."""
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


def model_file(model: str | None, what: str = "the model") -> Iterator[Named]:
    from refgraph.onnx.files import locate

    if model is not None:
        yield what, locate(model)


def external_data(model: str | None, what: str = "the model") -> Iterator[Named]:
    from refgraph.onnx.files import external_locations

    for _, file in model_file(model):
        # A pipe can be read only once, and that is for the command.
        has_any = os.path.isfile(file) and file.suffix.lower() != ".pt2"
        for location in external_locations(file) if has_any else ():
            yield f"external data of {what}", file.parent / location


def model_files(model: str | None, what: str = "the model") -> Iterator[Named]:
    return chain(model_file(model, what), external_data(model, what))


def data_files(option: str, *paths: Path | None) -> Iterator[Named]:
    from refgraph.data.files import files_behind

    for path in filter(None, paths):
        yield from ((f"a file of {option}", file) for file in files_behind(path))


def sample_files(option: str, path: Path | None) -> Iterator[Named]:
    from refgraph.data.samples import sample_paths

    yield from data_files(option, *(sample_paths(path) if path else ()))


def as_far_as_found(sources: Iterable[Named]) -> Iterator[Named]:
    """For one of several models or backends: if it is missing, the others are still checked."""
    with suppress(RefgraphError):
        yield from sources


def backend_files(name: str | None, role: Any, options: Mapping[str, str]) -> Iterator[Named]:
    """Nothing is imported: a backend's code runs only in its worker."""
    from refgraph.backends import resolve

    if name is None:
        return
    yield from ((f"named by --option {key}", Path(value)) for key, value in options.items())
    module = resolve.find(name, role, options).module
    if os.path.isabs(module):
        yield f"the {role}'s file", Path(module)
        return
    folders = [os.getcwd(), *sys.path]
    for part in module.split("."):
        if not (spec := PathFinder.find_spec(part, folders)):
            return
        if spec.origin:
            yield f"the {role}'s file", Path(spec.origin)
        folders = list(spec.submodule_search_locations or ())
