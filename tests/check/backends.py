"""Backends and optimisers that misbehave in every way. Workers load them from this file."""

import ctypes
import os
import re
import subprocess
import sys
import time

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator


def honest(model, feeds):
    return ReferenceEvaluator(model).run(None, feeds)


def _has(model, op):
    return any(node.op_type == op for node in model.graph.node)


def _on_tanh(misbehave):
    def backend(model, feeds):
        if _has(model, "Tanh"):
            misbehave()
        return honest(model, feeds)

    return backend


def _hoard():
    kept = np.ones(2**26)
    time.sleep(60)
    return kept


def _fail():
    raise KeyError("no kernel")


def _decline():
    raise NotImplementedError("no Tanh here")


def _leave():
    print("giving up", file=sys.stderr, flush=True)
    os._exit(7)


segfaults = _on_tanh(lambda: ctypes.string_at(0))
aborts = _on_tanh(os.abort)
hangs = _on_tanh(lambda: time.sleep(600))
hoards = _on_tanh(_hoard)
raises = _on_tanh(_fail)
declines = _on_tanh(_decline)
exits = _on_tanh(_leave)


def chatters(model, feeds):
    print("from Python")
    os.write(1, b"from C\n" * 50_000)
    sys.stdin.read()
    return honest(model, feeds)


def returns_a_dict(model, feeds):
    return {"y": honest(model, feeds)[0]}


def tells_its_process(model, feeds):
    return [np.array(os.getpid())]


def starts_a_child(model, feeds):
    return [np.array(subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"]).pid)]


def spins_with_children(model, feeds, pipe):
    sleep = [sys.executable, "-S", "-c", "import time; time.sleep(60)"]
    children = [subprocess.Popen(sleep, start_new_session=apart).pid for apart in (False, True)]
    with open(pipe, "w") as file:
        print(os.getpid(), *children, file=file)
    re.match("(a+)+$", "a" * 60 + "b")  # native code that keeps the GIL


def tells_its_search_path(model, feeds):
    raise NotImplementedError(str(os.environ.get("PYTHONPATH")))


_broken = []


def breaks_on_abs(model, feeds):
    if _broken or _has(model, "Abs"):
        _broken.append(True)
        raise RuntimeError("an illegal memory access was encountered")
    return honest(model, feeds)


def scales(model, feeds, factor="1"):
    return [x * x.dtype.type(factor) for x in honest(model, feeds)]


def softsign_for_tanh(model):
    for node in model.graph.node:
        node.op_type = "Softsign" if node.op_type == "Tanh" else node.op_type
    return model


def wrong_tanh(model, feeds):
    return honest(softsign_for_tanh(model), feeds)


def renames_output(model):
    (name,) = (port.name for port in model.graph.output[:1])
    model.graph.node.append(onnx.helper.make_node("Identity", [name], [f"{name}_new"]))
    model.graph.output[0].name = f"{name}_new"
    return model


class WrongTanh:
    """With the standard `onnx.backend` interface."""

    def __init__(self, model):
        self.model = model

    @classmethod
    def prepare(cls, model):
        return cls(model)

    def run(self, inputs):
        names = (port.name for port in self.model.graph.input)
        return wrong_tanh(self.model, dict(zip(names, inputs, strict=True)))


not_a_function = 3


_first_results = {}


def remembers(model, feeds):
    shapes = model.SerializeToString(), *(x.shape for x in feeds.values())
    return _first_results.setdefault(shapes, honest(model, feeds))


class Accumulates:
    """It does not clear its output between calls."""

    def __init__(self, model):
        self.model, self.total = model, 0

    prepare = classmethod(lambda cls, model: cls(model))

    def run(self, inputs):
        names = (port.name for port in self.model.graph.input)
        first, *others = honest(self.model, dict(zip(names, inputs, strict=True)))
        self.total = self.total + first
        return [self.total, *others]


def clobbers(model, feeds):
    results = [x.copy() for x in honest(model, feeds)]
    for x in feeds.values():
        x += 1
    return results
