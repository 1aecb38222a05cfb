// How to read a log, where the file alone does not say. Each field shows the option that errors and notices name.
import { h } from "./report/dom.js";
import { field, option } from "./widgets.js";

const lines = (text) => text.split("\n").map((line) => line.trim()).filter(Boolean);

function pairs(text) {
  return Object.fromEntries(lines(text).map((line) => {
    const [, key, value] = line.match(/^(.+?)\s*=\s*(.+)$/) ?? [];
    if (!key) throw new Error(`${line}: write two names joined by "=".`);
    return [key, value];
  }));
}

export function readingForm(onapply) {
  const list = (placeholder) => h("textarea", { rows: 2, placeholder, spellcheck: "false" });
  const [columns, merge, collapse] = ["activity=Agent\ncase=Ticket", "Boss*=Boss", "Boss"].map(list);
  const [caseKey, judge] = [h("input"), h("input")];
  const dates = h("select", {}, option("", "Only if clear"), option("day", "Day first"), option("month", "Month first"));
  const form = h("form", { class: "controls", onsubmit: (event) => (event.preventDefault(), onapply()) },
    field("Columns (--column)", columns), field("Merge roles (--merge)", merge), field("Skip hubs (--collapse)", collapse),
    field("Case (--case-key)", caseKey), field("Scores by (--judge)", judge), field("Dates (--day-first)", dates),
    h("button", {}, "Read again"));
  const element = h("details", { class: "reading" }, h("summary", { class: "note" }, "Reading options"), form);
  return {
    element,
    clear: () => form.reset(),
    values: () => ({
      columns: pairs(columns.value), merge: pairs(merge.value), collapse: lines(collapse.value),
      case_key: caseKey.value.trim() || null, judge: judge.value.trim() || null,
      day_first: dates.value ? dates.value === "day" : null,
    }),
  };
}
