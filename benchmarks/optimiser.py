"""Nodes left and CPU time, for refgraph's optimiser beside its peers.

python benchmarks/optimiser.py [TOOL ...]
python benchmarks/optimiser.py --decoder FILE [TOOL ...]

Each tool goes from a ModelProto to a ModelProto, except onnxruntime, which can only write a file.
A time is the best of three new processes, unless one takes more than a few seconds.

With --decoder the model is SmolLM2-135M with its cache, which is exported to FILE unless that
exists (this needs PyTorch and transformers). refgraph's result at opset 23 is checked against it,
and the two take turns on one thread of onnxruntime.
"""

import argparse
import multiprocessing
import os
import statistics
import tempfile
import time
import warnings
from collections import Counter
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnx.parser

import refgraph
from refgraph.check.api import check
from refgraph.ir import Program
from refgraph.onnx import hub
from refgraph.passes import OptimizationOptions, optimize, upgrade_opset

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
DECODER = "HuggingFaceTB/SmolLM2-135M"
TURNS = {(1, 32): 21, (1, 1024): 15, (64, 0): 7}
"""For each number of new and of cached tokens, how often the two models take turns."""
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


def in_new_process(
    tool: Tool, model: onnx.ModelProto, patience: int = PATIENCE
) -> tuple[int, float] | None:
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    child = context.Process(target=lambda: theirs.send(measure(tool, model)))
    child.start()
    child.join(patience)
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


def export_decoder(path: Path) -> None:
    import torch
    from decoder_export import export
    from transformers import AutoModelForCausalLM

    export(AutoModelForCausalLM.from_pretrained(DECODER, dtype=torch.float32), path)


def decoder_feeds(program: Program, steps: int, past: int) -> dict[str, Any]:
    random = np.random.default_rng(0)
    ids, mask, *cache = program.main.inputs
    feeds = {
        ids.name: random.integers(0, 40, (1, steps)),
        mask.name: np.ones((1, past + steps), np.int64),
    }
    for port in cache:
        _, heads, _, size = port.type.shape
        feeds[port.name] = random.standard_normal((1, heads, past, size), np.float32)
    return feeds


def time_ratios(program: Program, old: Path, new: Path) -> None:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    sessions = [onnxruntime.InferenceSession(path, options) for path in (old, new)]

    def seconds(session: onnxruntime.InferenceSession, feeds: dict[str, Any]) -> float:
        start = time.process_time()
        session.run(None, feeds)
        return time.process_time() - start

    for (steps, past), count in TURNS.items():
        feeds = decoder_feeds(program, steps, past)
        _, *turns = [[seconds(one, feeds) for one in sessions] for _ in range(1 + count)]
        low, middle, high = statistics.quantiles(after / before for before, after in turns)
        before = 1000 * statistics.median(turn[0] for turn in turns)
        share = f"{middle:.2f} ({low:.2f} to {high:.2f})"
        print(f"  {steps} new, {past} cached: {share} of {before:.0f} ms", flush=True)


def decoder(path: Path, names: list[str]) -> None:
    warnings.simplefilter("ignore")
    if not path.exists():
        export_decoder(path)
    old, start = refgraph.load(path), time.process_time()
    options = OptimizationOptions(constant_folding=True, recursive=True)
    new = optimize(upgrade_opset(old, 23), options).program
    seconds, counts = time.process_time() - start, Counter(node.op for node in new.walk())
    print(f"{DECODER}: {len(old.main.nodes):,} nodes")
    print(f"  {'opset 23':<12}{counts.total():>6,} nodes {seconds:>7.2f} s")
    print(f"  {counts['Attention']} Attention, {counts['RotaryEmbedding']} RotaryEmbedding")
    print("Time on onnxruntime, as a share of the original's: the median, and the quartiles")
    with tempfile.TemporaryDirectory() as folder:
        refgraph.save(new, Path(folder, "new.onnx"))
        time_ratios(old, path, Path(folder, "new.onnx"))
    print(
        "Against the original:",
        check(old, decoder_feeds(old, 2, 3), against=new).verdict,
        flush=True,
    )
    del old, new
    model = onnx.load(path)
    for name in names:
        found = in_new_process(tool_named(name), model, 15 * PATIENCE)
        text = f"{found[0]:>6,} nodes {found[1]:>7.2f} s" if found else "no result"
        print(f"  {name:<12}{text}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tools", nargs="*", default=[*ADAPTERS, "onnxruntime"])
    parser.add_argument("--decoder", type=Path, metavar="FILE")
    arguments = parser.parse_args()
    if arguments.decoder:
        decoder(arguments.decoder, arguments.tools)
    else:
        main(arguments.tools)
