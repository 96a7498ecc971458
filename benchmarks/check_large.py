"""Checks a transformer of 2.3 GB on onnxruntime: as it is, and with one faulty node.

    python benchmarks/check_large.py [--layers N] [--folder DIR] [--gross]

The weights are random, and are written to a temporary folder. For each check it prints the report,
the time, and the peak anonymous memory of refgraph's own process, which needs Linux. It fails if a
verdict is wrong or that peak is over 1.5 GB.

The fault shifts the scores that a Softmax reads, so the outputs do not show it. A `--gross` one
takes longer, since wrong outputs are confirmed by many runs of the whole model.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser

WIDTH, HEADS, WORDS, TOKENS = 2048, 16, 16_000, 8
BUDGET = 1_500_000_000
VICTIM = "scale1"

LAYER = """
    n@ = LayerNormalization(x@, ones)
    qkv@ = MatMul(n@, attention@)
    heads@ = Reshape(qkv@, by_head)
    turned@ = Transpose<perm = [1, 0, 2]>(heads@)
    q@, k@, v@ = Split<num_outputs = 3>(turned@)
    keys@ = Transpose<perm = [0, 2, 1]>(k@)
    scores@ = MatMul(q@, keys@)
    [scale@] scaled@ = Mul(scores@, scale)
    shares@ = Softmax(scaled@)
    mixed@ = MatMul(shares@, v@)
    back@ = Transpose<perm = [1, 0, 2]>(mixed@)
    joined@ = Reshape(back@, by_token)
    attended@ = MatMul(joined@, output@)
    middle@ = Add(x@, attended@)
    m@ = LayerNormalization(middle@, ones)
    wide@ = MatMul(m@, up@)
    u@ = Div(wide@, root)
    e@ = Erf(u@)
    gate@ = Add(e@, one)
    gated@ = Mul(wide@, gate@)
    active@ = Mul(gated@, half)
    narrow@ = MatMul(active@, down@)
    x# = Add(middle@, narrow@)
"""


def write_transformer(folder: Path, layers: int) -> Path:
    body = "".join(LAYER.replace("@", str(i)).replace("#", str(i + 1)) for i in range(layers))
    model = onnx.parser.parse_model(f"""<ir_version: 9, opset_import: ["": 18]>
        g (int64[{TOKENS}] ids) => (float[{TOKENS},{WORDS}] logits)
        <int64[3] by_head = {{0, {3 * HEADS}, -1}}, int64[2] by_token = {{0, -1}},
         float scale = {{0.088}}, float root = {{1.4142135}}, float one = {{1}},
         float half = {{0.5}}>
        {{ x0 = Gather(words, ids) {body} logits = MatMul(x{layers}, head) }}""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(WIDTH, "f4"), "ones"))
    shapes = {"words": (WORDS, WIDTH), "head": (WIDTH, WORDS)}
    for i in range(layers):
        shapes |= {f"attention{i}": (WIDTH, 3 * WIDTH), f"output{i}": (WIDTH, WIDTH)}
        shapes |= {f"up{i}": (WIDTH, 4 * WIDTH), f"down{i}": (4 * WIDTH, WIDTH)}
    random = np.random.default_rng(0)
    with open(folder / "weights.bin", "wb") as file:
        for name, shape in shapes.items():
            weight = random.random(shape, np.float32)
            weight -= 0.5
            weight *= 3 if name == "words" else 3 / shape[0] ** 0.5
            tensor = model.graph.initializer.add(name=name, data_type=1, dims=shape)
            tensor.data_location = onnx.TensorProto.EXTERNAL
            place = {"location": "weights.bin", "offset": file.tell(), "length": weight.nbytes}
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
            weight.tofile(file)
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def faulty(model: onnx.ModelProto, feeds: dict[str, Any], fault: str) -> Any:
    """onnxruntime, but for one Mul."""
    import onnxruntime

    for place, node in enumerate(list(model.graph.node)):
        if node.name == VICTIM and fault == "gross":
            node.op_type = "Add"
        elif node.name == VICTIM:
            shift = onnx.helper.make_node("Add", ["unshifted", node.input[1]], node.output)
            node.output[0] = "unshifted"
            model.graph.node.insert(place + 1, shift)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)


def measured_check(model: Path, scratch: Path, *how: str) -> dict[str, Any]:
    np.savez(inputs := scratch / "inputs.npz", ids=np.arange(TOKENS) * 1_999)
    command = [
        sys.executable,
        "-m",
        "refgraph.cli",
        "check",
        str(model),
        *how,
        "--inputs",
        str(inputs),
    ]
    command += ["--json", str(scratch / "report.json"), "--out", str(scratch), "--timeout", "900"]
    peak, start, before = 0, time.perf_counter(), os.times()
    with subprocess.Popen(command) as process:
        while process.poll() is None:
            with suppress(OSError, IndexError):
                status = Path(f"/proc/{process.pid}/status").read_text()
                peak = max(peak, int(status.split("RssAnon:")[1].split()[0]) * 1024)
            time.sleep(0.01)
    seconds, busy = time.perf_counter() - start, sum(os.times()[2:4]) - sum(before[2:4])
    print(f"{seconds:.0f} s, {busy:.0f} s of CPU, {peak / 1e6:.0f} MB\n", flush=True)
    if not 0 < peak <= BUDGET:
        sys.exit(f"the peak should be at most {BUDGET / 1e6:.0f} MB")
    report: dict[str, Any] = json.loads((scratch / "report.json").read_text())
    return report


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--layers", type=int, default=10)
    parser.add_argument("--folder", type=Path, help="where the temporary folder is made")
    parser.add_argument("--gross", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.folder) as name:
        (home := Path(name, "model")).mkdir()
        model = write_transformer(home, arguments.layers)
        print(f"{(home / 'weights.bin').stat().st_size / 1e9:.2f} GB of weights\n", flush=True)
        report = measured_check(model, Path(name), "--backend=onnxruntime")
        if report["verdict"] != "conforms" or report["nodes_judged"] < report["nodes_total"]:
            sys.exit("every node should conform")
        option = f"--option=fault={'gross' if arguments.gross else 'hidden'}"
        report = measured_check(model, Path(name), f"--backend={__file__}:faulty", option)
        if (report["node"] or {}).get("name") != VICTIM or report["reproducer_nodes"] != 1:
            sys.exit(f"the fault should be reduced to {VICTIM}")


if __name__ == "__main__":
    main()
