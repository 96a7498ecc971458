// The keyboard. `page.html` lists the keys for the reader.

const ARROWS = { ArrowUp: [0, -1], ArrowDown: [0, 1], ArrowLeft: [-1, 0], ArrowRight: [1, 0] };

// The keys that a focused control needs for itself. All others act on the graph.
const OWN_KEYS = {
  "button, summary, select": ["Enter", " "],
  "select, aside": ["ArrowUp", "ArrowDown"],
};

// The nearest visible box in a direction. One that is straight ahead is preferred.
function neighbour(stage, [dx, dy]) {
  const from = stage.drawn.boxes.get(stage.selected) ?? { x: 0, y: -1 };
  if (!stage.selected) [dx, dy] = [0, 1];
  let [best, least] = [null, Infinity];
  for (const [box, { x, y }] of stage.drawn.boxes) {
    const ahead = (x - from.x) * dx + (y - from.y) * dy;
    const aside = Math.abs((x - from.x) * dy + (y - from.y) * dx);
    const distance = ahead + aside * (dy ? 0.5 : 8);
    if (ahead > 0.5 && distance < least) [best, least] = [box, distance];
  }
  return best;
}

function listenToKeys(stage, search) {
  const go = (box) => box && stage.reveal(box);
  const values = (ids) => (ids ?? []).map((id) => stage.scene.values[id]);
  const toggle = () => stage.selected?.kind === "group" && stage.toggle(stage.selected);
  const toGraph = () => byId("stage").focus({ preventScroll: true });
  const anywhere = {
    "/": () => byId("search").select(),
    "+": () => stage.camera.zoom(1.25),
    "=": () => stage.camera.zoom(1.25),
    "-": () => stage.camera.zoom(0.8),
    f: () => stage.fit(),
    c: () => stage.collapse(),
    p: () => go(values(stage.selected?.reads).find((value) => value.producer)?.producer),
    r: () => go(values(stage.selected?.makes).flatMap((value) => value.readers)[0]),
  };
  const onGraph = {
    Enter: toggle,
    " ": toggle,
    Escape: () => (stage.selected?.depth > 1 ? go(stage.selected.parent) : stage.select(null)),
  };
  for (const [key, [dx, dy]] of Object.entries(ARROWS)) {
    onGraph[key] = ({ shiftKey }) =>
      shiftKey ? stage.camera.pan(-80 * dx, -80 * dy) : go(neighbour(stage, [dx, dy]));
  }
  const inSearch = {
    Enter: ({ shiftKey }) => search.next(shiftKey ? -1 : 1),
    Escape: () => {
      byId("search").value = "";
      search.run();
      byId("stage").focus();
    },
  };
  document.addEventListener("keydown", (event) => {
    const { target, key } = event;
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const isTaken = Object.entries(OWN_KEYS).some(([x, keys]) => target.closest(x) && keys.includes(key));
    const action =
      target === byId("search")
        ? inSearch[key]
        : (anywhere[key.toLowerCase()] ?? (isTaken ? null : onGraph[key]));
    if (!action) return;
    event.preventDefault();
    if (target !== byId("search")) toGraph();
    action(event);
  });
  // A control that was used with a pointer hands the keys back to the graph.
  let isPointing = false;
  document.addEventListener("pointerdown", () => (isPointing = true), true);
  document.addEventListener("keydown", () => (isPointing = false), true);
  document.addEventListener("click", ({ target }) => {
    if (isPointing && target.closest("button, summary")) toGraph();
  });
  byId("measure").addEventListener("change", () => isPointing && toGraph());
}
