import numpy as np

from tests.operators.breaks import node

BREAKS = {
    "ImageDecoder.C1": node("ImageDecoder", np.zeros((1, 1), np.uint8)),
    "ImageDecoder.C2": node("ImageDecoder", np.zeros(1, np.uint8), pixel_format="CMYK"),
}
