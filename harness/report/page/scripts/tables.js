// Tables that can be sorted and paged.

import { byName, el } from "page/dom.js";
import { go, link, state } from "page/state.js";

// Returns one page of the items, and links to the others. `key` names the page's number in the address.
export function paged(items, key, size, noun) {
  const last = Math.max(0, Math.ceil(items.length / size) - 1);
  const page = Math.max(0, Math.min(last, parseInt(state[key]) || 0));
  const shown = items.slice(page * size, (page + 1) * size);
  const to = (number, text) => link({ [key]: number }, text, { id: `${key}-${text}` });
  const range = `${noun} ${page * size + 1} to ${page * size + shown.length} of ${items.length.toLocaleString("en")}`;
  const links = [page > 0 && to(page - 1, "previous"), page < last && to(page + 1, "next")];
  return [shown, last ? el("p", { class: "pager" }, range, links) : null];
}

export const numberColumn = (title, value, format) => ({
  title,
  kind: "number",
  cell: (row) => format(value(row)),
  order: value,
});

// A column is { title, heading, cell, order, kind }. One that has an order can be sorted by, with empty values last.
export function table(name, columns, rows, pageSize = 100) {
  const [sortedBy, direction] = (state[`${name}-sort`] ?? "").split(/:(?=\w+$)/);
  const order = columns.find((column) => column.title === sortedBy)?.order;
  const sign = direction === "descending" ? -1 : 1;
  const compare = (a, b) =>
    a == null || b == null
      ? (a == null) - (b == null)
      : sign * (typeof a === "string" ? byName(a, b) : a - b);
  const sorted = order ? rows.toSorted((one, other) => compare(order(one), order(other))) : rows;
  const [shown, pager] = paged(sorted, `${name}-page`, pageSize, "rows");
  const header = ({ title, heading = title, order, kind }) => {
    const isSorted = title === sortedBy;
    const click = () =>
      go({ [`${name}-sort`]: `${title}:${isSorted && sign > 0 ? "descending" : "ascending"}` });
    const content = order
      ? el("button", { type: "button", id: `${name}-${title}`, click }, heading)
      : heading;
    return el("th", { scope: "col", class: kind, "aria-sort": isSorted ? direction : null }, content);
  };
  const cellsOf = (item) =>
    columns.map(({ title, cell, kind }) => el("td", { class: kind, "data-title": title }, cell(item)));
  const body = el(
    "tbody",
    null,
    shown.map((item) => el("tr", null, cellsOf(item))),
  );
  const head = el("thead", null, el("tr", null, columns.map(header)));
  return [el("div", { class: "scroll" }, el("table", { class: name }, head, body)), pager];
}
