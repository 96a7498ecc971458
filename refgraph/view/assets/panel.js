// The panel beside the graph: details, a check's report, the segments and the legend.

const MOST_LINKS = 50;

function linkTo(stage, box) {
  const click = () => {
    stage.reveal(box);
    if (!document.activeElement?.closest("aside")) byId("stage").focus();
  };
  return html("button", { class: "link", title: box.name, click }, titleOf(box));
}

// With the groups around it, if its name does not tell them.
function namedLink(stage, box) {
  const isScoped = box.name.includes("/") || box.kind !== "node" || box.depth === 1;
  const name = isScoped ? box.name : box.key.slice("n:/".length);
  return [linkTo(stage, box), " ", html("span", { class: "dim" }, wrapping(name))];
}

function barred(text, share) {
  const bar = html("span", { class: "bar", style: `--share: ${100 * share}%` });
  return html("div", { class: "effect" }, html("b", {}, text), bar);
}

// Marks one item of a list, and scrolls the list, but not the panel, to it.
function markCurrent(list, at) {
  list?.querySelector("[aria-current]")?.removeAttribute("aria-current");
  const item = list?.children[at];
  if (!item) return;
  item.setAttribute("aria-current", true);
  const below = item.offsetTop + item.offsetHeight - list.clientHeight;
  list.scrollTop = Math.min(Math.max(list.scrollTop, below), item.offsetTop);
}

// A new node's details are read from their start. A reader who is going through a list above them
// keeps that list in sight.
function scrollToDetails(isSelected) {
  const [panel, start] = [byId("panel"), byId("details").offsetTop];
  if (document.activeElement?.closest("#search, #results, #ranking, #report"))
    panel.scrollTop = Math.min(panel.scrollTop, start);
  else panel.scrollTop = isSelected && start > panel.clientHeight * 0.7 ? start : 0;
}

function linksTo(stage, boxes) {
  return [
    boxes.slice(0, MOST_LINKS).map((box, at) => [at && ", ", linkTo(stage, box)]),
    boxes.length > MOST_LINKS && ` and ${boxes.length - MOST_LINKS} more`,
  ];
}

function table(rows) {
  return html(
    "dl",
    {},
    rows.map(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]),
  );
}

function listed(heading, items) {
  return (
    items.length > 0 && [
      html("h3", {}, heading),
      html(
        "ul",
        {},
        items.map((x) => html("li", {}, x)),
      ),
    ]
  );
}

function showDetails(stage, operators) {
  const { scene } = stage;
  const box = stage.selected ?? scene.root;
  const value = (id, isInput) => {
    const { name, type, contents, kind, producer, readers } = scene.values[id];
    const from = producer
      ? ["from ", linkTo(stage, producer)]
      : kind === "weight"
        ? "a weight"
        : "a constant";
    const to = readers.length ? ["to ", linksTo(stage, readers)] : "not read";
    return [
      html("div", {}, wrapping(name)),
      html(
        "div",
        { class: "dim" },
        html("code", {}, type, contents && ` = ${contents}`),
        " · ",
        isInput ? from : to,
      ),
    ];
  };
  const timers = scene.timersOf(box).slice(0, MOST_LINKS);
  const shared = (own) => [
    own ? `${own}, and a share of ` : "a share of ",
    timers.map((x, at) => [at && " and ", `the ${x.measures.time?.[1]} of `, linkTo(stage, x)]),
  ];
  const figures = Object.entries(box.measures).map(([name, [size, text]]) => [
    name,
    name === "time" && timers.length ? shared(size && text) : text,
  ]);
  const kin = scene.kinOf(box);
  refill(
    "details",
    html("h2", {}, titleOf(box) || "Graph"),
    box.name && box.name !== titleOf(box) && html("p", { class: "dim" }, wrapping(box.name)),
    table([...box.facts.map(([name, text]) => [name, wrapping(text)]), ...figures]),
    specification(operators[box.operator]),
    box.attributes?.length > 0 && [html("h3", {}, "Attributes"), table(box.attributes)],
    (box.sources ?? []).map(([heading, ids]) =>
      listed(
        heading,
        ids.map((id) => value(id, true)),
      ),
    ),
    listed(
      "Outputs",
      (box.makes ?? []).map((id) => value(id, false)),
    ),
    kin.length
      ? listed("In one kernel with", [linksTo(stage, kin)])
      : listed("Replaces", box.fused ?? []),
  );
}

