"""How a quantised weight is stored: as uint8, each row a whole number of blocks."""

import enum
from dataclasses import dataclass

from refgraph.errors import GraphError
from refgraph.graph.dim import Dim, DimLike
from refgraph.semantics.domains.onnx.encodings.gguf_blocks import FORMATS

__all__ = ["BlockParameters", "QuantizationConfig", "QuantizationEncoding"]


@dataclass(frozen=True)
class BlockParameters:
    elements_per_block: int
    block_size: int
    """In bytes."""


@dataclass(frozen=True)
class QuantizationConfig:
    """The settings of a GPTQ checkpoint."""

    quant_method: str
    bits: int
    group_size: int
    desc_act: bool = False
    sym: bool = False


class QuantizationEncoding(enum.Enum):
    """Four of GGUF's block formats; and GPTQ, which refgraph names but does not decode."""

    Q4_0 = "Q4_0"
    Q4_K = "Q4_K"
    Q5_K = "Q5_K"
    Q6_K = "Q6_K"
    GPTQ = "GPTQ"

    @enum.property
    def name(self) -> str:
        return self.value.lower()

    @property
    def is_gguf(self) -> bool:
        return self is not QuantizationEncoding.GPTQ

    @property
    def block_parameters(self) -> BlockParameters:
        if not self.is_gguf:
            raise GraphError(f"refgraph decodes GGUF's encodings, and not {self.value}")
        block = FORMATS[f"gguf:{self.name}"]
        return BlockParameters(block.elements, block.layout.itemsize)

    @property
    def elements_per_block(self) -> int:
        return self.block_parameters.elements_per_block

    @property
    def block_size(self) -> int:
        return self.block_parameters.block_size


def stored_size(elements: DimLike, encoding: QuantizationEncoding | None) -> DimLike:
    """The last dim of a weight whose rows have so many elements."""
    if encoding is None:
        return elements
    blocks, rest = divmod(int(Dim(elements)), encoding.elements_per_block)
    if rest:
        raise GraphError(
            f"a row of {elements} elements is no whole number of {encoding.value} blocks,"
            f" which have {encoding.elements_per_block}"
        )
    return blocks * encoding.block_size
