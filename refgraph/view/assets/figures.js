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
    const isOpen = spot.element.classList.contains("open");
    const corner = x + (spot.x + spot.width / 2) * scale;
    const top = y + (spot.y + (isOpen ? 0 : spot.height)) * scale - FIGURE.height / 2;
    // An open group's lies on the top of its frame. Any other starts at the corner of its box,
    // clear of the box's text and of the label below.
    const chip = (text) => {
      const width = FIGURE.letter * text.length + FIGURE.padding;
      return { text, width, top, left: isOpen ? corner - 8 - width : corner - 10 * scale };
    };
    const plain = chip(text);
    if (plain.left + plain.width > 0 && plain.left < right && top + FIGURE.height > 0 && top < bottom)
      wanted.push({ box, size, isShared, ...plain, named: chip(`${titleOf(box)}: ${text}`) });
  }
  const shown = [];
  const overlap = (a, b) =>
    Math.abs(a.top - b.top) < FIGURE.height && a.left < b.left + b.width && b.left < a.left + a.width;
  for (const one of wanted.sort((a, b) => b.size - a.size))
    if (!shown.some((other) => overlap(one, other))) shown.push(one);
  // From afar a box's title cannot be read, so the figure has it, if there is room.
  for (const one of scale < READABLE ? shown : [])
    if (!shown.some((other) => other !== one && overlap(one.named, other)))
      Object.assign(one, one.named);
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
