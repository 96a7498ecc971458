"""Backends and optimisers for campaigns. Most import nothing, and so start fast."""

import os
import time


def _has(model, *ops):
    return any(node.op_type in ops for node in model.graph.node)


def right(model, feeds):
    from refgraph import compile

    return compile(model).run(feeds)


def swaps(model):
    for node in model.graph.node:
        node.op_type = {"Sin": "Cos", "Floor": "Ceil"}.get(node.op_type, node.op_type)
    return model


def two_faults(model, feeds):
    return right(swaps(model), feeds)


def no_sine(model, feeds):
    return declines_all(model, feeds) if _has(model, "Sin") else right(model, feeds)


def declines_all(model, feeds):
    raise NotImplementedError


def raises(model, feeds):
    if _has(model, "Sin"):
        raise KeyError(f"no room for {model.graph.output[0].name} in {len(model.graph.node)} nodes")
    raise NotImplementedError


def aborts(model, feeds):
    return os.abort() if _has(model, "Sin") else declines_all(model, feeds)


def hangs(model, feeds):
    return time.sleep(600) if _has(model, "Sin") else declines_all(model, feeds)
