// Two authors or two folders side by side.

import { counted, el, named, ratio, setOptions, shortened, styled, withInterval } from "page/dom.js";
import {
  atLevel,
  evidenceLink,
  kindLabel,
  measureOf,
  NOT_TIMED,
  problemLink,
  viewWords,
  wordsOf,
} from "page/entries.js";
import { board, data, go, matches, state } from "page/state.js";
import { numberColumn, table } from "page/tables.js";

const OPTION_CHARS = 36;

// There are too many pairs to store each one's outcome. A test holds this to the `compare` command's.
function outcomeOf(table, before, after) {
  if (!table.counts) return "not counted";
  if (!before || !after) return before ? "only in A" : "only in B";
  if (before.status !== "pass") return after.status === "pass" ? "newly passes" : "both fail";
  if (after.status !== "pass") return "newly fails";
  const [a, b] = [measureOf(before), measureOf(after)];
  return !a || !b ? NOT_TIMED : b.low > a.high ? "win" : b.high < a.low ? "loss" : "tie";
}

const entriesOf = (side, table) =>
  side.startsWith("run:")
    ? table.byFolder.filter((entry) => side === `run:${entry.folder}`)
    : table.entries.filter((entry) => side === `author:${entry.author}` && entry.status !== "not_run");

function rowsOf(sides) {
  const authorsOf = (side) =>
    new Set(board.tables.flatMap((table) => entriesOf(side, table).map((each) => each.author)));
  const byAuthor = sides.some((side) => authorsOf(side).size > 1);
  const rows = board.tables.filter(atLevel).flatMap((table) => {
    const [first, second] = sides.map(
      (side) => new Map(entriesOf(side, table).map((each) => [byAuthor ? each.author : "", each])),
    );
    return [...new Set([...first.keys(), ...second.keys()])].map((author) => {
      const [before, after] = [first.get(author), second.get(author)];
      const change = (table.counts && measureOf(after)?.speedup / measureOf(before)?.speedup) || null;
      return { table, author, before, after, change, outcome: outcomeOf(table, before, after) };
    });
  });
  return rows.sort((a, b) => data.outcomes.indexOf(a.outcome) - data.outcomes.indexOf(b.outcome));
}

function tallyOf(rows, spelled) {
  const count = (outcome) => rows.filter((row) => row.outcome === outcome).length;
  const scored = { win: "wins", loss: "losses", tie: "ties" };
  const others = data.outcomes.filter((each) => !scored[each] && count(each));
  const hasScores = Object.keys(scored).some(count) || !count(NOT_TIMED);
  return [
    ...Object.entries(hasScores ? scored : {}).map(([one, many]) => counted(count(one), one, many)),
    ...others.map((each) => `${count(each)} ${spelled(each)}`),
  ].join(", ");
}

export function compareView() {
  const ranked = board.standings[Object.keys(board.standings)[0]][""].rows.map((row) => row.author);
  const options = [
    ...ranked.map((author) => [`author:${author}`, author]),
    ...board.folders.map((folder) => [`run:${folder}`, `the run ${folder}`]),
  ];
  const chosen = (key, usual) => options.find(([value]) => value === state[key]) ?? usual ?? options[0];
  const first = chosen("a");
  const sides = [
    first,
    chosen(
      "b",
      options.find((each) => each !== first),
    ),
  ];
  const [a, b] = sides.map(([, name]) => shortened(name, OPTION_CHARS));
  const picker = (key, text, number) => {
    const change = () => go({ a: sides[0][0], b: sides[1][0], [key]: select.value });
    const select = el("select", { id: `side-${key}`, change });
    setOptions(
      select,
      options.map(([value, name]) => [value, shortened(name, OPTION_CHARS)]),
    );
    select.value = sides[number][0];
    return el("label", null, text, select);
  };
  const spelled = (outcome) =>
    ({ "only in A": `only in ${a}`, "only in B": `only in ${b}` })[outcome] ?? outcome;
  const outcomeLabel = ({ outcome, after }) =>
    ["win", "newly passes"].includes(outcome) && after.ownKernel === false
      ? el("span", { class: "no-own-kernel" }, `${outcome}, with no kernel of its own`)
      : outcome === spelled(outcome)
        ? styled(outcome)
        : spelled(outcome);
  const side = (key, number) => ({
    title: key,
    heading: named(sides[number][1]),
    cell: ({ [key]: entry }) =>
      entry && evidenceLink(entry, [withInterval(measureOf(entry)), " ", kindLabel(entry)]),
    order: (row) => measureOf(row[key])?.speedup,
  });
  const columns = [
    {
      title: "problem",
      cell: ({ table, author }) => [
        problemLink(table),
        " ",
        el("small", null, author, " ", !table.counts && table.version),
      ],
      order: (row) => row.table.problem,
    },
    { title: "outcome", cell: outcomeLabel, order: (row) => data.outcomes.indexOf(row.outcome) },
    numberColumn(
      "ratio",
      (row) => row.change,
      (change) => change && ratio(change),
    ),
    ...["before", "after"].map(side),
  ];
  const rows = rowsOf(sides.map(([value]) => value));
  const found = rows.filter(({ table, outcome, before, after }) =>
    matches(table.problem, outcome, [before, after].filter(Boolean).flatMap(wordsOf)),
  );
  const logs = rows.filter((row) => row.change).map((row) => Math.log(row.change));
  const mean = ratio(Math.exp(logs.reduce((sum, each) => sum + each, 0) / logs.length));
  const content = el(
    "div",
    null,
    el("h2", null, "Compare ", el("small", null, viewWords())),
    el("div", { class: "sides" }, picker("a", "From", 0), picker("b", "To", 1)),
    el("p", { id: "tally" }, `${b} against ${a}: ${tallyOf(rows, spelled)}.`),
    el(
      "p",
      { class: "note" },
      logs.length > 0 &&
        `The speedups of ${b} are ${mean} those of ${a}, as a geometric mean over ${counted(logs.length, "problem")}.`,
      " A win or a loss needs intervals that don't overlap.",
    ),
    found.length ? table("comparison", columns, found) : el("p", null, "Nothing matches."),
  );
  return [`${b} against ${a}`, content];
}
