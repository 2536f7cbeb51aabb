// One problem: whose kernel is fastest, each case, and each author's history.

import { counted, duration, el, named, percent, ratio, styled, withInterval } from "page/dom.js";
import * as entries from "page/entries.js";
import { evidenceLink, kindLabel, kindOf, measureOf } from "page/entries.js";
import { runsChart, runsTable } from "page/runs.js";
import { board, link, state } from "page/state.js";
import { numberColumn, table } from "page/tables.js";

export function problemView() {
  const versions = board.tables.filter((each) => each.problem === state.problem);
  const shown = versions.find((each) => (state.version ? each.version === state.version : each.counts));
  if (!shown) return ["No such problem", el("p", null, "This board has no such problem.")];
  const ranking = shown.rankings[entries.rankingKey()];
  const rows = [
    ...ranking.rows.map(([position, rank, tied]) => ({ entry: shown.entries[position], rank, tied })),
    ...shown.entries.filter((entry) => entry.status === "not_run").map((entry) => ({ entry })),
  ].filter(({ entry }) => entries.isChosen(shown, entry));
  const authors = new Set(rows.map(({ entry }) => entry.author));
  const runs = shown.runs.filter((run) => authors.has(run.author));
  const others = versions.filter((each) => each !== shown);
  const versionLink = ({ problem, version }) => [link({ view: "problem", problem, version }, version), " "];
  const note = [shown.version, !shown.counts && ", not counted in the standings"];
  const content = el(
    "div",
    null,
    el("h2", null, shown.problem, " ", el("small", null, note)),
    el("p", { id: "fastest" }, fastestOf(ranking.fastest.map((position) => shown.entries[position]))),
    others.length > 0 && el("p", { class: "note" }, "Other versions: ", others.map(versionLink)),
    el("h3", null, "Entries ", el("small", null, `ranked by the speedup of ${entries.viewWords()}`)),
    rows.length ? table("entries", COLUMNS, rows) : el("p", null, "Nothing matches."),
    casesTable(rows.map(({ entry }) => entry).filter((entry) => measureOf(entry))),
    runs.length > 0 && [
      el("h3", null, "History"),
      el("div", { class: "columns" }, runsChart(runs), runsTable("history", runs)),
    ],
  );
  return [shown.problem, content];
}

function fastestOf([best, ...tied]) {
  if (!best) return "No kernel here was timed with this clock, phase and baseline.";
  const { ms, baselineMs } = measureOf(best);
  const ties = tied.length ? `, in a tie with ${counted(tied.length, "other")}` : "";
  return [
    el("b", null, best.author),
    ` is fastest, at ${duration(ms)}${ties}. In its runs, ${entries.BASELINES[state.baseline]} took ${duration(baselineMs)}.`,
  ];
}

const PROBE_LABELS = { true: "survives", false: "wrong" };
const measured = (name) => (row) => measureOf(row.entry)?.[name];
const COLUMNS = [
  { title: "#", cell: entries.rankLabel, order: (row) => row.rank },
  {
    title: "author",
    cell: ({ entry }) => evidenceLink(entry, named(entry.author)),
    order: (row) => row.entry.author,
  },
  { title: "verdict", cell: ({ entry }) => kindLabel(entry), order: (row) => kindOf(row.entry) },
  {
    title: "speedup",
    cell: ({ entry }) => measureOf(entry) && evidenceLink(entry, withInterval(measureOf(entry))),
    order: measured("speedup"),
  },
  numberColumn("time", measured("ms"), duration),
  numberColumn("baseline", measured("baselineMs"), duration),
  numberColumn("of the hardware's limit", measured("limit"), percent),
  numberColumn(
    "runs",
    (row) => row.entry.members.length || null,
    (count) => count,
  ),
  {
    title: "probes",
    cell: ({ entry }) => entry.survives != null && styled(PROBE_LABELS[entry.survives]),
    order: (row) => PROBE_LABELS[row.entry.survives],
  },
  { title: "findings", cell: ({ entry }) => entry.codes.join(", ") },
];

function casesTable(timed) {
  const start = entries.viewKey();
  const keys = timed
    .flatMap((entry) => Object.keys(entries.measuresOf(entry)))
    .filter((key) => key.startsWith(start));
  const names = [...new Set(keys.map((key) => key.slice(start.length)))];
  if (names.length < 2) return timed.length > 0 && el("p", { class: "note" }, "Only one case was timed.");
  const column = (name) => ({
    title: name || "main",
    order: (entry) => measureOf(entry, name)?.speedup,
    cell: (entry) => {
      const measure = measureOf(entry, name);
      return (
        measure && [
          ratio(measure.speedup),
          " ",
          styled(kindOf(entry, name)),
          " ",
          el("small", null, duration(measure.ms)),
        ]
      );
    },
  });
  const author = { title: "author", cell: (entry) => evidenceLink(entry, named(entry.author)) };
  return [el("h3", null, "Each case"), table("cases", [author, ...names.map(column)], timed)];
}
