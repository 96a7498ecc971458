// The figures on the boxes. They keep their size at any zoom, so that they can always be read.
// Where two would overlap, the larger figure is shown.

const FIGURE = { height: 15, letter: 5.9, padding: 10 };

function drawFigures({ drawn, measure, camera }) {
  const { x, y, scale, screen } = camera;
  const [right, bottom] = [screen.clientWidth, screen.clientHeight];
  const wanted = [];
  for (const [box, spot] of measure ? drawn.boxes : []) {
    if (!box.measures[measure]) continue;
    const [size, text] = box.measures[measure];
    // A time that lies with another node is a detail, for a close look only.
    const isShared = measure === "time" && !size;
    if (isShared && scale < READABLE) continue;
    const width = FIGURE.letter * text.length + FIGURE.padding;
    const isOpen = spot.element.classList.contains("open");
    const corner = x + (spot.x + spot.width / 2) * scale;
    // On a small box it moves to the right, so that it hides little of the box.
    const left = Math.max(corner + 12 - width, isOpen ? -Infinity : corner - spot.width * scale * 0.3);
    const top = y + (spot.y + (isOpen ? 0 : spot.height)) * scale - FIGURE.height / 2 + !isOpen * 2;
    if (left + width > 0 && left < right && top + FIGURE.height > 0 && top < bottom)
      wanted.push({ box, size, text, isShared, left, top, width });
  }
  const shown = [];
  const overlap = (a, b) =>
    Math.abs(a.top - b.top) < FIGURE.height && a.left < b.left + b.width && b.left < a.left + a.width;
  for (const one of wanted.sort((a, b) => b.size - a.size))
    if (!shown.some((other) => overlap(one, other))) shown.push(one);
  refill(
    "figures",
    shown.map(({ box, text, isShared, left, top, width }) =>
      svg(
        "g",
        { class: isShared ? "figure shared" : "figure", "data-name": box.name },
        svg("rect", { x: left, y: top, width, height: FIGURE.height, rx: FIGURE.height / 2 }),
        svg("text", { x: left + width / 2, y: top + 11.5 }, text),
      ),
    ),
  );
}
