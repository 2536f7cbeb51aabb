// Builds elements and formats numbers. Users' text only ever becomes a text node or an attribute's value.

const NAME_END_CHARS = 8;

export function el(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value != null) element.setAttribute(name, value);
  }
  element.append(
    ...children.flat(Infinity).filter((child) => child != null && child !== false && child !== ""),
  );
  return element;
}

// Long names often differ only at the end, so it is their middle that is cut.
export function named(text) {
  const letters = [...(text || "(no name)")];
  // Text that runs from right to left can't be split.
  const canSplit = letters.length > NAME_END_CHARS + 2 && !/[\u0590-\u08ff]/.test(text);
  const end = canSplit ? letters.splice(-NAME_END_CHARS) : [];
  const parts = [letters, end].map((each) => el("span", null, each.join("")));
  return el("span", { class: "name", title: text }, parts);
}

export function shortened(text, length) {
  const letters = [...text];
  if (letters.length <= length) return text;
  return [...letters.slice(0, length - NAME_END_CHARS - 1), "…", ...letters.slice(-NAME_END_CHARS)].join("");
}

export const styled = (text) => el("span", { class: text.replaceAll(" ", "-") }, text);
export const counted = (count, one, many = `${one}s`) =>
  `${count.toLocaleString("en")} ${count === 1 ? one : many}`;
export const ratio = (value) => `${value >= 100 ? value.toFixed(0) : value.toFixed(2)}×`;
export const percent = (share) => (share == null ? "" : `${(100 * share).toFixed(0)}%`);
export const duration = (ms) =>
  ms == null ? "" : ms < 1 ? `${(ms * 1e3).toFixed(1)} µs` : `${ms.toFixed(2)} ms`;
export const byName = new Intl.Collator("en", { numeric: true }).compare;

export function withInterval(measure) {
  if (!measure) return "";
  return [
    ratio(measure.speedup),
    " ",
    el("small", null, `${measure.low.toFixed(2)} to ${measure.high.toFixed(2)}`),
  ];
}

export function setOptions(select, options) {
  const key = JSON.stringify(options);
  if (select.shownOptions === key) return;
  select.shownOptions = key;
  select.replaceChildren(...options.map(([value, text]) => el("option", { value }, text)));
}

// Returns the text of a packed element. It may lie in a part of the page that is still being read.
export async function unpack(id) {
  if (document.readyState === "loading") {
    await new Promise((resolve) => document.addEventListener("DOMContentLoaded", resolve));
  }
  const binary = atob(document.getElementById(id).textContent);
  const bytes = new Uint8Array(binary.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = binary.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
}
