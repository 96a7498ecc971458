"""Why the code under test gave no results."""

from enum import StrEnum, auto
from typing import NamedTuple


class Kind(StrEnum):
    DECLINED = auto()
    NOT_TRIED = auto()
    RAISED = auto()
    DIED = auto()
    EXITED = auto()
    HUNG = auto()
    OUT_OF_MEMORY = auto()
    BAD_RETURN = auto()
    CHANGED_FEEDS = auto()
    # These are said of a model that should replace another, such as an optimiser's.
    INVALID_MODEL = auto()
    OTHER_INTERFACE = auto()
    MODEL_FAILS = auto()


class Failure(NamedTuple):
    kind: Kind
    message: str
    """A sentence for people. Nothing is decided by it."""
    label: str = ""
    """The exception's type, the signal, the exit code, what was returned, or our rule."""
    text: str = ""
    """What the exception says. It is only ever compared with another failure's."""

    @property
    def verdict(self) -> str:
        if self.kind in (Kind.DECLINED, Kind.NOT_TRIED):
            return "unsupported"
        of_model = self.kind in (Kind.INVALID_MODEL, Kind.OTHER_INTERFACE, Kind.MODEL_FAILS)
        return "violation" if of_model or self.kind is Kind.CHANGED_FEEDS else "crash"


class Failed(Exception):
    """Raised by code under test that stands in front of another. Its argument is that `Failure`."""
