// The matrix of problems by authors.

import { duration, el, named, ratio } from "page/dom.js";
import { evidenceLink, FAILURES, kindOf, measureOf, NOT_TIMED, problemLink } from "page/entries.js";
import { state } from "page/state.js";
import { paged } from "page/tables.js";

const MATRIX_ROWS = 50;
const MATRIX_COLUMNS = 30;
const FAILURE_CELLS = {
  incorrect: ["✗ wrong", "--failed-fill", 100],
  invalid: ["✗ unfair", "--failed-fill", 50],
  compile_error: ["✗ build", "--slower-fill", 100],
  runtime_error: ["✗ error", "--faster-fill", 100],
  timeout: ["✗ time", "--faster-fill", 45],
  crash: ["✗ crash", "--crashed-fill", 100],
};

const fill = (colour, strength) => `--fill: var(${colour}); --strength: ${strength}%`;

// Returns a cell's text and its style.
function cellLook(entry) {
  const kind = kindOf(entry);
  if (FAILURES.includes(kind)) {
    const [text, ...colour] = FAILURE_CELLS[kind];
    return [text, state.colour === "failure" ? fill(...colour) : fill("--failed-fill", 45)];
  }
  const measure = measureOf(entry);
  if (!measure) return [kind === "no own kernel" ? `(${NOT_TIMED})` : kind];
  const text = ratio(measure.speedup);
  if (kind === "no own kernel" || kind === "tie") return [kind === "tie" ? "tie" : `(${text})`];
  const strength = Math.min(100, 25 + 25 * Math.abs(Math.log2(measure.speedup)));
  return [text, state.colour === "failure" ? null : fill(`--${kind}-fill`, strength)];
}

function legend() {
  const bySpeedup = [
    ["faster", "--faster-fill", 70],
    ["slower", "--slower-fill", 70],
    ["✗ failed", "--failed-fill", 45],
  ];
  const keys = state.colour === "failure" ? Object.values(FAILURE_CELLS) : bySpeedup;
  const coloured = keys.map(([text, ...colour]) => el("span", { style: fill(...colour) }, text));
  return el(
    "p",
    { class: "legend" },
    coloured,
    el("span", null, "tie"),
    el("span", null, "(no kernel of its own)"),
    el("span", { class: "probed-wrong" }, "wrong on a probe"),
    el("span", { class: "lowered" }, "noisy"),
  );
}

export function matrix(problems, everyAuthor, hasRoomForTimes) {
  const [rows, rowPager] = paged(problems, "matrix-page", MATRIX_ROWS, "problems");
  const [authors, columnPager] = paged(everyAuthor, "authors-page", MATRIX_COLUMNS, "authors");
  const cell = (table, entry) => {
    if (!entry) return el("td");
    const [[text, style], measure] = [cellLook(entry), measureOf(entry)];
    const times = measure && `${duration(measure.ms)} against ${duration(measure.baselineMs)}`;
    const title = [entry.author, table.problem, kindOf(entry), times, ...entry.codes]
      .filter(Boolean)
      .join(", ");
    const isLowered = measure?.isLowered && kindOf(entry) !== "tie";
    const classes = [entry.survives === false && "probed-wrong", isLowered && "lowered"].filter(Boolean);
    const marks = { style, title, class: classes.join(" ") || null };
    return el(
      "td",
      null,
      evidenceLink(entry, text, marks),
      hasRoomForTimes && measure && el("small", null, times),
    );
  };
  const row = ({ table, cells }) =>
    el(
      "tr",
      null,
      el("th", { scope: "row" }, problemLink(table)),
      authors.map((author) => cell(table, cells.get(author))),
    );
  const headings = authors.map((author) => el("th", { scope: "col" }, named(author)));
  const head = el("thead", null, el("tr", null, el("th", { scope: "col" }), headings));
  const grid = el(
    "table",
    { class: "matrix", keydown: moveInMatrix },
    head,
    el("tbody", null, rows.map(row)),
  );
  // The matrix is one stop for Tab, and the arrow keys move within it.
  grid.querySelectorAll("a").forEach((each, number) => (each.tabIndex = number ? -1 : 0));
  return [
    legend(),
    el("div", { class: "scroll" }, grid),
    el("div", { class: "pager" }, rowPager, columnPager),
  ];
}

function moveInMatrix(event) {
  const [down, right] =
    { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key] ?? [];
  const start = event.target.closest("td, th");
  if (down == null || event.altKey) return;
  event.preventDefault();
  for (let step = 1; ; step++) {
    const cell =
      event.currentTarget.rows[start.parentElement.rowIndex + step * down]?.cells[
        start.cellIndex + step * right
      ];
    const next = cell?.querySelector("a");
    if (next) [event.target.tabIndex, next.tabIndex] = [-1, 0];
    if (next || !cell) return next?.focus();
  }
}
