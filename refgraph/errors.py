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
        message = super().__str__()
        return f"{' > '.join(self._places)}: {message}" if self._places else message


class GraphError(RefgraphError):
    """The graph, or the file that should hold it, is not valid."""


class InputError(RefgraphError):
    """What was fed, or asked for, does not fit the graph."""


class RunError(RefgraphError):
    """A valid graph met values for which it has no result, such as an index out of range."""


class LimitError(RefgraphError):
    """Going on would exceed a stated limit."""


class DeviceError(RefgraphError):
    """The GPU that was asked for cannot be used, or has no memory left."""


class RefgraphWarning(UserWarning):
    """The graph bends a rule in a way that runtimes accept, and so does refgraph."""
