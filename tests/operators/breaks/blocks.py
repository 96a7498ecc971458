import numpy as np

from tests.operators.breaks import node

IMAGE = np.zeros((1, 4, 2, 2), np.float32)

BREAKS = {
    "DepthToSpace.C1": node("DepthToSpace", IMAGE[0], blocksize=2),
    "DepthToSpace.C2": node("DepthToSpace", IMAGE, blocksize=-2),
    "DepthToSpace.C3": node("DepthToSpace", IMAGE, blocksize=2, mode="RCD"),
    "DepthToSpace.C4": node("DepthToSpace", IMAGE, blocksize=4),
    "SpaceToDepth.C1": node("SpaceToDepth", IMAGE[0], blocksize=2),
    "SpaceToDepth.C2": node("SpaceToDepth", IMAGE, blocksize=0),
    "SpaceToDepth.C3": node("SpaceToDepth", IMAGE, blocksize=2, mode="dcr"),
    "SpaceToDepth.C4": node("SpaceToDepth", IMAGE, blocksize=4),
}
