"""A view in JupyterLab, which runs on loopback with a token: `make test-browsers`."""

import json
import os
import secrets
import subprocess
import sys
import time

import pytest
from playwright.sync_api import expect

from tests.documents.pages import ROOT

pytestmark = pytest.mark.browsers

PATIENCE = 150
"""In seconds. It takes a few, unless the machine is busy."""
CELL = """from refgraph.view import as_graph
from tests.view.examples import X, scoped
as_graph(scoped(), inputs={"x": X})"""


@pytest.fixture
def lab(tmp_path):
    """The address of a notebook with one cell. The server keeps all its files in `tmp_path`."""
    import nbformat

    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(CELL)], metadata=kernel)
    nbformat.write(notebook, tmp_path / "view.ipynb")
    folders = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
    own = {name: str(tmp_path / name) for name in folders}
    own["JUPYTER_TOKEN"] = token = secrets.token_hex(24)
    own["PYTHONPATH"] = os.pathsep.join([str(ROOT), *filter(None, [os.getenv("PYTHONPATH")])])
    command = [
        *(sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root"),
        *("--ip=127.0.0.1", "--port=0", "--LabApp.extension_manager=readonly"),
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    with subprocess.Popen(command, cwd=tmp_path, env=os.environ | own) as server:
        try:
            deadline = time.monotonic() + PATIENCE
            while not (
                found := [x for x in tmp_path.glob("*/jpserver-*.json") if x.stat().st_size]
            ):
                assert server.poll() is None and time.monotonic() < deadline, "it did not start"
                time.sleep(0.2)
            yield f"{json.loads(found[0].read_text())['url']}lab/tree/view.ipynb?token={token}"
        finally:
            server.terminate()


def test_a_view_in_jupyterlab(browser, lab):
    page = browser.new_page(viewport={"width": 1400, "height": 1000})
    page.set_default_timeout(PATIENCE * 1000)
    page.goto(lab)
    # A cell that is run before its kernel has started is dropped.
    page.get_by_text("(ipykernel) | Idle").wait_for()
    page.click(".jp-Cell .cm-content")
    page.keyboard.press("Control+Enter")
    frame = page.frame_locator(".jp-OutputArea iframe")
    frame.locator("body[data-ready]").wait_for()
    frame.locator('.box[data-name="/flatten"]').click()
    expect(frame.locator('.box[data-name="/flatten/Concat"]')).to_be_visible()
    # To a notebook, the letters a, b and m mean a new cell or Markdown.
    page.keyboard.type("/block matmul\n")
    expect(frame.locator(".selected")).to_have_attribute("data-name", "/block/dense/MatMul")
    expect(frame.locator(".selected")).to_be_in_viewport()
    expect(frame.locator("#details")).to_contain_text("a weight")
    expect(page.locator(".jp-Cell")).to_have_count(1)
    expect(page.locator(".jp-CodeCell")).to_have_count(1)
    page.close()
