"""The cases in the two data files beside this one."""

import tomllib
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tests import support


@dataclass(frozen=True)
class Case:
    name: str
    text: str
    inputs: dict
    expected: dict
    kind: str = ""
    why: str = ""
    wrong_on: list = field(default_factory=list)
    """Tools, at the releases in VERSIONS."""
    right_on: list = field(default_factory=list)

    @property
    def model(self):
        return support.parse(self.text)

    def __str__(self):
        return self.name


def _arrays(entries):
    return {
        name: np.resize(np.array(entry["values"], entry["dtype"]), entry["shape"])
        for name, entry in entries.items()
    }


def _case(name, model, inputs=None, expected=None, **notes):
    return Case(name, model, _arrays(inputs or {}), _arrays(expected or {}), **notes)


def _read(file):
    return tomllib.loads(Path(__file__).with_name(file).read_text())


_wrong = _read("wrong.toml")
VERSIONS = _wrong.pop("versions")
WRONG = [_case(name, **entry) for name, entry in _wrong.items()]
UNSPECIFIED = [_case(name, **entry) for name, entry in _read("unspecified.toml").items()]
