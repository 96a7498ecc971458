"""What the oracle's tests share."""

import ml_dtypes
import numpy as np

from refgraph.onnx import from_proto
from refgraph.oracle import judge
from tests import support

f16, f32, bf16 = np.float16, np.float32, ml_dtypes.bfloat16


def normal(*shape, seed=0, dtype=f32):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def of_node(op, inputs, *results, profile="default", precision=None, accumulate=None, **attributes):
    """The judgement on the results of one operator."""
    model, feeds = support.one_node(op, *inputs, outputs=len(results), **attributes)
    how = {"profile": profile, "precision": precision, "accumulate": accumulate}
    return judge(from_proto(model), feeds, list(map(np.asarray, results)), **how)


def of_graph(body, feeds, *results, outputs="y", **how):
    """The judgement on the results of a graph with these nodes."""
    names = {"float32": "float", "float64": "double"}
    ports = [
        f"{names.get(x.dtype.name, x.dtype.name)}{list(x.shape) or ''} {name}"
        for name, x in feeds.items()
    ]
    text = f"g ({', '.join(ports)}) => ({outputs}) {{ {body} }}"
    return judge(support.program(text, 22), feeds, list(map(np.asarray, results)), **how)


def scaled(x, factor):
    return (x.astype(float) * factor).astype(x.dtype)


def held(x, dtype):
    return x.astype(dtype).astype(f32)
