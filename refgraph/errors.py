"""The ways in which refgraph says no. Any other exception is a bug of ours."""

__all__ = [
    "DeviceError",
    "GraphError",
    "InputError",
    "LimitError",
    "RefgraphError",
    "RefgraphWarning",
    "RunError",
]


class RefgraphError(ValueError):
    """The base of every error that refgraph raises on purpose."""

    def __init__(self, message: str, rule: str | None = None) -> None:
        super().__init__(message)
        self.rule = rule
        """The label of the broken rule in the specification, such as `G2` or `Gather.C2`."""
        self._places: list[str] = []

    def at(self, place: str) -> "RefgraphError":
        """Records a place that encloses those recorded so far."""
        self._places.insert(0, place)
        return self

    def __str__(self) -> str:
        places, message = self._places, super().__str__()
        if len(places) > 8:
            places = [*places[:2], f"{len(places) - 5} more", *places[-3:]]
        return printable(f"{' > '.join(places)}: {message}" if places else message)


class GraphError(RefgraphError):
    """The graph, or the file that should hold it, is not valid."""


class InputError(RefgraphError):
    """What was fed, or asked for, does not fit the graph."""


class RunError(RefgraphError):
    """A valid graph met values for which it has no result, such as an index out of range."""


class LimitError(RefgraphError):
    """Going on would exceed a stated limit."""

    def __init__(self, message: str, rule: str | None = None, limit: str | None = None) -> None:
        if limit:
            message += f"; raise it with --max-{limit.replace('_', '-')} or Limits({limit}=...)"
        super().__init__(message, rule)


class DeviceError(RefgraphError):
    """The GPU that was asked for cannot be used, or has no memory left."""


class RefgraphWarning(UserWarning):
    """The graph bends a rule in a way that runtimes accept, and so does refgraph."""


def printable(text: str) -> str:
    """A name from a model must neither steer the terminal nor start a line."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
