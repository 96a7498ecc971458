// The nodes in the order of the chosen figure. A comparison ranks its causes itself.

const MOST_RANKED = 50;

class Ranking {
  #ranked = [];

  constructor(stage) {
    this.stage = stage;
  }

  show() {
    const { stage } = this;
    const { measure, scene } = stage;
    const sizeOf = (box) => box.measures[measure]?.[0] ?? 0;
    const nodes = scene.boxes.filter((box) => box.kind === "node" && sizeOf(box) > 0);
    nodes.sort((a, b) => sizeOf(b) - sizeOf(a));
    this.#ranked = measure === "effect" ? [] : nodes.slice(0, MOST_RANKED);
    const full = measure === "error" ? 1 : nodes[0] && sizeOf(nodes[0]);
    const entry = (box) =>
      html(
        "li",
        {},
        barred(box.measures[measure][1], Math.min(sizeOf(box) / full, 1)),
        namedLink(stage, box),
      );
    const total = measure === "error" ? "" : ` · ${scene.root.measures[measure]?.[1]} in all`;
    refill(
      "ranking",
      this.#ranked.length > 0 && [
        html("h3", {}, `Nodes by ${measure}`, html("span", { class: "unit" }, total)),
        html("ol", {}, this.#ranked.map(entry)),
      ],
    );
    this.showPosition();
  }

  showPosition() {
    markCurrent(byId("ranking").querySelector("ol"), this.#ranked.indexOf(this.stage.selected));
  }
}
