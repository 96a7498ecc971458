"""Nodes left and CPU time, for refgraph's optimiser beside its peers.

python benchmarks/optimiser.py [TOOL ...]

Each tool goes from a ModelProto to a ModelProto, except onnxruntime, which can only write a file.
A time is the best of three new processes, unless one takes more than a few seconds.
"""

import multiprocessing
import os
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnx
import onnx.parser

from refgraph.onnx import hub

MODELS = {
    "MiniLM": "Xenova/all-MiniLM-L6-v2/onnx/model.onnx",
    "Piper": "rhasspy/piper-voices/en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
    "Kokoro": "onnx-community/Kokoro-82M-v1.0-ONNX/onnx/model.onnx",
}
ADAPTERS = {
    "refgraph": "for_refgraph_passes",
    "onnxscript": "for_onnxscript",
    "onnxslim": "for_onnxslim",
    "onnxsim": "for_onnxsim",
}
PATIENCE, BRIEF = 60, 5
Tool = Callable[[onnx.ModelProto], onnx.ModelProto]

LAYER = """s{i} = Shape(v{i})  n{i} = Gather(s{i}, first)  t{i} = Concat<axis = 0>(n{i}, rest)
  r{i} = Reshape(v{i}, t{i})  a{i} = Transpose(r{i})  b{i} = Transpose(a{i})  f{i} = Flatten(b{i})
  p{i} = MatMul(f{i}, w)  q{i} = Add(p{i}, bias)  v{j} = Tanh(q{i})"""


def onnxruntime_basic(model: onnx.ModelProto) -> onnx.ModelProto:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(Path(folder, "model.onnx"))
        onnxruntime.InferenceSession(model.SerializeToString(), options)
        return onnx.load(options.optimized_model_filepath)


def tool_named(name: str) -> Tool:
    if name == "onnxruntime":
        return onnxruntime_basic
    return import_module(f"refgraph.backends.adapters.{ADAPTERS[name]}").run


def measure(tool: Tool, model: onnx.ModelProto) -> tuple[int, float]:
    given = onnx.ModelProto()
    given.CopyFrom(model)  # some tools change their argument
    start = time.process_time()
    result = tool(given)
    return len(result.graph.node), time.process_time() - start


def in_new_process(tool: Tool, model: onnx.ModelProto) -> tuple[int, float] | None:
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    child = context.Process(target=lambda: theirs.send(measure(tool, model)))
    child.start()
    child.join(PATIENCE)
    child.kill()
    return ours.recv() if ours.poll() else None


def best(tool: Tool, model: onnx.ModelProto) -> str:
    if not (first := in_new_process(tool, model)):
        return f"no result within {PATIENCE} s"
    more = [in_new_process(tool, model) or first for _ in range(2 * (first[1] < BRIEF))]
    nodes, seconds = min([first, *more])
    return f"{nodes:>6,} nodes {seconds:>7.2f} s"


def layered(count: int) -> onnx.ModelProto:
    body = "\n".join(LAYER.format(i=i, j=i + 1) for i in range(count))
    return onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["" : 21]>
      g (float[n,4] v0, float[4,4] w, float[4] bias) => (float[n,4] v{count})
      <int64[1] first = {{0}}, int64[2] rest = {{2, 2}}> {{ {body} }}""")


def main(names: list[str]) -> None:
    warnings.simplefilter("ignore")
    tools = {name: tool_named(name) for name in names}
    for tool in tools.values():
        measure(tool, layered(2))  # what a tool sets up once is not its time for a model
    for title, path in MODELS.items():
        model = onnx.load(hub.download(path))
        print(f"{title}: {len(model.graph.node):,} nodes")
        for name, tool in tools.items():
            print(f"  {name:<12}{best(tool, model)}", flush=True)
    small, large = (measure(tool_named("refgraph"), layered(count))[1] for count in (200, 2000))
    print(f"2,000 nodes: {small:.2f} s; 20,000: {large:.2f} s, or {large / small:.1f} times that")


if __name__ == "__main__":
    main(sys.argv[1:] or [*ADAPTERS, "onnxruntime"])
