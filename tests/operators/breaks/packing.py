import numpy as np

from tests.operators.breaks import node

BYTES = np.zeros(18, np.uint8)

BREAKS = {
    "Pack.C1": node("Pack", BYTES, bits=2, radix=4),
    "Pack.C2": node("Pack", BYTES, radix=256, group_size=8),
    "Pack.C3": node("Pack", np.uint8(0), bits=2),
    "Unpack.C1": node("Unpack", BYTES, 18, radix=3),
    "Unpack.C2": node("Unpack", BYTES, 18, bits=9),
    "Unpack.C3": node("Unpack", BYTES, 18, bits=8, axis=1),
    "Unpack.C4": node("Unpack", BYTES, [9, 9], bits=8),
    "Unpack.C5": node("Unpack", BYTES, 18, bits=4),
    "DequantizePacked.C1": node("DequantizePacked", BYTES, format="gguf:Q4_0", shape=(32,)),
    "DequantizePacked.C2": node("DequantizePacked", BYTES, format="gguf:q4_0", shape=(2, 16)),
    "DequantizePacked.C3": node("DequantizePacked", BYTES, format="gguf:q4_0", shape=(64,)),
}
