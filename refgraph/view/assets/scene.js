// A scene from `scenes.py`, with the look-ups that the page needs.

class Scene {
  constructor(data) {
    Object.assign(this, data);
    this.boxes = data.boxes.map((box, index) => ({ ...box, index, depth: 0 }));
    this.values = data.values.map(([name, type, contents, kind]) => ({
      name,
      type,
      contents,
      kind,
      producer: null,
      readers: [],
    }));
    this.byKey = new Map(this.boxes.map((box) => [box.key, box]));
    for (const box of this.boxes) {
      for (const child of this.childrenOf(box))
        Object.assign(child, { parent: box, depth: box.depth + 1 });
      for (const id of box.makes ?? []) this.values[id].producer = box;
      for (const id of new Set(box.reads)) this.values[id].readers.push(box);
    }
    this.root = this.boxes[0];
  }

  childrenOf(box) {
    return (box.children ?? []).map((index) => this.boxes[index]);
  }

  // The nodes that have the time of the kernels that a box shares.
  timersOf(box) {
    return box.timedWith.map((index) => this.boxes[index]);
  }

  // The nodes that one kernel ran together with this one.
  kinOf(box) {
    return (box.kernel ?? []).map((index) => this.boxes[index]).filter((other) => other !== box);
  }
}

// The box itself, and then each group around it.
function lineage(box) {
  return box ? [box, ...lineage(box.parent)] : [];
}

function titleOf(box) {
  return box.lines[0]?.[1] ?? "";
}
