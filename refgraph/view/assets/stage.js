// What is on the screen: which groups are open, what is selected, and what a search found.

class Stage {
  selected = null;
  found = [];
  measure = "";

  constructor(scene, open, onSelect) {
    Object.assign(this, { scene, open: new Set(open), onSelect });
    const onClick = ({ target }) => {
      const box = this.scene.boxes[target.closest(".box")?.id.slice("box-".length)];
      if (box?.kind === "group") this.toggle(box);
      this.select(box ?? null);
    };
    this.camera = new Camera(byId("stage"), byId("world"), onClick, () => drawFigures(this));
  }

  // Lays out what is visible. The box with the key `anchor` stays where it is on the screen.
  draw(anchor) {
    const before = this.spots?.get(anchor);
    const { root } = this.scene;
    const frame = place(this.scene, root, this.open);
    if (this.contents?.group !== root || this.contents.measure !== this.measure) {
      this.contents = new Contents(root, this.measure);
      refill("world", this.contents.element);
    }
    this.drawn = { boxes: new Map(), contents: [] };
    this.contents.update(frame, { x: 0, y: 0 }, this.drawn);
    this.extent = { x: 0, y: HEADER, width: frame.width, height: frame.height - HEADER };
    this.spots = new Map([...this.drawn.boxes].map(([box, spot]) => [box.key, spot]));
    const [after, { scale }] = [this.spots.get(anchor), this.camera];
    if (before && after)
      this.camera.pan((before.x - after.x) * scale, (before.y - after.y) * scale);
    else drawFigures(this);
    this.highlight();
  }

  toggle(group) {
    if (!this.open.delete(group.key)) this.open.add(group.key);
    this.draw(group.key);
    // A tall group that was closed by its side or its foot may now be out of sight.
    if (!this.open.has(group.key)) this.camera.bring(this.spots.get(group.key), 0);
  }

  collapse() {
    this.open.clear();
    this.draw();
    this.select(this.selected && this.standIn(this.selected));
    this.fit(READABLE);
  }

  fit(least) {
    this.camera.fit(this.extent, least);
  }

  // After the screen has grown by so much, the same point is in its middle and the selection in sight.
  resized(dx, dy) {
    this.camera.pan(dx / 2, dy / 2);
    const spot = this.drawn.boxes.get(this.standIn(this.selected));
    if (spot) this.camera.bring(spot, 0);
  }

  select(box) {
    this.selected = box;
    this.highlight();
    this.onSelect(box);
  }

  // Opens the groups around a box, selects it and moves to it.
  reveal(box) {
    const anchor = this.selected ?? this.standIn(box);
    const closed = lineage(box.parent).filter((group) => group.parent && !this.open.has(group.key));
    for (const group of closed) this.open.add(group.key);
    if (closed.length) this.draw(anchor.key);
    this.select(box);
    this.camera.bring(this.drawn.boxes.get(box));
  }

  // Shows another version of the graph at the same place, as near as it has one.
  change(scene) {
    const heir = scene.boxes.find((box) => box.replaces?.includes(this.selected?.name));
    const kept = lineage(this.selected)
      .map((box) => scene.byKey.get(box.key))
      .find((box) => box?.parent);
    const { x, y, scale, screen } = this.camera;
    const fromMiddle = ([, spot]) =>
      Math.hypot(
        x + spot.x * scale - screen.clientWidth / 2,
        y + spot.y * scale - screen.clientHeight / 2,
      );
    const shared = [...this.spots].filter(([key]) => scene.byKey.has(key));
    const nearest = shared.sort((a, b) => fromMiddle(a) - fromMiddle(b))[0]?.[0];
    // The two versions split a large scope into different runs.
    const runsOf = ({ boxes }) => boxes.filter((box) => box.key.startsWith(`g:${box.name}#`));
    const openRuns = runsOf(this.scene).filter((run) => this.open.has(run.key));
    const scopes = new Set(openRuns.filter((x) => !scene.byKey.has(x.key)).map((x) => x.name));
    for (const run of runsOf(scene)) if (scopes.has(run.name)) this.open.add(run.key);
    Object.assign(this, { scene, selected: null, found: [] });
    this.draw(nearest);
    if (heir ?? kept) this.reveal(heir ?? kept);
    else this.select(null);
    if (!nearest) this.fit(READABLE);
  }

  // The box itself if it is visible, and otherwise the closed group that holds it.
  standIn(box) {
    return lineage(box).find((one) => this.drawn.boxes.has(one));
  }

  highlight() {
    const { selected, drawn } = this;
    const visible = (boxes) => new Set(boxes.map((box) => this.standIn(box)));
    const [found, kin] = [visible(this.found), visible(selected ? this.scene.kinOf(selected) : [])];
    for (const [box, { element }] of drawn.boxes) {
      if (element.classList.contains("selected") !== (box === selected)) {
        element.setAttribute("aria-selected", element.classList.toggle("selected"));
      }
      element.classList.toggle("found", found.has(box));
      element.classList.toggle("kin", kin.has(box));
    }
    byId("stage").setAttribute("aria-activedescendant", selected ? `box-${selected.index}` : "");
    const [around, reads, makes] = [lineage(selected), selected?.reads, selected?.makes].map(
      (x) => new Set(x),
    );
    for (const { group, lanes, rows, lit } of drawn.contents) {
      // With no target, a wire leaves its group.
      const approaches = (target) => (target ? around.has(target) : !around.has(group));
      const carrying = (ids) => lanes.filter(({ wire }) => wire.values.some((id) => ids.has(id)));
      lit.replaceChildren(
        ...carrying(makes).map((lane) => drawWire(lane, rows)),
        ...carrying(reads).map((lane) => drawWire(lane, rows, approaches)),
      );
    }
  }
}
