"""Models from the Hugging Face hub."""

import os
from pathlib import Path, PurePosixPath

import onnx
from google.protobuf.message import DecodeError

from refgraph.errors import InputError
from refgraph.onnx.skeleton import read_skeleton
from refgraph.onnx.tensors import external_tensors


def download(name: str) -> Path:
    """Fetches `owner/repo/path/file.onnx`, and its external data, into the hub's local cache."""
    parts = name.split("/", 2)
    if len(parts) < 3 or not all(parts):
        raise InputError(f"hf:{name} is not of the form hf:owner/repo/path/file.onnx")
    repo, inside = "/".join(parts[:2]), PurePosixPath(parts[2])
    file = _fetch(repo, inside)
    for location in _external_files(file):
        _fetch(repo, inside.parent / location)
    return file


def _fetch(repo: str, inside: PurePosixPath) -> Path:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        raise InputError("hf: models need a package: pip install huggingface_hub") from None
    try:
        return Path(hf_hub_download(repo, str(inside)))
    except Exception as error:  # the client raises its own, its HTTP library's and the system's
        reason = str(error).strip().split("\n")[0] or type(error).__name__
        raise InputError(f"cannot download {inside} from {repo}: {reason}") from None


def _external_files(file: Path) -> set[str]:
    try:
        model = read_skeleton(file) or onnx.ModelProto.FromString(file.read_bytes())
    except DecodeError:
        return set()  # text, or damaged; the reader will say
    entries = (entry for tensor in external_tensors(model) for entry in tensor.external_data)
    locations = {PurePosixPath(entry.value) for entry in entries if entry.key == "location"}
    locations.discard(PurePosixPath(file.name))
    return {str(path) for path in locations if not path.is_absolute() and ".." not in path.parts}
