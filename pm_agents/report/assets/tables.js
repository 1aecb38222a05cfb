// Tables, from `tables.py`, and the plots of estimates with their intervals.
import { badge, fill, h, link, note, rounded, svg } from "./dom.js";

const FIRST_ROWS = 100;

function compareCells(a, b, numeric) {
  if (!numeric) return a.localeCompare(b, "en", { numeric: true });
  const [x, y] = [a, b].map((text) => parseFloat(text.replaceAll(",", ""))).map((v) => (isNaN(v) ? -Number.MAX_VALUE : v));
  return x - y;
}

/** A table that sorts and searches. `onselect` gets the selection of a clicked row. */
export function tableView(table, onselect) {
  const body = h("tbody");
  const footer = note();
  const search = h("input", { type: "search", placeholder: "Search", "aria-label": `Search ${table.title}`, oninput: draw });
  let [sortedBy, direction, limit] = [null, 1, FIRST_ROWS];

  function cell(text, column, selection) {
    if (column >= table.left) return h("td", { class: "num" }, text);
    if (table.header[column] === "Mark") return h("td", {}, text && badge(text));
    return h("td", {}, selection && onselect ? link(text, () => onselect(selection)) : text);
  }

  function draw() {
    const word = search.value.trim().toLowerCase();
    const rows = table.rows.map((cells, index) => ({ cells, selection: table.selections[index] }))
      .filter(({ cells }) => cells.slice(0, table.left).join(" ").toLowerCase().includes(word));
    if (sortedBy !== null) {
      rows.sort((a, b) => direction * compareCells(a.cells[sortedBy], b.cells[sortedBy], sortedBy >= table.left));
    }
    fill(body, rows.slice(0, limit).map(({ cells, selection }) =>
      h("tr", {}, cells.map((text, column) => cell(text, column, selection)))));
    fill(footer,
      rows.length === 0 && "No row matches. ",
      rows.length > limit && [link(`Show all ${rows.length.toLocaleString("en")} rows`, () => ((limit = Infinity), draw())), ". "],
      table.total > table.rows.length &&
        `This table holds the first ${table.rows.length.toLocaleString("en")} of ${table.total.toLocaleString("en")}.`);
  }

  function sort(column) {
    [sortedBy, direction] = [column, sortedBy === column ? -direction : 1];
    heads.forEach((head) => head.removeAttribute("aria-sort"));
    heads[column].setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
    draw();
  }

  const heads = table.header.map((name, column) =>
    h("th", { scope: "col", class: column >= table.left && "num" }, link(name, () => sort(column))));
  draw();
  return h("div", {},
    table.rows.length > 15 && h("div", { class: "toolbar" }, search),
    h("div", { class: "scroll" }, h("table", { "aria-label": table.title }, h("thead", {}, h("tr", {}, heads)), body)),
    footer);
}

const linear = (from, to, start, end) => (value) =>
  start + ((Math.min(Math.max(value, from), to) - from) / (to - from)) * (end - start);

/** An effect and its interval against a line at zero, on an axis from -reach to +reach. */
export function intervalPlot({ effect, low, high, color }, reach) {
  const x = linear(-reach, reach, 5, 195);
  return svg("svg", { class: "interval", width: 200, height: 22, "aria-hidden": "true" },
    svg("line", { class: "rule", x1: x(0), x2: x(0), y1: 0, y2: 22 }),
    effect !== null && svg("g", { class: "estimate", style: { "--color": color } },
      low !== null && svg("line", { x1: x(low), x2: x(high), y1: 11, y2: 11 }),
      svg("circle", { cx: x(effect), cy: 11, r: 3 })));
}

/** Mean score by turn position, over the whole scale. */
export function turnChart(turns, scale) {
  const [width, height] = [560, 230];
  const x = linear(-0.5, turns.length - 0.5, 40, width);
  const y = linear(scale.low, scale.high, height - 42, 10);
  const levels = [0, 1, 2, 3].map((third) => scale.low + (third * (scale.high - scale.low)) / 3);
  const label = turns.map((turn) => `turn ${turn.label}: ${rounded(turn.mean)}`).join(", ");
  return svg("svg", { class: "chart", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label },
    levels.map((level) => [
      svg("line", { class: "rule", x1: 40, x2: width, y1: y(level), y2: y(level) }),
      svg("text", { x: 18, y: y(level) + 4 }, rounded(level)),
    ]),
    turns.map((turn, index) => [
      svg("g", { class: "estimate" }, svg("title", {}, `${rounded(turn.mean)} over ${turn.count} turns`),
        turn.low !== null && svg("line", { x1: x(index), x2: x(index), y1: y(turn.low), y2: y(turn.high) }),
        svg("circle", { cx: x(index), cy: y(turn.mean), r: 3.5 })),
      svg("text", { x: x(index), y: height - 24 }, turn.label),
    ]),
    svg("text", { x: width / 2 + 20, y: height - 4 }, "Turn"));
}
