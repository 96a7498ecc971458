import numpy as np

from tests.operators.breaks import node

REALS, CODES = np.ones((2, 3), np.float32), np.ones((2, 3), np.uint8)
ZEROS = np.zeros(2, np.uint8)


def layouts(op, x):
    return {
        f"{op}.C1": node(op, x, [1.0, 1.0, 1.0], ZEROS),
        f"{op}.C2": node(op, x, [1.0, 1.0], axis=2),
        f"{op}.C3": node(op, x, [1.0, 1.0], axis=1),
        f"{op}.C4": node(op, x, [[1.0], [1.0]], block_size=2),
    }


BREAKS = {
    **layouts("QuantizeLinear", REALS),
    "QuantizeLinear.C5": node("QuantizeLinear", REALS, 1.0, np.uint8(0), output_dtype=3),
    "QuantizeLinear.C6": node("QuantizeLinear", REALS, 1.0, precision=6),
    "QuantizeLinear.C7": node("QuantizeLinear", REALS, [1.0, 1.0, 1.0], opset=10),
    **layouts("DequantizeLinear", CODES),
    "DequantizeLinear.C5": node("DequantizeLinear", CODES, [1.0, 1.0, 1.0], opset=10),
}
