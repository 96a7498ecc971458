"""A folder with several sets of inputs, as `--samples` takes it."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from refgraph.data.files import files_behind, read_inputs
from refgraph.errors import InputError
from refgraph.interpreter.feeds import admit
from refgraph.ir.graphs import Program
from refgraph.semantics.verify import verify

_SUFFIXES = (".npz", ".npy", ".safetensors", ".json", ".pb")


def sample_paths(folder: Path) -> list[Path]:
    """One file or one `test_data_set_N` for each set, in the order of the numbers in their names.
    If there are such folders, they are the samples, whatever lies beside them."""
    try:
        entries = [path for path in folder.iterdir() if not path.name.startswith(".")]
    except OSError as error:
        raise InputError(f"cannot read {folder}: {error.strerror}") from None
    sets = [x for x in entries if x.is_dir() and x.name.lower().startswith("test_data_set_")]
    found = sets or [x for x in entries if x.suffix.lower() in _SUFFIXES and not x.is_dir()]
    if not found:
        raise InputError(
            f"{folder} has no samples: no test_data_set_N folder, and no file that ends in"
            f" {', '.join(_SUFFIXES)}"
        )
    return sorted(found, key=_natural)


def read_samples(
    folder: Path, program: Program, note: Callable[[str], None]
) -> dict[str, dict[str, Any]]:
    """Each set by the name of its file or folder. One that does not fit the model is refused."""
    main, samples, notes = verify(program), {}, list[str]()
    for path in sample_paths(folder):
        try:
            samples[path.name] = read_inputs([path], program, notes.append)
            admit(main, samples[path.name])
        except InputError as error:
            raise error if str(path) in str(error) else error.at(str(path)) from None
    for text in dict.fromkeys(notes):
        note(text)
    return samples


def sample_files(folder: Path) -> Iterator[Path]:
    """Every file that the samples are read from."""
    return (file for path in sample_paths(folder) for file in files_behind(path))


def _natural(path: Path) -> list[str | int]:
    parts = re.split(r"([0-9]+)", path.name)
    return [int(part) if at % 2 else part for at, part in enumerate(parts)]
