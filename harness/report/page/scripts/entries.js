// Selects the numbers that the controls ask for, and names what an entry is. Nothing is ranked in the page.

import { el, named, styled } from "page/dom.js";
import { board, data, link, matches, state } from "page/state.js";

export const FAILURES = data.failures;
export const BASELINES = {
  eager: "eager PyTorch",
  compile: "torch.compile",
  best: "the better of eager and torch.compile",
};
export const NOT_TIMED = "not timed";

export const viewKey = (caseName = "") => [state.clock, state.phase, state.baseline, caseName].join("|");
export const rankingKey = () => (Object.hasOwn(board.standings, viewKey()) ? viewKey() : "untimed");
export const viewWords = () =>
  `the ${state.phase} pass, ${state.clock === "device" ? "on the GPU" : "as a whole call"}, over ${BASELINES[state.baseline]}`;

// By a result's number: its run, and the table and the board that hold it.
export const places = new Map();
for (const home of data.boards) {
  for (const table of home.tables) {
    for (const run of table.runs) places.set(run.result, { run, table, board: home });
  }
}

export const measuresOf = (entry) => entry.measures ?? places.get(entry.result).run.measures;

// It takes an entry or a run.
export function measureOf(entry, caseName) {
  const found = entry && measuresOf(entry)[viewKey(caseName)];
  if (!found) return null;
  const [speedup, low, high, verdict, ms, baselineMs, limit, isLowered] = found;
  return { speedup, low, high, verdict, ms, baselineMs, limit, isLowered };
}

// What to call an entry. Only "faster" is a win.
export function kindOf(entry, caseName) {
  if (entry.status !== "pass") return entry.status === "not_run" ? "not run" : entry.status;
  if (entry.ownKernel === false) return "no own kernel";
  return measureOf(entry, caseName)?.verdict ?? NOT_TIMED;
}

export const kindLabel = (entry) =>
  FAILURES.includes(entry.status) ? el("span", { class: "failed" }, entry.status) : styled(kindOf(entry));
export const rankLabel = (row) => (row.rank == null ? "" : `${row.rank}${row.tied ? "=" : ""}`);

const statusesOf = (entry) => [entry.status, kindOf(entry), FAILURES.includes(entry.status) ? "failed" : ""];
export const wordsOf = (entry) => [entry.author, ...statusesOf(entry), ...entry.codes, ...entry.notes];
export const atLevel = (table) => !state.level || table.level === state.level;

export const isChosen = (table, entry) =>
  (!state.author || entry.author === state.author) &&
  (!state.status || statusesOf(entry).includes(state.status)) &&
  (!state.q || matches(table.problem, wordsOf(entry)));

export const evidenceLink = ({ result, folder }, content, attributes) =>
  link({ view: "result", result, folder }, content, attributes);

export const problemLink = (table, home = board) =>
  link(
    {
      view: "problem",
      problem: table.problem,
      version: table.counts ? null : table.version,
      ...(home !== board && { board: home.title }),
    },
    named(table.problem),
  );
