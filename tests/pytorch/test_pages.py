"""The examples of the pages that need PyTorch."""

import pytest

from tests.documents.pages import ROOT, read
from tests.documents.test_examples import NEED_TORCH, follow


@pytest.mark.parametrize("page", sorted(NEED_TORCH))
def test_a_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    follow(read(ROOT / page), page)
