// Compare: the page that `pm-agents compare` writes, for two runs.
import { call, latestCall } from "./api.js";
import { fill, h } from "./report/dom.js";
import { button, download, emptyState, field, listLogs, loading, option, reporting } from "./widgets.js";

export function compareSection() {
  const comparing = latestCall();
  const [errors, body] = [h("div"), h("div", { class: "comparison" })];
  const mixed = h("input", { type: "checkbox", onchange: () => compare() });
  const welcome = () => fill(body, h("div", { class: "card" }, emptyState("Choose two runs",
    h("p", {}, "Their final scores are paired by question, with an interval for the difference. Upload other logs in Explore."))));

  function side(title) {
    const opening = latestCall();
    const runs = h("select", { onchange: () => compare() });
    const runField = Object.assign(field(`${title} run`, runs), { hidden: true });
    const logs = h("select", { onchange: reporting(body, async () => {
      fill(runs), fill(body, loading("Reading…"));
      if (logs.value) fill(runs, (await opening("/api/open", { log: logs.value })).runs.map((name) => option(name)));
      runField.hidden = runs.length < 2;
      await compare();
    }) });
    return { logs, fields: [field(title, logs), runField], chosen: () => runs.value && { log: logs.value, run: runs.value } };
  }

  const sides = [side("Baseline"), side("Other")];
  const compare = reporting(body, async () => {
    const [first, second] = sides.map((each) => each.chosen());
    if (!first || !second) return welcome();
    fill(body, loading("Comparing…"));
    const { page } = await comparing("/api/compare", { first, second, mixed_judges: mixed.checked });
    const content = new DOMParser().parseFromString(page, "text/html").querySelector("main");
    fill(body, [...content.children], button("Download this report", () => download("comparison.html", page)));
  });

  welcome();
  const element = h("div", { class: "page" },
    h("section", { class: "card", "aria-label": "Runs to compare" },
      h("div", { class: "controls logs" }, sides.map((each) => each.fields),
        h("label", { class: "choice end" }, mixed, "Allow different judges")), errors),
    body);
  const enter = reporting(errors, async () => {
    const logs = await call("/api/logs");
    for (const each of sides) listLogs(each.logs, logs);
  });
  return { element, enter };
}
