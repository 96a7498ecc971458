"""A trait is something that a program has and that the generator can leave out."""

from collections.abc import Iterable
from enum import StrEnum, auto
from typing import TypeAlias


class TraitKind(StrEnum):
    OPERATOR = auto()
    DTYPE = auto()
    OPSET = auto()
    FEATURE = auto()
    PAIR = auto()
    """An operator with a dtype, or with one of its versions."""
    CPU = auto()
    """An operator that a provider left to the CPU. It is only counted."""


class Trait:
    """Stored as `operator Erf` or `pair Erf 13`. As a dataclass, msgspec would make it a table."""

    def __init__(self, kind: TraitKind, *values: str | int) -> None:
        self.kind, self.values = kind, values

    @staticmethod
    def parse(stored: str) -> "Trait":
        kind, *words = stored.split()
        if len(words) != (2 if kind == TraitKind.PAIR else 1):
            raise ValueError(f"{stored!r} is no trait")
        return Trait(TraitKind(kind), *(int(word) if word.isdigit() else word for word in words))

    @property
    def name(self) -> str:
        return " ".join(map(str, self.values))

    def __repr__(self) -> str:
        return f"{self.kind} {self.name}"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Trait) and vars(self) == vars(other)

    def __lt__(self, other: "Trait") -> bool:
        return str(self) < str(other)

    def __hash__(self) -> int:
        return hash((self.kind, self.values))


Traits: TypeAlias = frozenset[Trait]


def of_kind(kind: TraitKind, traits: Iterable[Trait]) -> list[Trait]:
    return sorted(trait for trait in traits if trait.kind is kind)
