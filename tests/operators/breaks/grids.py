import numpy as np

from tests.operators.breaks import node

X = GRID = [[[0.0]]]

BREAKS = {
    "GridSample.C1": node("GridSample", X, GRID, mode="bilinear"),
    "GridSample.C2": node("GridSample", [[["a"]]], GRID),
    "GridSample.C3": node("GridSample", X[0], GRID[0]),
    "GridSample.C4": node("GridSample", X, [[[0.0, 0.0]]]),
    "GridSample.C5": node("GridSample", np.zeros((1, 1, 0)), GRID),
    "GridSample.C6": node("GridSample", X, GRID, opset=16),
    "AffineGrid.C1": node("AffineGrid", np.zeros((1, 2, 3)), [[1, 1, 2, 2]]),
    "AffineGrid.C2": node("AffineGrid", np.zeros((1, 2, 3)), [1, 1, 2, 2, 2]),
}
