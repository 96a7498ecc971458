"""Models from the Hugging Face hub."""

import os
import re
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from refgraph.errors import InputError
from refgraph.onnx.files import external_locations

_NAME = re.compile(r"([^/@]+/[^/@]+(?:@(?:refs/(?:pr|convert)/)?[^/]+)?)/(.+)")
"""A revision is spelt as in the hub's own paths: any other slash in it is `%2F`."""

_REASONS = {
    "GatedRepoError": "the repository is gated; ask for access on its page, and set HF_TOKEN",
    "RepositoryNotFoundError": "the repository was not found; a private one needs HF_TOKEN",
    "RevisionNotFoundError": "the revision was not found",
    "RemoteEntryNotFoundError": "the file was not found in the repository",
    "OfflineModeIsEnabled": "it is not in the cache, and HF_HUB_OFFLINE keeps the client offline",
}
"""By the name of the client's error, since its releases differ in which ones they have."""


def download(name: str) -> Path:
    """Fetches `owner/repo[@revision]/path/file.onnx`, and its external data, into the hub's local
    cache."""
    if not (parts := _NAME.fullmatch(name)):
        raise InputError(
            f"hf:{name} is not of the form hf:owner/repo/path/file.onnx"
            " or hf:owner/repo@revision/path/file.onnx"
        )
    repo, inside = parts[1], PurePosixPath(parts[2])
    file = _fetch(repo, inside)
    for location in sorted(map(PurePosixPath, external_locations(file))):
        if not location.is_absolute() and ".." not in location.parts:
            _fetch(repo, inside.parent / location)
    return file


def _fetch(repo: str, inside: PurePosixPath) -> Path:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        raise InputError("hf: models need a package: pip install huggingface_hub") from None
    name, _, revision = repo.partition("@")
    try:
        return Path(hf_hub_download(name, str(inside), revision=unquote(revision) or None))
    except Exception as error:  # the client raises its own, its HTTP library's and the system's
        raise InputError(f"cannot download {inside} from {repo}: {_reason(error)}") from None


def _reason(error: BaseException) -> str:
    """The client says "check your connection" for many reasons; the real one is its cause."""
    causes = [error, error.__cause__] if error.__cause__ else [error]
    for one in causes:
        if reason := _REASONS.get(type(one).__name__):
            return reason
    texts = [" ".join(str(one).split()) or type(one).__name__ for one in causes]
    if type(error).__name__ == "LocalEntryNotFoundError":
        return f"it is not in the cache, and the hub is offline or out of reach: {texts[-1]}"
    return texts[0]
