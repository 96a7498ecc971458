// Starts the page and connects its controls.

function start({ scenes: given, open, operators, report, comparison }) {
  const scenes = given.map((scene) => new Scene(scene));
  const stage = new Stage(scenes.at(-1), open, () => showDetails(stage, operators));
  const click = (id, action) => byId(id).addEventListener("click", action);

  const showTabs = () =>
    refill(
      "tabs",
      scenes.length > 1 &&
        scenes.map((scene, at) =>
          html(
            "button",
            {
              "aria-pressed": scene === stage.scene,
              click: () => {
                stage.change(scene);
                showKeys(stage);
                search(stage);
                showTabs();
                byId("tabs").children[at].focus();
              },
            },
            scene.title,
          ),
        ),
    );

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
  });

  byId("search").addEventListener("input", () => search(stage));
  click("collapse", () => stage.collapse());
  click("zoom-in", () => stage.camera.zoom(1.25));
  click("zoom-out", () => stage.camera.zoom(0.8));
  click("fit", () => stage.fit());
  click("theme", () => {
    const { style } = document.documentElement;
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    style.colorScheme = (style.colorScheme || system) === "dark" ? "light" : "dark";
  });
  listenToKeys(stage);

  stage.draw();
  stage.select(null);
  showTabs();
  showKeys(stage);
  if (report) showReport(stage, report);
  if (comparison) showComparison(stage, comparison);

  // A notebook may load the page while its frame is hidden and has no size.
  const sized = new ResizeObserver(() => {
    if (!byId("stage").clientWidth) return;
    sized.disconnect();
    const worst = comparison?.first ?? -1;
    const faulty = stage.scene.boxes.find((x) => x.classes.includes("fault") || x.node === worst);
    const asked = stage.spots.get(open[0]);
    stage.fit(faulty ? 0 : READABLE);
    if (faulty) stage.reveal(faulty);
    else if (asked && stage.camera.scale <= READABLE) stage.camera.fit(asked, READABLE);
    document.body.dataset.ready = performance.now();
  });
  sized.observe(document.body);
}

start(unpack(byId("data").textContent));
