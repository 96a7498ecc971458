// Search by name, operator, shape or mark. Each word has to occur, and 1x16x384 is a shape.

const MOST_RESULTS = 100;
const MARKS = ["new", "removed", "changed", "static", "fused", "break"];

// Writes every shape alike, whether it is 1x16, 1×16 or [1, 16].
function searchable(text) {
  return text.toLowerCase().replace(/\s*[,×]\s*|(?<=\d)x(?=\d)/g, ",");
}

// The nodes that an optimiser replaced by this one. Those of a shared kernel keep their own boxes.
function replacedBy(box) {
  return box.kernel?.length ? [] : (box.fused ?? []);
}

function searchedText({ values }, box) {
  const held = (box.reads ?? []).filter((id) => !values[id].producer || values[id].kind === "weight");
  const typed = [...(box.makes ?? []), ...held].map((id) => `${values[id].name} ${values[id].type}`);
  const marks = box.kind === "node" ? box.classes.filter((name) => MARKS.includes(name)) : [];
  const module = box.key.startsWith("n:") ? box.key.slice(2).replaceAll("/", ".") : "";
  return searchable([titleOf(box), box.name, module, ...typed, ...marks, ...replacedBy(box)].join(" "));
}

function wordsOf(query) {
  return searchable(query).split(/\s+/).filter(Boolean);
}

function matches(scene, query) {
  const words = wordsOf(query);
  // A number in a shape is matched whole: 1x16 does not find 1×160.
  const tests = words.map((word) => {
    const pattern = word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
    return new RegExp(/^[\d,]+$/.test(word) ? `(?<!\\d)${pattern}(?!\\d)` : pattern);
  });
  const found = (words.length ? scene.boxes : []).filter(
    (box) => box.parent && tests.every((test) => test.test((box.text ??= searchedText(scene, box)))),
  );
  const ending = words.join(" ").replace(/^\/?/, "/");
  const isExact = (box) =>
    [titleOf(box), box.name].some((x) => `/${searchable(x)}`.endsWith(ending));
  return [...found.filter(isExact), ...found.filter((box) => !isExact(box))];
}

class Search {
  #first = 0;

  // `showScene` switches to another tab.
  constructor(stage, scenes, showScene) {
    Object.assign(this, { stage, scenes, showScene, query: "", elsewhere: null });
  }

  run() {
    const { stage } = this;
    this.query = byId("search").value.trim();
    stage.found = matches(stage.scene, this.query);
    const other = this.scenes.find((scene) => scene !== stage.scene);
    const count = other && !stage.found.length && matches(other, this.query).length;
    this.elsewhere = count ? { scene: other, count } : null;
    stage.highlight();
    this.#list(0);
    this.showPosition();
    byId("panel").scrollTop = 0;
  }

  next(step) {
    if (this.elsewhere) this.showScene(this.elsewhere.scene);
    const { found, selected } = this.stage;
    const at = found.indexOf(selected);
    if (!found.length) return;
    this.stage.reveal(found.at(((at < 0 && step < 0 ? 0 : at) + step) % found.length));
  }

  showPosition() {
    const { found, selected } = this.stage;
    const at = found.indexOf(selected);
    const [place, count] = [at + 1, found.length].map((x) => x.toLocaleString("en"));
    refill("position", this.query && (at < 0 ? `${count} found` : `${place} of ${count}`));
    const first = at - (at % MOST_RESULTS);
    if (at >= 0 && first !== this.#first) this.#list(first);
    markCurrent(byId("results").querySelector("ul"), at - this.#first);
  }

  #list(first) {
    const { stage, query, elsewhere } = this;
    const words = wordsOf(query);
    const entry = (box) => {
      const isWanted = (text) => words.every((word) => searchable(text).includes(word));
      const gone = !isWanted(`${titleOf(box)} ${box.name}`) && replacedBy(box).find(isWanted);
      const note = gone && html("div", { class: "dim" }, "replaces ", wrapping(gone));
      return html("li", {}, namedLink(stage, box), note);
    };
    this.#first = first;
    refill(
      "results",
      query && [
        html("h3", {}, `${stage.found.length.toLocaleString("en")} found`),
        html("ul", {}, stage.found.slice(first, first + MOST_RESULTS).map(entry)),
        stage.found.length > MOST_RESULTS &&
          html("p", { class: "dim" }, "Enter steps through the rest."),
        elsewhere &&
          html(
            "button",
            { class: "link", click: () => this.showScene(elsewhere.scene) },
            `${elsewhere.count.toLocaleString("en")} in the tab ${elsewhere.scene.title}`,
          ),
      ],
    );
  }
}
