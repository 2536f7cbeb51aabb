// The address holds the whole view, so that it can be shared and Back works.

import { el } from "page/dom.js";

export const data = JSON.parse(document.getElementById("data").textContent);
const DEFAULTS = { view: "overview", clock: "call", phase: "forward", baseline: "eager", colour: "speedup" };
export const CONTROLS = ["q", "board", "clock", "phase", "baseline", "level", "author", "status", "colour"];
// These go along from one view to the next. The last two are the sides of Compare.
const CARRIED = [...CONTROLS, "a", "b"];
export let state, board;

export function readAddress() {
  state = { ...DEFAULTS, ...Object.fromEntries(new URLSearchParams(location.hash.slice(1))) };
  board = data.boards.find((each) => each.title === state.board) ?? data.boards[0];
  if (!board.levels.includes(state.level)) delete state.level;
}

const isPage = (key) => key.endsWith("-page");

// Any change but turning a page goes back to the first pages.
function address(changes) {
  const turnsPage = Object.keys(changes).every(isPage);
  const isKept = (key) => ("view" in changes ? CARRIED.includes(key) : turnsPage || !isPage(key));
  const kept = Object.entries(state).filter(([key]) => isKept(key));
  const entries = Object.entries({ ...Object.fromEntries(kept), ...changes });
  const given = entries.filter(([key, value]) => value != null && value !== "" && value !== DEFAULTS[key]);
  // A link to a bare "#" would scroll to the top before the place could be remembered.
  return `#${new URLSearchParams(given.length ? given : { view: DEFAULTS.view })}`;
}

export const link = (changes, content, attributes) =>
  el("a", { href: address(changes), ...attributes }, content);

export function go(changes, replaces = false) {
  history[replaces ? "replaceState" : "pushState"](replaces ? history.state : null, "", address(changes));
  dispatchEvent(new HashChangeEvent("hashchange"));
}

// A status or a code may be typed with spaces or with underscores.
export function matches(...texts) {
  if (!state.q) return true;
  const plain = (text) => text.toLowerCase().replaceAll("_", " ");
  const text = plain(texts.flat().join("\n"));
  return state.q.split(/\s+/).every((word) => text.includes(plain(word)));
}
