// The overview: the matrix of problems by authors, the standings, and the fast_p curve.

import { chart, CURVES, evenLine, label, seriesStyle } from "page/charts.js";
import { byName, counted, el, named, percent, withInterval } from "page/dom.js";
import { atLevel, isChosen, measureOf, NOT_TIMED, rankingKey, rankLabel, viewWords } from "page/entries.js";
import { matrix } from "page/matrix.js";
import { board, link, state } from "page/state.js";
import { numberColumn, table } from "page/tables.js";

// With no more authors than this, the matrix has room for times, and the standings fit beside it.
const FEW_AUTHORS = 3;
const RULE = "Authors rank by problems passed, and then by mean speedup. “=” is a tie.";

export function overview() {
  const standings = board.standings[rankingKey()][state.level ?? ""];
  const tables = board.tables.filter((each) => each.counts && atLevel(each));
  const problems = tables
    .map((table) => {
      const chosen = table.entries.filter((entry) => isChosen(table, entry));
      return { table, cells: new Map(chosen.map((entry) => [entry.author, entry])) };
    })
    .filter(({ cells }) => cells.size)
    .sort((a, b) => byName(a.table.problem, b.table.problem));
  const found = new Set(problems.flatMap(({ cells }) => [...cells.keys()]));
  const authors = [...new Set([...standings.rows.map((row) => row.author), ...found])].filter((each) =>
    found.has(each),
  );
  // Filters hide rows, and change no number in them.
  const isFiltered = state.q || state.author || state.status;
  const rows = standings.rows.filter((row) => !isFiltered || found.has(row.author));
  const section = (title, note, ...content) =>
    el("section", null, el("h3", null, title, " ", el("small", null, note)), content);
  const hasFew = authors.length <= FEW_AUTHORS;
  const content = el(
    "div",
    { class: hasFew ? "overview few" : "overview" },
    el("p", { id: "lead" }, el("b", null, standings.lead), " ", el("span", { class: "note" }, RULE)),
    section(
      "Problems",
      `${problems.length.toLocaleString("en")} shown; ${viewWords()}`,
      problems.length ? matrix(problems, authors, hasFew) : el("p", null, "Nothing matches."),
    ),
    section(
      "Standings",
      `on ${counted(standings.problems, "problem")}`,
      standingsTable(rows, standings.problems),
    ),
    section(
      "fast_p",
      `the share of ${counted(standings.timedProblems, "problem")} passed with a speedup above p`,
      rows.some((row) => row.timed)
        ? fastCurve(rows, tables, standings.timedProblems)
        : el("p", null, "Nothing here was timed with this clock, phase and baseline."),
    ),
  );
  return [`Overview of ${board.title}`, content];
}

function standingsTable(rows, problems) {
  const untimed = () => el("small", null, NOT_TIMED);
  const mean = ({ timed, passed, geometric_mean: speedup, interval }) =>
    timed
      ? [withInterval({ speedup, low: interval[0], high: interval[1] }), el("small", null, `, over ${timed}`)]
      : passed > 0 && untimed();
  const fast = (p) =>
    numberColumn(
      `fast_${p}`,
      (row) => row.fast_p[p],
      (share) => percent(share) || untimed(),
    );
  const survivors = ({ probed, passed, survive_probes: share }) =>
    probed
      ? [percent(share), el("small", null, ` of ${probed}`)]
      : passed > 0 && el("small", null, "not probed");
  const columns = [
    { title: "#", cell: rankLabel, order: (row) => row.rank },
    {
      title: "author",
      cell: (row) => link({ author: row.author }, named(row.author)),
      order: (row) => row.author,
    },
    numberColumn(
      "passed",
      (row) => row.passed,
      (passed) => `${passed}/${problems}`,
    ),
    { title: "mean speedup", cell: mean, order: (row) => row.geometric_mean },
    ...[1, 2].map(fast),
    { title: "survive probes", kind: "number", cell: survivors, order: (row) => row.survive_probes },
    { title: "notes", cell: (row) => el("small", null, row.notes) },
  ];
  return table("standings", columns, rows);
}

function fastCurve(standings, tables, problems) {
  const speedupsOf = (author) =>
    tables
      .map(({ entries }) => measureOf(entries.find((each) => each.author === author)))
      .filter(Boolean)
      // For p of 1 or more, a tie isn't faster.
      .map(({ speedup, verdict }) => (verdict === "tie" ? Math.min(1, speedup) : speedup))
      .sort((a, b) => a - b);
  const leaders = standings.filter((row) => row.timed).slice(0, CURVES);
  const curves = leaders.map(({ author }) => [author, speedupsOf(author)]);
  const low = Math.max(1 / 16, Math.min(0.6, ...curves.map(([, speedups]) => speedups[0]))) / 1.2;
  const high = Math.min(256, Math.max(2, ...curves.map(([, speedups]) => speedups.at(-1)))) * 1.2;
  const traces = curves.map(([author, speedups], number) => {
    const x = [1e-9, ...speedups];
    const y = x.map((_, passed) => (speedups.length - passed) / problems);
    return { name: label(author), x, y, mode: "lines", line: { ...seriesStyle(number).line, shape: "hv" } };
  });
  const tickvals = Array.from({ length: 13 }, (_, power) => 2 ** (power - 4));
  return chart("fast_p by p, for the leading authors", traces, {
    xaxis: {
      type: "log",
      range: [low, high].map(Math.log10),
      tickvals,
      ticktext: tickvals.map((p) => `${p}×`),
    },
    yaxis: { range: [0, 1.03], tickformat: ".0%" },
    shapes: [evenLine("x")],
  });
}
