"""A page in Firefox, which is driven over WebDriver BiDi: `make test-browsers`."""

import itertools
import json
import os
import re
import shutil
import subprocess

import pytest

from refgraph.view import to_html
from tests.view.examples import X, scoped

pytestmark = pytest.mark.browsers

OFFLINE = {
    "network.dns.disabled": True,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "services.settings.server": "data:,",
    "app.normandy.enabled": False,
    "app.update.disabledForTesting": True,
    "browser.region.network.url": "",
    "browser.safebrowsing.update.enabled": False,
    "dom.push.connection.enabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.usage.uploadEnabled": False,
    "toolkit.telemetry.enabled": False,
    "toolkit.telemetry.unified": False,
}
ENTER, DOWN, ESCAPE = "\ue007", "\ue015", "\ue00c"


class Tab:
    def __init__(self, socket):
        self._socket, self._ids, self.logged = socket, itertools.count(), []
        self.send("session.new", capabilities={})
        self.context = self.send("browsingContext.create", type="tab")["context"]
        self.send("session.subscribe", events=["log.entryAdded"], contexts=[self.context])

    def send(self, method, **params):
        id = next(self._ids)
        self._socket.send(json.dumps({"id": id, "method": method, "params": params}))
        while (reply := json.loads(self._socket.recv())).get("id") != id:
            self.logged.append(reply["params"]["text"])
        assert reply["type"] == "success", reply
        return reply["result"]

    def do(self, command, **params):
        return self.send(f"browsingContext.{command}", context=self.context, **params)

    def value(self, expression):
        """Once the page is ready and has drawn a frame."""
        script = f"""(async () => {{
            do await new Promise(requestAnimationFrame); while (!document.body?.dataset.ready);
            const $ = (selector) => document.querySelector(selector);
            return JSON.stringify({expression}) }})()"""
        target = {"context": self.context}
        reply = self.send("script.evaluate", expression=script, target=target, awaitPromise=True)
        assert reply["type"] == "success", reply
        return json.loads(reply["result"]["value"])

    def click(self, selector):
        spot = self.value(f"$({selector!r}).getBoundingClientRect()")
        middle = {"x": int(spot["x"] + spot["width"] / 2), "y": int(spot["y"] + spot["height"] / 2)}
        press = [{"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp")]
        self._act("pointer", [{"type": "pointerMove", **middle}, *press])

    def type(self, keys):
        self._act("key", [{"type": x, "value": key} for key in keys for x in ("keyDown", "keyUp")])

    def _act(self, kind, actions):
        source = {"type": kind, "id": kind, "actions": actions}
        self.send("input.performActions", context=self.context, actions=[source])


@pytest.fixture
def firefox(tmp_path):
    from websocket import create_connection

    program = shutil.which("firefox-esr") or shutil.which("firefox")
    assert program, "this test needs firefox-esr or firefox on PATH"
    settings = (f'user_pref("{name}", {json.dumps(x)});\n' for name, x in OFFLINE.items())
    (profile := tmp_path / "profile").mkdir()
    (profile / "user.js").write_text("".join(settings))
    command = [program, "--headless", "--no-remote", "--profile", profile]
    own = {
        "HOME": str(tmp_path),
        "MOZ_REMOTE_SETTINGS_DEVTOOLS": "1",
        "MOZ_CRASHREPORTER_DISABLE": "1",
    }
    with subprocess.Popen(
        [*command, "--remote-debugging-port=0"],
        env=os.environ | own,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            address = next(x[0] for line in process.stderr if (x := re.search(r"ws://\S+", line)))
            socket = create_connection(f"{address}/session", timeout=300, suppress_origin=True)
            yield Tab(socket)
            socket.close()
        finally:
            process.terminate()


def test_a_page_in_firefox(firefox, tmp_path):
    to_html(scoped(), file := tmp_path / "page.html", inputs={"x": X})
    selected = "$('.selected').dataset.name"
    firefox.do("setViewport", viewport={"width": 1200, "height": 900})
    firefox.do("navigate", url=file.as_uri(), wait="complete")
    firefox.click('.box[data-name="/flatten"] .body')
    assert firefox.value("$('.box.open').dataset.name") == "/flatten"
    assert (
        firefox.value("getComputedStyle($('.box.s0:not(.open) .body')).fill")
        == "rgb(220, 235, 253)"
    )
    firefox.click("#fit")
    firefox.type(DOWN)
    assert firefox.value(selected) == "/flatten/Shape"

    firefox.type(f"/matmul 4x5{ENTER}")
    assert firefox.value(f"[{selected}, $('#position').textContent]") == [
        "/block/dense/MatMul",
        "1 of 1",
    ]
    assert "a weight" in firefox.value("$('#details').textContent")
    firefox.type(ESCAPE)
    firefox.value("($('#measure').focus(), true)")
    firefox.type(DOWN * 2)
    assert firefox.value("[$('#ranking b').textContent, $('.figure').textContent]") == [
        "240",
        "300",
    ]

    firefox.do("setViewport", viewport={"width": 420, "height": 700})
    firefox.value("true")
    box, stage = (
        firefox.value(f"$('{x}').getBoundingClientRect()") for x in (".selected", "#stage")
    )
    assert stage["top"] < box["top"] < stage["bottom"] and 0 < box["left"] < stage["right"] == 420

    # Firefox restores the values of controls on a reload, as others do after Back.
    firefox.type("/relu")
    firefox.do("reload", wait="complete")
    assert firefox.value("[$('#search').value, $('#measure').value, $('.figure')]") == [
        "",
        "",
        None,
    ]
    assert firefox.logged == []
