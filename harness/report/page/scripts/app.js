// Keeps the controls and the view in step with the address.

import { removeCharts } from "page/charts.js";
import { compareView } from "page/compare.js";
import { byName, el, named, setOptions, shortened } from "page/dom.js";
import { FAILURES, NOT_TIMED } from "page/entries.js";
import { resultView } from "page/evidence.js";
import { omissionsView } from "page/omissions.js";
import { overview } from "page/overview.js";
import { arrive, leave } from "page/places.js";
import { problemView } from "page/problem.js";
import { board, CONTROLS, data, go, link, readAddress, state } from "page/state.js";

const form = document.getElementById("controls");
const main = document.querySelector("main");
const TIMING = ["clock", "phase", "baseline"];
// Each view returns its title and its content. Beside it are the controls that affect it.
const VIEWS = new Map([
  ["overview", [overview, CONTROLS]],
  ["problem", [problemView, ["board", ...TIMING, "q", "author", "status"]]],
  ["compare", [compareView, ["board", ...TIMING, "q", "level"]]],
  ["result", [resultView, TIMING]],
  ["omissions", [omissionsView, ["q", "author"]]],
]);
const STATUSES = [
  "pass",
  "faster",
  "tie",
  "slower",
  NOT_TIMED,
  "no own kernel",
  "failed",
  ...FAILURES,
  "not run",
];
const OPTION_CHARS = 24;
let renders = 0;

function showControls(used) {
  const withAll = (values) => [
    ["", "all"],
    ...values.map((value) => [value, shortened(value, OPTION_CHARS)]),
  ];
  const others = state.view === "omissions" ? data.omissions.map((each) => each.author) : [];
  const authors = [...new Set([...board.authors, ...others, state.author])].filter(Boolean).sort(byName);
  setOptions(
    form.elements.board,
    data.boards.map(({ title }) => [title, title]),
  );
  setOptions(form.elements.level, withAll(board.levels));
  setOptions(form.elements.author, withAll(authors));
  setOptions(form.elements.status, withAll(STATUSES));
  const pointless = {
    board: data.boards.length < 2 && state.view !== "overview",
    level: !board.levels.length,
  };
  for (const name of CONTROLS) {
    const control = form.elements[name];
    const value = name === "board" ? board.title : (state[name] ?? "");
    if (control.value !== value) control.value = value;
    control.closest("label").hidden = !used.includes(name) || Boolean(pointless[name]);
  }
}

// A phone folds the controls away, so a filter must show outside them.
function showFilters(used) {
  const active = ["level", "author", "status"].filter((name) => state[name] && used.includes(name));
  const remover = (name) =>
    link({ [name]: null }, [`${name}: `, named(state[name]), " ✕"], { title: "Remove this filter" });
  const line = document.getElementById("filters");
  line.replaceChildren(el("span", null, "Showing only"), ...active.map(remover));
  line.hidden = !active.length;
}

function showTabs() {
  const pages = {
    overview: "Overview",
    compare: "Compare",
    omissions: `Not counted (${data.omissions.length.toLocaleString("en")})`,
  };
  const tab = ([view, text]) => link({ view }, text, { "aria-current": view === state.view ? "page" : null });
  document.querySelector("header nav").replaceChildren(...Object.entries(pages).map(tab));
}

async function render() {
  const subject = () => [state?.view, state?.problem, state?.result].join();
  const [number, earlier, left] = [++renders, subject(), leave()];
  readAddress();
  const [view, controls] = VIEWS.get(state.view) ?? VIEWS.get("overview");
  const [title, content] = await view();
  if (number !== renders) return;
  showControls(controls);
  showFilters(controls);
  showTabs();
  document.title = `${title} · Kernel leaderboard`;
  removeCharts(main);
  main.replaceChildren(content);
  arrive(left, earlier === subject());
}

form.addEventListener("submit", (event) => event.preventDefault());
form.addEventListener("input", ({ target: { name, value } }) => {
  // Another board has other authors and levels.
  const cleared = name === "board" ? { author: null, level: null } : {};
  // A whole search is one step for Back.
  go({ ...cleared, [name]: value }, name === "q" && Boolean(state.q && value));
});
addEventListener("hashchange", render);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", render);
const narrow = matchMedia("(max-width: 55.99rem)");
const foldControls = () => (form.querySelector("details").open = !narrow.matches);
narrow.addEventListener("change", foldControls);
foldControls();
render();
