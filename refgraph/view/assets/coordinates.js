// Coordinates for what is visible. This is the twin of `coordinates.py`, which explains the steps.

const [HEADER, MARGIN, APART, LABEL, ROUNDS] = [22, 16, 18, 12, 12];

function place(scene, group, open) {
  const { plan } = group;
  const items = plan.spans.map(([first, last]) => ({ first, last, width: 0, height: 0, x: 0 }));
  group.children.forEach((index, at) => {
    const box = scene.boxes[index];
    const frame = open.has(box.key) ? place(scene, box, open) : null;
    const [width, height] = frame ? [frame.width, frame.height] : box.size;
    Object.assign(items[at], { box, frame, width, height });
  });
  const links = plan.wires.flatMap((wire, index) => {
    const [lane, source] = [items.at(index - plan.wires.length), items[wire.source]];
    const labelled = wire.label && source.box && !source.frame;
    Object.assign(lane, { wire, labelRow: labelled ? source.first + 1 : null });
    lane.links = [source, ...wire.targets.map((target) => items[target])].map((end) => {
      const leaves = end === source;
      return { lane, end, leaves, offset: end.frame?.ports.get(`${index} ${leaves}`) ?? 0 };
    });
    return lane.links;
  });
  const width = across(
    plan.columns.map((column) => column.map((at) => items[at])),
    links,
    group,
  );
  const rows = down(items, links);
  const crossing = [
    ...plan.entries.map((at) => `${at} false`),
    ...plan.exits.map((at) => `${at} true`),
  ];
  return {
    width,
    height: rows.at(-1)[1],
    items,
    rows,
    ports: new Map(crossing.map((key, at) => [key, items[group.children.length + at].x])),
  };
}

function across(columns, links, group) {
  const offset = (lane, end) => lane.links?.find((link) => link.end === end).offset ?? 0;
  const cells = [];
  columns.forEach((column, index) =>
    column.forEach((item, at) => {
      const upper = column[at - 1];
      item.column = index;
      if (upper) item.x = upper.x + offset(item, upper) - offset(upper, item);
      for (let row = item.first; row <= item.last; row++) {
        cells.push([item, row, (row === item.labelRow ? item.wire.width : item.width) / 2]);
      }
    }),
  );
  const [lefts, rights, pulls] = [0, 1, 2].map(() => columns.map(() => []));
  const edges = [];
  for (const [item, row, half] of cells) {
    if (edges[row]) {
      const [other, edge] = edges[row];
      const distance = edge + APART + half - item.x;
      lefts[item.column].push([other, distance]);
      rights[other].push([item.column, distance]);
    }
    edges[row] = [item.column, item.x + half];
  }
  for (const { lane, end, offset } of links) {
    if (lane.column === end.column) continue;
    pulls[lane.column].push([end.column, end.x + offset - lane.x]);
    pulls[end.column].push([lane.column, lane.x - offset - end.x]);
  }
  const xs = settled(lefts, rights, pulls);
  let [left, right] = cells.length ? [Infinity, -Infinity] : [0, 0];
  for (const [item, row, half] of cells) {
    left = Math.min(left, item.x + xs[item.column] - (row ? half + MARGIN : group.header));
    right = Math.max(right, item.x + xs[item.column] + (half + MARGIN));
  }
  for (const item of columns.flat()) item.x += xs[item.column] - (left + right) / 2;
  return Math.max(right - left, group.header);
}

function settled(lefts, rights, pulls) {
  const [order, low, high] = [[...lefts.keys()], [], []];
  const clearOfLeft = (xs, at, x) => lefts[at].reduce((x, [i, gap]) => Math.max(x, xs[i] + gap), x);
  const clearOfRight = (xs, at, x) =>
    rights[at].reduce((x, [i, gap]) => Math.min(x, xs[i] - gap), x);
  for (const at of order) low[at] = clearOfLeft(low, at, lefts[at].length ? -Infinity : 0);
  for (const at of order.toReversed())
    high[at] = clearOfRight(high, at, rights[at].length ? Infinity : 0);
  const xs = order.map((at) => (low[at] + high[at]) / 2);
  const sweep = [...order, ...order.toReversed()].filter((at) => pulls[at].length);
  for (let round = 0; round < ROUNDS; round++) {
    for (const at of sweep) {
      const x =
        pulls[at].reduce((sum, [other, gap]) => sum + xs[other] + gap, 0) / pulls[at].length;
      xs[at] = clearOfRight(xs, at, clearOfLeft(xs, at, x));
    }
  }
  return xs;
}

function down(items, links) {
  const count = Math.max(0, ...items.filter((item) => item.box).map((item) => item.last)) + 3;
  const [heights, gaps] = [Array(count).fill(0), Array(count).fill(0)];
  for (const item of items) {
    const row = item.labelRow ?? item.first;
    heights[row] = Math.max(heights[row], item.labelRow ? LABEL : item.height);
  }
  for (const link of links) {
    const [row, far] = [link.end.first + link.leaves, Math.abs(link.lane.x - contact(link))];
    gaps[row] = Math.max(gaps[row], (link.leaves ? 7 : 11) + Math.min(far / 4, 18 + far / 24));
  }
  gaps[count - 1] = Math.max(gaps.at(-1), MARGIN - gaps.at(-2));
  const rows = [[0, HEADER]];
  for (let row = 1; row < count; row++) {
    const y = rows.at(-1)[1] + gaps[row];
    rows.push([y, y + heights[row]]);
  }
  for (const item of items) item.y = rows[item.labelRow ?? item.first][0];
  return rows;
}

function contact({ lane, end, offset }) {
  const [far, reach] = [lane.x - end.x, end.width / 2 - 8];
  return end.x + (end.box && !end.frame ? (far * reach) / (Math.abs(far) + reach) : offset);
}

// Unlike its twin, it can leave out the targets that `wanted` refuses.
function trace(lane, rows, wanted) {
  const bend = (x0, y0, x1, y1, turn) => `V${y0}C${x0} ${turn} ${x1} ${turn} ${x1} ${y1}`;
  const [source, start] = [lane.links[0].end, contact(lane.links[0])];
  const [below, [label, past]] = [rows[source.first][1], rows[source.first + 1]];
  const distance = (link) => Math.abs(link.end.first - source.first);
  const links = lane.links.slice(1).filter((link) => wanted(link.end.box));
  let [line, heads, reached] = ["", "", {}];
  for (const link of links.sort((a, b) => distance(a) - distance(b))) {
    const [target, finish, down] = [link.end, contact(link), link.end.first > source.first];
    const [above, arrival] = [rows[target.first - 1][1], target.y - (target.box ? 5 : 0)];
    if (down in reached) {
      line += `M${lane.x} ${reached[down]}`;
    } else {
      const [end, turn] = down ? [label, (below + label) / 2] : [below, past + 6];
      line += `M${start} ${source.y + source.height}${bend(start, below, lane.x, end, turn)}`;
    }
    reached[down] = down ? above : arrival;
    const turn = down ? (above + arrival) / 2 : above - 8;
    line += `${bend(lane.x, reached[down], finish, arrival, turn)}V${target.y}`;
    if (target.box && !target.frame) heads += `M${finish} ${target.y - 1}l-3 -5h6z`;
  }
  return [line, heads];
}
