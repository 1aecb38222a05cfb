// One message with the team's trace and answer, from `chat_view.py`. Updates keep folds, focus and selections.
import { request } from "./api.js";
import { badge, counted, fill, h, link, note, rounded } from "./report/dom.js";
import { button, dataUrl, markdown, problem } from "./widgets.js";

const scoreBadge = ({ score }) => score !== undefined && badge("score", `score ${rounded(score)}`);

const reason = (item) => item.reason && h("p", { class: "reason" }, h("strong", {}, "Judge: "), item.reason);

/** Call `draw` only with a value that differs from the last one. */
function whenChanged(draw) {
  let last;
  return (value) => last !== (last = JSON.stringify(value)) && draw(value);
}

function traceItem({ kind }) {
  const [summary, body] = [h("summary"), h("div")];
  const element = h("details", { class: `item ${kind}`, open: ["writing", "partial"].includes(kind) }, summary, body);
  const update = whenChanged((item) => {
    fill(summary, h("span", { class: "who" }, item.title), " ", scoreBadge(item), " ", h("span", { class: "note" }, item.remark));
    fill(body, item.html ? markdown(item.html) : h("pre", { class: "plain" }, item.text || "No call was made."), reason(item));
  });
  return { element, update };
}

function attachment(name) {
  const image = h("img", { alt: "Attached image" });
  request(`/api/chat/images/${name}`).then((response) => response.blob()).then(dataUrl).then((url) => (image.src = url), () => {});
  return image;
}

export function exchangeView(first, unfolded, actions) {
  const items = new Map();
  const [summary, list, answer, footer] = [h("summary"), h("div"), h("div", { class: "answer" }), h("div")];
  const trace = h("details", { class: "trace", open: unfolded || !first.answer }, summary, list);
  const element = h("article", { class: "exchange" },
    h("div", { class: "message" }, first.images.map(attachment), h("div", { class: "plain" }, first.prompt)), trace, answer, footer);

  const showAnswer = whenChanged((item) =>
    fill(answer, item && [markdown(item.html), item.cut && note("Cut off at the token limit."), reason(item)]));
  const showFooter = whenChanged(({ status, error, spent, model, simulated, judge, run, score }) => {
    const busy = status === "running" || status === "judging";
    fill(footer, error && problem(error), h("div", { class: "toolbar note" },
      busy && h("span", { role: "status" }, h("span", { class: "spinner" }), status === "running" ? "Working…" : "Scoring…"),
      status === "stopped" && badge("suspect", "Stopped"),
      ["stopped", "failed"].includes(status) && button(status === "failed" ? "Try again" : "Continue", actions.resume),
      status === "done" && (!judge || error) && button("Score with the judge", actions.judge),
      judge && h("span", {}, scoreBadge({ score }), ` by ${judge}`),
      simulated ? badge("simulated", "Simulated") : h("span", {}, model),
      h("span", {}, spent),
      status === "done" && link("Open run", () => actions.open(run))));
  });

  function update({ trace: entries, answer: final, turns, ...rest }) {
    for (const [key, item] of items) {
      if (!entries.some((entry) => entry.key === key)) item.element.remove(), items.delete(key);
    }
    entries.forEach((entry, index) => {
      if (!items.has(entry.key)) {
        items.set(entry.key, traceItem(entry));
        list.insertBefore(items.get(entry.key).element, list.children[index] ?? null);
      }
      items.get(entry.key).update(entry);
    });
    trace.hidden = entries.length === 0;
    fill(summary, `Trace: ${counted(turns, "contribution")}`);
    showAnswer(final);
    showFooter({ ...rest, score: final?.score });
  }

  return { element, update };
}
