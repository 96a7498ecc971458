// Search by name, operator or shape. Each word has to occur, and 1x16x384 is a shape.

const MOST_RESULTS = 100;

// Writes every shape alike, whether it is 1x16, 1×16 or [1, 16].
function searchable(text) {
  return text.toLowerCase().replace(/\s*[,×]\s*|(?<=\d)x(?=\d)/g, ",");
}

function matches(scene, query) {
  const words = searchable(query).split(/\s+/).filter(Boolean);
  // A number in a shape is matched whole: 1x16 does not find 1×160.
  const tests = words.map((word) => {
    const pattern = word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
    return new RegExp(/^[\d,]+$/.test(word) ? `(?<!\\d)${pattern}(?!\\d)` : pattern);
  });
  const found = !words.length
    ? []
    : scene.boxes.filter((box) => {
        const made = () =>
          (box.makes ?? []).map((id) => `${scene.values[id].name} ${scene.values[id].type}`);
        const held = () =>
          (box.reads ?? []).map((id) => scene.values[id]).filter((value) => !value.producer);
        box.text ??= searchable(
          [titleOf(box), box.name, ...made(), ...held().map((value) => value.name)].join(" "),
        );
        return box.parent && tests.every((test) => test.test(box.text));
      });
  const ending = words.join(" ").replace(/^\/?/, "/");
  const isExact = (box) =>
    [titleOf(box), box.name].some((x) => `/${searchable(x)}`.endsWith(ending));
  return [...found.filter(isExact), ...found.filter((box) => !isExact(box))];
}

function search(stage) {
  const query = byId("search").value.trim();
  const found = (stage.found = matches(stage.scene, query));
  stage.highlight();
  refill(
    "results",
    query && [
      html("h3", { role: "status" }, `${found.length.toLocaleString("en")} found`),
      html(
        "ul",
        {},
        found
          .slice(0, MOST_RESULTS)
          .map((box) =>
            html(
              "li",
              {},
              linkTo(stage, box),
              " ",
              html("span", { class: "dim" }, wrapping(box.name)),
            ),
          ),
      ),
      found.length > MOST_RESULTS && html("p", { class: "dim" }, "Enter steps through the rest."),
    ],
  );
}

function nextMatch(stage, step) {
  const { found } = stage;
  const at = found.indexOf(stage.selected);
  if (found.length) stage.reveal(found.at(((at < 0 && step < 0 ? 0 : at) + step) % found.length));
}
