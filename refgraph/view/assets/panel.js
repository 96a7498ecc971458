// The panel beside the graph: details, a check's report, the segments and the legend.

const MOST_LINKS = 50;

function linkTo(stage, box) {
  const click = () => {
    stage.reveal(box);
    if (!document.activeElement?.closest("aside")) byId("stage").focus();
  };
  return html("button", { class: "link", title: box.name, click }, titleOf(box));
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
  const figures = Object.entries(box.measures).map(([name, [, text]]) => [name, text]);
  const kin = scene.kinOf(box);
  refill(
    "details",
    html("h2", {}, titleOf(box) || "Graph"),
    box.name && box.name !== titleOf(box) && html("p", { class: "dim" }, wrapping(box.name)),
    table([...box.facts, ...figures]),
    specification(operators[box.operator]),
    box.attributes?.length > 0 && [html("h3", {}, "Attributes"), table(box.attributes)],
    listed(
      "Inputs",
      (box.reads ?? []).map((id) => value(id, true)),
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

// The operator's page, from the little of Markdown that such pages use.
function specification(page) {
  if (!page) return null;
  const [source, markdown] = page;
  const alternating = (text, mark, even, odd) =>
    text.split(mark).map((part, at) => (at % 2 ? odd : even)(part));
  const emphasised = (text) =>
    alternating(text, /(?<!\S)\*{1,2}([^*\s][^*]*)\*{1,2}(?!\S)/, String, (x) => html("b", {}, x));
  const paragraphs = (text) =>
    text
      .split(/\n\n|\n- /)
      .map((x) => x.trim())
      .filter(Boolean)
      .map((x) =>
        x.startsWith("### ")
          ? html("h3", {}, x.slice(4))
          : html(
              "p",
              {},
              alternating(x.replace(/^- /, ""), "`", emphasised, (y) => html("code", {}, y)),
            ),
      );
  return html(
    "details",
    { id: "specification" },
    html("summary", {}, "Specification"),
    html("p", { class: "dim" }, source),
    alternating(markdown, /^```\w*$/m, paragraphs, (code) => html("pre", {}, code.trim())),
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

function showKeys(stage) {
  const { segments, legend, boxes } = stage.scene;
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
      legend.map(([name, text]) => keyed(name, text)),
    ),
  );
}
