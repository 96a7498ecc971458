"""What `compare` finds in quantised MiniLM, held to onnxruntime, and what it costs.

    OMP_NUM_THREADS=1 python -m benchmarks.conversions [dynamic] [QDQ] [QOperator] [4-bit]

The inputs are 2 x 24 random tokens, and the bound is half the error. The model is then quantised
again without `keep`. The cost is CPU time, also in runs of the float model on the reference.
"""

import logging
import os
import sys
import time

import onnx

import refgraph
from refgraph.check import compare
from refgraph.onnx.files import locate
from tests.compare import conversions as c

MINILM = "hf:Xenova/all-MiniLM-L6-v2/onnx/model.onnx"
FORMS = ("dynamic", "QDQ", "QOperator", "4-bit")


def convert(model: onnx.ModelProto, form: str, keep: list[str]) -> onnx.ModelProto:
    if form == "4-bit":
        return c.in_four_bits(model, nodes_to_exclude=keep)
    return c.quantised(model, form, [c.tokens(seed) for seed in range(4)], nodes_to_exclude=keep)


def main() -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    logging.disable()
    a, feeds = onnx.load(locate(MINILM)), c.tokens()
    reference, start = refgraph.compile(a), time.process_time()
    for _ in range(5):
        reference.run(feeds)
    one_run = (time.process_time() - start) / 5
    print("form        error  onnxruntime  keep  predicted  onnxruntime  seconds  runs")
    for form in sys.argv[1:] or FORMS:
        error = c.error_on_onnxruntime(a, b := convert(a, form, []), feeds)
        start = time.process_time()
        report = compare(a, b, feeds, within=error / 2)
        seconds, keep = time.process_time() - start, list(report.keep or ())
        again = c.error_on_onnxruntime(a, convert(a, form, keep), feeds)
        print(
            f"{form:<10}{report.error:7.3f}{error:13.3f}{len(keep):6}{report.keep_error:11.3f}"
            f"{again:13.3f}{seconds:9.0f}{seconds / one_run:6.0f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
