import numpy as np

from tests.operators.breaks import node

REAL, COMPLEX, NEITHER = (np.ones((1, 4, parts), np.float32) for parts in (1, 2, 3))

BREAKS = {
    "DFT.C1": node("DFT", NEITHER),
    "DFT.C2": node("DFT", REAL, onesided=1, inverse=1),
    "DFT.C3": node("DFT", REAL, [4, 4]),
    "DFT.C4": node("DFT", REAL, 0),
    "DFT.C5": node("DFT", REAL, None, 3),
    "DFT.C6": node("DFT", REAL, axis=-1, opset=17),
    "STFT.C1": node("STFT", NEITHER, 1),
    "STFT.C2": node("STFT", COMPLEX, 1),
    "STFT.C3": node("STFT", REAL, [1, 1]),
    "STFT.C4": node("STFT", REAL, 1, None, 0),
    "STFT.C5": node("STFT", [1.0, 2.0], 1),
    "STFT.C6": node("STFT", REAL, 0),
    "STFT.C7": node("STFT", REAL, 1, [1.0, 1.0], 3),
}
