// Turns a placed frame into elements. `pictures.py` makes the same ones for an SVG file.

const SHADES = 6;

// The elements inside one open group. After a click, those that it did not affect are only moved.
class Contents {
  #members = new Map();
  #state = null;

  constructor(group, measure) {
    Object.assign(this, { group, measure });
    [this.wires, this.lit, this.boxes, this.labels] = [null, "lit", null, null].map((name) =>
      svg("g", { class: name }),
    );
    this.element = svg("g", {}, this.wires, this.lit, this.boxes, this.labels);
  }

  // Also records in `drawn` where each box is, and the contents of each open group.
  update(frame, origin, drawn) {
    const [state, items] = [stateOf(frame), frame.items.filter((item) => item.box)];
    if (state !== this.#state) this.#redraw(frame, items);
    this.#state = state;
    drawn.contents.push(this);
    for (const { box, frame: inner, x, y, width, height } of items) {
      const { face, contents } = this.#members.get(box);
      const spot = { x: origin.x + x, y: origin.y + y, width, height, element: face };
      drawn.boxes.set(box, spot);
      contents?.update(inner, spot, drawn);
    }
  }

  #redraw(frame, items) {
    const [lanes, rows] = [frame.items.filter((item) => item.wire), frame.rows];
    Object.assign(this, { lanes, rows });
    this.wires.replaceChildren(...lanes.map((lane) => drawWire(lane, rows)));
    this.labels.replaceChildren(
      ...lanes
        .filter((lane) => lane.labelRow)
        .map(({ wire, x, y }) => chip("label", wire.label, x, y + 9, wire.width + 6)),
    );
    // An error is a share of what is allowed. Other figures are compared with their neighbours'.
    const sizes = items.map(({ box }) => box.measures[this.measure]?.[0] ?? 0);
    const full = this.measure === "error" ? 1 : Math.max(...sizes);
    for (const item of items) {
      const member = this.#members.get(item.box) ?? {
        holder: this.boxes.appendChild(svg("g", {})),
      };
      this.#members.set(item.box, member);
      member.holder.setAttribute("transform", `translate(${item.x} ${item.y})`);
      if (member.face && !item.frame && !member.contents) continue;
      member.face?.remove();
      member.holder.prepend((member.face = drawBox(item, this.measure, full)));
      if (!item.frame) member.contents?.element.remove();
      member.contents = item.frame && (member.contents ?? new Contents(item.box, this.measure));
      if (member.contents?.element.parentNode === null)
        member.holder.append(member.contents.element);
    }
  }
}

// Which groups are open inside a frame. Nothing else can change how it looks.
function stateOf(frame) {
  return frame.items
    .filter((item) => item.frame)
    .map((x) => `${x.box.index}(${stateOf(x.frame)})`)
    .join();
}

function drawWire(lane, rows, wanted = () => true) {
  const [line, heads] = trace(lane, rows, wanted);
  return svg(
    "g",
    { class: `wire ${lane.wire.style}` },
    svg("path", { class: "line", d: line }),
    svg("path", { class: "head", d: heads }),
  );
}

function drawBox({ box, frame, width, height }, measure, full) {
  const [x, isGroup] = [-width / 2, box.kind === "group"];
  const rx = box.kind === "input" || box.kind === "output" ? 14 : 6;
  const share = frame ? 0 : Math.min((box.measures[measure]?.[0] ?? 0) / full, 1);
  const bands = frame || box.segments.length < 2 ? [] : box.segments.slice(0, 12);
  const step = (width - 12) / bands.length;
  const attributes = {
    id: `box-${box.index}`,
    class: ["box", ...box.classes, frame ? "open" : ""].join(" "),
    "data-name": box.name,
    role: "treeitem",
    "aria-label": box.lines.map(([, text]) => text).join(", "),
    "aria-level": box.depth,
    "aria-expanded": isGroup ? Boolean(frame) : null,
  };
  return svg(
    "g",
    attributes,
    svg("rect", {
      class: "ring",
      x: x - 4,
      y: -4,
      width: width + 8,
      height: height + 8,
      rx: rx + 4,
    }),
    isGroup && !frame && svg("rect", { class: "stack", x: x + 3, y: 3, width, height, rx }),
    svg("rect", { class: "body", x, width, height, rx }),
    frame && svg("rect", { class: "grip", x, width, height }),
    frame && svg("rect", { class: "header", x, width, height: HEADER + 8 }),
    bands.map((segment, at) =>
      svg("rect", {
        class: `band s${segment % SHADES}`,
        x: x + 6 + at * step,
        y: height - 6,
        width: step,
        height: 3,
      }),
    ),
    isGroup && svg("path", { class: "sign", d: `M${x + 10} 14h9${frame ? "" : "m-4.5 -4.5v9"}` }),
    box.lines
      .slice(0, frame ? 1 : undefined)
      .map(([name, text], row) =>
        svg("text", { class: name, x: isGroup ? x + 26 : 0, y: 18.5 + 14 * row }, text),
      ),
    share > 0 &&
      svg("rect", {
        class: "meter",
        x: x + 3,
        y: height - 3 - (height - 6) * share,
        width: 4,
        height: (height - 6) * share,
        rx: 1,
      }),
    !frame && box.tag && cornerChip("tag", box.tag, 10 - x, 3),
  );
}

function cornerChip(name, text, right, y) {
  const width = 4.8 * text.length + 8;
  return chip(name, text, right - width / 2, y, width);
}

function chip(name, text, x, y, width) {
  return svg(
    "g",
    { class: name },
    svg("rect", { x: x - width / 2, y: y - 9, width, height: 12, rx: 6 }),
    svg("text", { x, y }, text),
  );
}
