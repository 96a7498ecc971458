"""Each runtime as a function that imports it, and gives one that loads a file.

As a script it loads and runs a model once, and prints the seconds and the process's peak bytes.
"""

import os
import sys
import time
from pathlib import Path

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def ours(threads):
    from refgraph import compile

    return lambda file: compile(file, "cpu", threads=threads).run


def onnxruntime(threads):
    import onnxruntime

    def load(file):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 3
        session = onnxruntime.InferenceSession(file, options)
        return lambda feeds: session.run(None, feeds)

    return load


def openvino(threads):
    sys.modules["openvino_telemetry"] = None  # or importing it sends a usage event
    import openvino

    def load(file):
        settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
        return openvino.Core().compile_model(file, "CPU", settings).create_infer_request().infer

    return load


def onnx_reference(_):
    from onnx.reference import ReferenceEvaluator

    def load(file):
        evaluator = ReferenceEvaluator(file)
        return lambda feeds: evaluator.run(None, feeds)

    return load


RUNTIMES = {
    "cpu": ours,
    "onnxruntime": onnxruntime,
    "OpenVINO": openvino,
    "onnx.reference": onnx_reference,
}

if __name__ == "__main__":
    name, threads, model, inputs = sys.argv[1:]
    load, feeds = RUNTIMES[name](int(threads)), dict(np.load(inputs))
    start = time.perf_counter()
    load(model)(feeds)
    seconds = time.perf_counter() - start
    # getrusage would count what the parent had when it forked.
    peak = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
    print(seconds, 1024 * int(peak))
