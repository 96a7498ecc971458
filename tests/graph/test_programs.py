"""Programs written for MAX, with only their imports changed.

`programs/recorded.json` has the outputs that MAX 26.7 gave, as dtype, shape and elements. Where MAX
gave none, or wrong ones, NumPy gives them here.
"""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest

from tests.graph.support import assert_close

FOLDER = Path(__file__).with_name("programs")
RECORDED = json.loads((FOLDER / "recorded.json").read_text())


def recorded(name):
    return [np.array(items, dtype).reshape(shape) for dtype, shape, items in RECORDED[name]]


def momentum_steps():
    rng = np.random.default_rng(23)
    param, target = (rng.standard_normal(5, dtype=np.float32) for _ in range(2))
    velocity, stats = np.zeros(5, np.float32), []
    for _ in range(3):
        error = param - target
        velocity = 0.9 * velocity + 2 * error
        param = param - 0.1 * velocity
        stats += [np.mean(error * error), velocity.sum()]
    return [np.array(stats), param, velocity]


def effect_only():
    stats, *state = momentum_steps()
    return [stats[::2], *state]


def conv_pool():
    features, *pools = recorded("conv_pool")
    padded = np.pad(features, [(0, 0), (1, 1), (1, 1), (0, 0)], constant_values=np.nan)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))[:, ::2, ::2]
    return [features, *pools, np.nanmean(windows, (-1, -2))]


def nested():
    return [(np.random.default_rng(4).standard_normal((2, 3), dtype=np.float32) - 0.5) * 3]


COMPUTED = {
    "conv_pool": conv_pool,  # MAX's last output divides whole windows by too small a count
    "optimiser_subgraph": momentum_steps,  # MAX takes one step of the three
    "effect_only_subgraph": effect_only,  # MAX cannot compile it
    "nested_subgraph": nested,  # MAX crashes
}


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.py")), ids=lambda path: path.stem)
def test_program(path):
    expected = COMPUTED[path.stem]() if path.stem in COMPUTED else recorded(path.stem)
    assert_close(runpy.run_path(str(path))["run"](), expected)