function specification(entry) {
  return (
    entry &&
    html(
      "details",
      { id: "specification" },
      html("summary", {}, "Specification"),
      html("p", { class: "dim" }, entry[0]),
      markdown(entry[1]),
    )
  );
}

// How two models differ. `ports` has the differences of their inputs and outputs.
function showDifferences([before, after], ports, find) {
  const rows = Object.entries({ removed: before, new: after, changed: after }).flatMap(
    ([mark, scene]) => {
      const count = scene.boxes.filter((x) => x.kind === "node" && x.classes.includes(mark)).length;
      const text = `${count.toLocaleString("en")} node${count === 1 ? "" : "s"}`;
      const link = html("button", { class: "link", click: () => find(scene, mark) }, text);
      return count ? [[mark, link]] : [];
    },
  );
  rows.push(...ports.map(([name, text]) => [name, wrapping(text)]));
  refill(
    "report",
    html("h3", {}, "Differences"),
    rows.length ? table(rows) : html("p", {}, "None: the two graphs are the same."),
  );
}

function showReport(stage, lines) {
  const [[verdict, subject], ...rest] = lines;
  const faulty = stage.scene.boxes.find((box) => box.classes.includes("fault"));
  const isBad = verdict === "violation" || verdict === "crash";
  const company = stage.scene.boxes.filter((box) => box.classes.includes("accomplice"));
  const links = {
    node: faulty && [linkTo(stage, faulty), " ", wrapping(faulty.name)],
    "only with": company.length && linksTo(stage, company),
  };
  refill(
    "report",
    html("h2", { class: isBad ? "bad" : null }, verdict),
    html("p", {}, subject),
    table(rest.map(([name, text]) => [name, links[name] || wrapping(text)])),
  );
}

// What belongs to one version of the graph: its warning, its segments and its legend.
function showKeys(stage) {
  const { segments, legend, boxes, warning } = stage.scene;
  byId("warning").hidden = !warning;
  refill("warning", warning && [html("b", {}, "Warning: "), warning]);
  const keyed = (name, ...text) =>
    html(
      "div",
      { class: "keyed" },
      svg(
        "svg",
        { class: "graph swatch", "aria-hidden": true },
        name.startsWith("wire")
          ? svg("g", { class: name }, svg("path", { class: "line", d: "M1 9H29" }))
          : svg(
              "g",
              { class: `box ${name}` },
              name === "group" &&
                svg("rect", { class: "stack", x: 3, y: 4, width: 28, height: 14, rx: 4 }),
              svg("rect", { class: "body", x: 1, y: 2, width: 28, height: 14, rx: 4 }),
            ),
      ),
      html("span", {}, text),
    );
  const breaks = new Map(boxes.filter((box) => box.ends != null).map((box) => [box.ends, box]));
  refill(
    "segments",
    listed(
      "Segments",
      segments.map(([size, reason], at) =>
        keyed(
          `node s${at % SHADES}`,
          html("b", {}, `S${at} `),
          size,
          breaks.has(at) && [", then ", linkTo(stage, breaks.get(at))],
          reason && html("div", { class: "dim" }, `break: ${reason}`),
        ),
      ),
    ),
  );
  refill(
    "legend",
    listed(
      "Legend",
      legend.map(([name, text]) => keyed(name, text, name === "group" && ": click to open")),
    ),
  );
}
