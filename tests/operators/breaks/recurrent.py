import numpy as np

from tests.operators.breaks import node

BREAKS = {}
for name, gates in {"RNN": 1, "GRU": 3, "LSTM": 4}.items():
    inputs = np.ones((2, 1, 1)), np.ones((1, gates, 1)), np.ones((1, gates, 1))
    BREAKS |= {
        f"{name}.C1": node(name, *inputs, direction="both"),
        f"{name}.C2": node(name, *inputs, hidden_size=2),
        f"{name}.C3": node(name, *inputs, None, np.array([3], np.int32)),
        f"{name}.C4": node(name, *inputs, activations=("Gelu",)),
        f"{name}.C5": node(name, *inputs, clip=-1.0),
    }
