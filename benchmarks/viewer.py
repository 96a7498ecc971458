"""How soon a page is usable, how long its slowest group takes to open, and how large it is.

    python benchmarks/viewer.py [--repeats 5]

It needs Chromium on PATH. A time ends when the browser has drawn the next frame. The peer is the
same browser opening a page with nothing on it.
"""

import argparse
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
from playwright.sync_api import Browser, sync_playwright

import refgraph
from refgraph.ir import Node, Port, Program, Region, Tensor
from refgraph.view import to_html

PIPER = "hf:rhasspy/piper-voices/en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
FEEDS = {
    "input": np.random.default_rng(0).integers(3, 120, (1, 60)),
    "input_lengths": np.array([60]),
    "scales": np.array([0.6, 1, 0.8], np.float32),
}

DRAWN = "await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));"
USABLE = f"""async () => {{
  while (!document.body.dataset.ready) {{ {DRAWN} }}
  {DRAWN}
  return performance.now();
}}"""
# Goes down through the groups as a reader would, and closes each one after its members.
OPENINGS = f"""async (most) => {{
  const [times, seen] = [[], new Set()];
  const click = (id) =>
    document.getElementById(id).dispatchEvent(new Event("click", {{bubbles: true}}));
  const visit = async () => {{
    const ids = [...document.querySelectorAll("[aria-expanded=false]")].map((box) => box.id);
    for (const id of ids.filter((id) => !seen.has(id) && seen.add(id))) {{
      if (times.length === most) return;
      const start = performance.now();
      click(id);
      {DRAWN}
      times.push(performance.now() - start);
      await visit();
      click(id);
    }}
  }};
  await visit();
  return times;
}}"""


def flat(count: int) -> Program:
    """No scopes, and each node reads the last one and another that is up to 60 back."""
    back = np.random.default_rng(0).integers(60, size=count).tolist()
    nodes = (
        Node("Add", (f"x{i}", f"x{max(i - back[i], 0)}"), (f"x{i + 1}",), opset=21, name=f"Add_{i}")
        for i in range(count)
    )
    given = Port("x0", Tensor(np.dtype(np.float32), (2,)))
    return Program(Region("flat", (given,), tuple(nodes), (Port(f"x{count}"),)), opsets={"": 21})


def measured(browser: Browser, file: Path, repeats: int) -> tuple[float, list[float]]:
    usable = []
    for repeat in range(repeats):
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        page.goto(file.as_uri())
        usable.append(page.evaluate(USABLE))
        openings = page.evaluate(OPENINGS, 300) if repeat == repeats - 1 else []
        page.close()
    return float(np.median(usable)), openings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=5, help="the median is reported")
    repeats, piper = parser.parse_args().repeats, refgraph.load(PIPER)
    cases = {
        "Piper, one run": (piper, FEEDS),
        "Piper, exported and fused": (piper, None),
        "50,000 nodes, flat": (flat(50_000), None),
    }
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        (file := Path(folder, "page.html")).write_text("<body data-ready=1>")
        empty, _ = measured(browser, file, repeats)
        print(f"Chromium {browser.version}; an empty page is usable after {empty:.0f} ms")
        for name, (program, feeds) in cases.items():
            start = time.process_time()
            to_html(program, file, inputs=feeds)
            seconds, size = time.process_time() - start, file.stat().st_size
            usable, openings = measured(browser, file, repeats)
            print(
                f"{name}: {size / 1e6:.2f} MB, written in {seconds:.1f} s of CPU; usable after"
                f" {usable:.0f} ms ({usable / empty:.1f} times the empty page); {len(openings)}"
                f" groups open in {np.median(openings):.0f} ms, {max(openings):.0f} at worst"
            )


if __name__ == "__main__":
    main()
