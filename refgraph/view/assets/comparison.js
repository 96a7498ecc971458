// A comparison in the panel: the error along the model's depth, the ranked causes, what to keep.

const PLOT = { width: 322, height: 150, left: 46, right: 6, top: 16, bottom: 18 };

function showComparison(stage, { lines, ok, causes, depth, ticks, keep }) {
  const [[verdict, subject], ...rest] = lines;
  const boxes = new Map(stage.scene.boxes.map((box) => [box.node, box]));
  const reveal = (node) => () => boxes.has(node) && stage.reveal(boxes.get(node));
  const worst = Math.max(...causes.map(({ size }) => size));
  const entry = ({ node, label, effect, size, local, inherited, why }) =>
    html(
      "li",
      {},
      barred(effect, size / worst || 0),
      html("button", { class: "link", click: reveal(node) }, wrapping(label)),
      html("div", { class: "dim" }, `own error ${local}, inherited ${inherited}`),
      why.map((text) => html("div", {}, wrapping(text))),
    );
  refill(
    "report",
    html("h2", { class: ok ? null : "bad" }, verdict),
    html("p", {}, subject),
    table(rest.map(([name, text]) => [name, wrapping(text)])),
    depth.length > 1 && [html("h3", {}, "Error along the model"), plot(depth, ticks, reveal)],
    keep.length > 0 &&
      html("details", {}, html("summary", {}, keep[0]), html("pre", { id: "keep" }, keep[1])),
    causes.length > 0 && [
      html("h3", {}, "Causes, by their effect on the outputs"),
      html("ol", { id: "causes" }, causes.map(entry)),
    ],
  );
}

// Heights go from 0 to 1, on a logarithmic scale.
function plot(points, ticks, reveal) {
  const { width, height, left, right, top, bottom } = PLOT;
  const x = (at) => left + (at * (width - left - right)) / (points.length - 1);
  const y = (share) => top + (1 - share) * (height - top - bottom);
  // Neighbouring values differ widely in kind, so in a long model the line is their median.
  const reach = Math.floor(points.length / 40);
  const typical = (at) => {
    const near = points.slice(Math.max(at - reach, 0), at + reach + 1).map((one) => one.height);
    return near.sort((a, b) => a - b)[near.length >> 1];
  };
  const line = points.map((_, at) => `${at ? "L" : "M"}${x(at)} ${y(typical(at))}`).join("");
  const dot = ({ node, height, text, rank }, at) =>
    svg(
      "g",
      { class: rank ? "point ranked" : "point", click: reveal(node) },
      svg("title", {}, text),
      svg("circle", { cx: x(at), cy: y(height), r: rank ? 3.5 : 1.3 }),
      rank && svg("text", { x: x(at), y: y(height) - 6 }, String(rank)),
    );
  const dots = points.map(dot);
  return svg(
    "svg",
    { id: "depth", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": "Error by depth" },
    ticks.map(([share, text]) => [
      svg("path", { class: "grid", d: `M${left} ${y(share)}H${width - right}` }),
      svg("text", { class: "end", x: left - 5, y: y(share) + 3 }, text),
    ]),
    svg("text", { class: "start", x: left, y: height - 3 }, "inputs"),
    svg("text", { class: "end", x: width - right, y: height - 3 }, "outputs"),
    dots.filter((_, at) => !points[at].rank),
    svg("path", { class: "curve", d: line }),
    dots.filter((_, at) => points[at].rank),
  );
}
