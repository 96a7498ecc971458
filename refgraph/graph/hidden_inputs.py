"""The inputs that a graph has besides those that it declares, and how ports record them.

In a main graph they are inputs that a session fills in. In a subgraph they are extra parameters
that each call supplies.
"""

from dataclasses import dataclass
from typing import ClassVar, TypeAlias

from refgraph.dtype import DType
from refgraph.graph.type import HOST, BufferType, TensorType
from refgraph.ir.weights import WEIGHT

DEVICE = "refgraph.device"
PLACEHOLDER = "refgraph.placeholder"
SYMBOL = "refgraph.symbol"
STATE = "refgraph.state"


@dataclass(frozen=True)
class External:
    """A weight. A placeholder's name is completed by the prefix of the call."""

    name: str
    type: TensorType
    placeholder: bool = False

    @property
    def metadata(self) -> dict[str, str]:
        return {WEIGHT: self.name} | ({PLACEHOLDER: "1"} if self.placeholder else {})


@dataclass(frozen=True)
class OuterSymbol:
    """The size of a symbolic dim that only the caller knows."""

    name: str
    type: ClassVar[TensorType] = TensorType(DType.int64, [1], HOST)

    @property
    def metadata(self) -> dict[str, str]:
        return {SYMBOL: self.name}


@dataclass(frozen=True)
class StateBuffer:
    """A buffer that is filled once, when the model is loaded, and lives between runs."""

    type: BufferType
    fill: int | float
    name: ClassVar[str] = "state"

    @property
    def metadata(self) -> dict[str, str]:
        return {STATE: repr(self.fill)}


Hidden: TypeAlias = External | OuterSymbol | StateBuffer
