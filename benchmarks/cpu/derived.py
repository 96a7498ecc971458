"""Models that are made from those on the hub, by the tools that users make them with.

Each is made once, and kept under `~/.cache/refgraph/benchmarks`. SmolLM2 needs `torch` and
`transformers` for that, and in 4 bits `onnxruntime-genai` too.
"""

import os
import subprocess
import sys
import tempfile
from functools import wraps
from pathlib import Path

import onnx

from refgraph.onnx.files import locate

MINILM = "hf:Xenova/all-MiniLM-L6-v2/onnx/model.onnx"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "refgraph", "benchmarks")


def kept(write):
    """From a function that writes a model to a file, one that gives the file."""

    @wraps(write)
    def file():
        folder = CACHE / write.__name__
        if not folder.exists():
            CACHE.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=CACHE) as draft:
                (made := Path(draft, "made")).mkdir()
                write(made / "model.onnx")
                made.rename(folder)
        return folder / "model.onnx"

    return file


def minilm():
    return locate(MINILM)


@kept
def minilm_uint8(file):
    from onnxruntime.quantization import QuantType, quantize_dynamic

    quantize_dynamic(onnx.load(minilm()), file, weight_type=QuantType.QUInt8)


def _in_four_bits(file, level):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantiser = MatMulNBitsQuantizer(onnx.load(minilm()), block_size=32, accuracy_level=level)
    quantiser.process()
    onnx.save(quantiser.model.model, file)


@kept
def minilm_four_bits(file):
    _in_four_bits(file, None)


@kept
def minilm_four_bits_level_4(file):
    """It lets a runtime round the activations to int8."""
    _in_four_bits(file, 4)


@kept
def minilm_float16(file):
    from onnxruntime.transformers.float16 import convert_float_to_float16

    onnx.save(convert_float_to_float16(onnx.load(minilm()), keep_io_types=True), file)


@kept
def smollm_float32(file):
    sys.path.append(str(Path(__file__).parents[1]))
    import torch
    from decoder_export import export
    from transformers import AutoModelForCausalLM

    export(AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32), file)


@kept
def smollm_four_bits(file):
    command = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-p", "int4", "-e", "cpu"]
    with tempfile.TemporaryDirectory() as downloads:
        command += ["-m", SMOLLM, "-o", file.parent, "-c", downloads]
        subprocess.run([*command, "--extra_options", "hf_token=false"], check=True)
