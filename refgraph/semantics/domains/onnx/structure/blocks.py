"""Operators that trade an image's channels for its pixels, or the reverse.

Takes:
    x [N, C, H, W]: A batch of N images, each with C channels.
    blocksize: The side of a square of pixels.
    mode: The order of the channels: DCR or CRD.
"""

from typing import Any

from refgraph.ir import dims
from refgraph.ir.dims import Dim, Dims
from refgraph.ir.values import Tensor
from refgraph.semantics import shapes, typesets
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.operator import Family
from refgraph.semantics.rules import Rule

family = Family("Blocks")

IMAGES = Rule("The input has rank 4: batch, channels, height and width.")
BLOCK_SIZE = Rule("`blocksize` is positive.")
BLOCK_ORDER = Rule("`mode` is DCR or CRD.")
WHOLE_BLOCKS = Rule("The sizes that shrink are divisible by what they shrink by.")

_BLOCK_RULES = (IMAGES, BLOCK_SIZE, BLOCK_ORDER, WHOLE_BLOCKS)


def _images(x: Tensor, blocksize: int, mode: str) -> Dims:
    BLOCK_SIZE.require(blocksize > 0, f"it is {blocksize}")
    BLOCK_ORDER.require(mode in ("DCR", "CRD"), f"it is {mode!r}")
    return shapes.with_rank(IMAGES, x, 4)


def _shrunk(size: Dim, factor: int) -> Dim:
    WHOLE_BLOCKS.require(not dims.differ(size % factor, 0), f"{factor} does not divide {size}")
    return size // factor


def _spread(x: Tensor, *, blocksize: int, mode: str) -> Dims:
    n, c, h, w = _images(x, blocksize, mode)
    return n, _shrunk(c, blocksize**2), h * blocksize, w * blocksize


def _stacked(x: Tensor, *, blocksize: int, mode: str) -> Dims:
    n, c, h, w = _images(x, blocksize, mode)
    return n, c * blocksize**2, _shrunk(h, blocksize), _shrunk(w, blocksize)


def _regrouped(op: Ops, x: Term, sizes: dict[str, Dim], before: str, after: str) -> Any:
    """Views `x` as having the axes named by the letters of `before`, and reorders them."""
    x = op.Reshape(x, [sizes[letter] for letter in before], allowzero=1)
    return op.Transpose(x, perm=[before.index(letter) for letter in after])


# Axes by letter: i and j are the row and the column within a block.
_IN_SPACE = "nchiwj"
_IN_DEPTH = {"DCR": "nijchw", "CRD": "ncijhw"}


@family.composite(
    "DepthToSpace",
    (1, 11, 13, 28),
    "T -> T",
    types={"T": typesets.CLASSIC_13},
    added={"mode": 11},
    rules=_BLOCK_RULES,
    infer=_spread,
    moves=True,
)
def depth_to_space(op: Ops, x: Term, *, blocksize: int, mode: str = "DCR") -> Any:
    """Spreads the channels of each pixel over a square of pixels. Let b be the square's side, and D
    the number of channels in the result. Row i and column j of the square, in channel c, come from
    channel (i b + j) D + c in `mode` DCR, and from channel (c b + i) b + j in CRD.

    Gives:
        [N, C // blocksize**2, H * blocksize, W * blocksize]

    >>> op.DepthToSpace(np.arange(8).reshape(1, 8, 1, 1), blocksize=2)
    int64[1, 2, 2, 2] [[[[0, 2], [4, 6]], [[1, 3], [5, 7]]]]
    """
    shape = _spread(x.value, blocksize=blocksize, mode=mode)
    sizes = dict(zip("nchwij", (*shape[:2], *x.shape[2:], blocksize, blocksize), strict=True))
    return op.Reshape(_regrouped(op, x, sizes, _IN_DEPTH[mode], _IN_SPACE), shape, allowzero=1)


@family.composite(
    "SpaceToDepth",
    (1, 13, 28),
    "T -> T",
    types={"T": typesets.CLASSIC_13},
    added={"mode": 28},
    rules=_BLOCK_RULES,
    infer=_stacked,
    moves=True,
)
def space_to_depth(op: Ops, x: Term, *, blocksize: int, mode: str = "DCR") -> Any:
    """Stacks each square of side `blocksize` into the channels of one pixel. It undoes DepthToSpace
    of the same `mode`.

    Gives:
        [N, C * blocksize**2, H // blocksize, W // blocksize]

    >>> op.SpaceToDepth([[[[0, 2], [4, 6]], [[1, 3], [5, 7]]]], blocksize=2, mode="CRD")
    int64[1, 8, 1, 1] [[[[0]], [[2]], [[4]], [[6]], [[1]], [[3]], [[5]], [[7]]]]
    """
    shape = _stacked(x.value, blocksize=blocksize, mode=mode)
    sizes = dict(zip("nchwij", (*x.shape[:2], *shape[2:], blocksize, blocksize), strict=True))
    return op.Reshape(_regrouped(op, x, sizes, _IN_SPACE, _IN_DEPTH[mode]), shape, allowzero=1)
