"""Names on the hub, and its errors. The client's download is replaced, so nothing is fetched."""

import pytest
from huggingface_hub import errors

from refgraph.errors import InputError
from refgraph.onnx import hub


@pytest.mark.parametrize(
    ("pin", "revision"),
    [("", None), ("@v1.0", "v1.0"), ("@refs/pr/3", "refs/pr/3"), ("@a%2Fb", "a/b")],
)
def test_a_name_may_pin_a_revision(pin, revision, tmp_path, monkeypatch):
    asked = []

    def download(*names, revision):
        asked.append((*names, revision))
        return tmp_path / "m.onnx"

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    hub.download(f"owner/repo{pin}/in/m@2.onnx")
    assert asked == [("owner/repo", "in/m@2.onnx", revision)]


def bare(kind):
    """Without the HTTP response that its constructor wants."""
    return kind.__new__(kind, "403 Client Error.\n\nThe reason.")


@pytest.mark.parametrize(
    ("error", "cause", "reason"),
    [
        (errors.GatedRepoError, None, "gated"),
        (errors.RepositoryNotFoundError, None, "repository was not found"),
        (errors.RevisionNotFoundError, None, "revision was not found"),
        (errors.RemoteEntryNotFoundError, None, "file was not found"),
        (errors.LocalEntryNotFoundError, errors.OfflineModeIsEnabled(), "HF_HUB_OFFLINE"),
        (errors.LocalEntryNotFoundError, OSError("no route"), "out of reach: no route"),
        (Exception, None, "403 Client Error. The reason."),
    ],
)
def test_an_error_keeps_its_reason(error, cause, reason, monkeypatch):
    def download(*_, **__):
        raise bare(error) from cause

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    with pytest.raises(InputError, match=reason):
        hub.download("owner/repo/m.onnx")
