// Starts the page and connects its controls.

function start({ scenes: given, open, operators, report, comparison, differences }) {
  const scenes = given.map((scene) => new Scene(scene));
  const stage = new Stage(scenes.at(-1), open, (box) => {
    showDetails(stage, operators);
    search.showPosition();
    ranking.showPosition();
    scrollToDetails(box);
  });
  const [search, ranking] = [new Search(stage, scenes, showScene), new Ranking(stage)];
  const click = (id, action) => byId(id).addEventListener("click", action);

  const tabs = scenes.map((scene) => html("button", { click: () => showScene(scene) }, scene.title));
  refill("tabs", tabs.length > 1 && tabs);

  function showScene(scene) {
    if (scene !== stage.scene) stage.change(scene);
    tabs.forEach((tab, at) => tab.setAttribute("aria-pressed", scenes[at] === scene));
    showKeys(stage);
    ranking.show();
    search.run();
  }

  function find(scene, query) {
    byId("search").value = query;
    showScene(scene);
    search.next(1);
  }

  const measures = Object.keys(stage.scene.root.measures);
  stage.measure = measures.find((name) => name === "error" || name === "effect") ?? "";
  refill(
    "measure",
    ["", ...measures].map((name) =>
      html("option", { value: name }, name ? `Show ${name}` : "No figures"),
    ),
  );
  Object.assign(byId("measure"), { value: stage.measure, hidden: !measures.length });
  byId("measure").addEventListener("change", ({ target }) => {
    stage.measure = target.value;
    stage.draw();
    ranking.show();
    byId("panel").scrollTop = byId("report").offsetHeight && byId("ranking").offsetTop;
  });

  byId("search").addEventListener("input", () => search.run());
  click("collapse", () => stage.collapse());
  click("zoom-in", () => stage.camera.zoom(1.25));
  click("zoom-out", () => stage.camera.zoom(0.8));
  click("fit", () => stage.fit());
  click("theme", () => {
    const { style } = document.documentElement;
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    style.colorScheme = (style.colorScheme || system) === "dark" ? "light" : "dark";
  });
  listenToKeys(stage, search);

  stage.draw();
  stage.select(null);
  showScene(stage.scene);
  if (differences) showDifferences(scenes, differences, find);
  if (report) showReport(stage, report);
  if (comparison) showComparison(stage, comparison);

  function firstLook() {
    const worst = comparison?.first ?? -1;
    const faulty = stage.scene.boxes.find((x) => x.classes.includes("fault") || x.node === worst);
    const asked = stage.spots.get(open[0]);
    stage.fit(faulty ? 0 : READABLE);
    if (faulty) stage.reveal(faulty);
    else if (asked && stage.camera.scale <= READABLE) stage.camera.fit(asked, READABLE);
    byId("panel").scrollTop = 0;
    document.body.dataset.ready = performance.now();
  }

  // A notebook may load the page while its frame is hidden and has no size, or hide it later.
  let size = null;
  const sized = new ResizeObserver(() => {
    const { clientWidth: width, clientHeight: height } = byId("stage");
    if (!width || !height) return;
    if (size) stage.resized(width - size.width, height - size.height);
    else firstLook();
    size = { width, height };
  });
  // The panel changes its size whenever the graph's area does.
  for (const element of [document.body, byId("panel")]) sized.observe(element);
}

start(unpack(byId("data").textContent));
