// The results that don't count in any standings, each with its reason.

import { el, named } from "page/dom.js";
import { evidenceLink } from "page/entries.js";
import { data, link, matches, state } from "page/state.js";
import { table } from "page/tables.js";

export const reasonOf = ({ detail, replacement }) => [
  detail,
  replacement != null && [" ", evidenceLink({ result: replacement }, "See the entry that replaced it.")],
];

export function omissionsView() {
  const found = data.omissions.filter(
    (each) =>
      (!state.author || each.author === state.author) &&
      matches(each.problem, each.author, each.reason, each.detail, each.words),
  );
  const counts = new Map();
  for (const { reason } of found) counts.set(reason, (counts.get(reason) ?? 0) + 1);
  const choice = (reason, text) =>
    link({ reason }, text, { "aria-current": (state.reason ?? null) === reason ? "true" : null });
  const columns = [
    {
      title: "reason",
      cell: (each) => (each.result == null ? each.reason : evidenceLink(each, each.reason)),
      order: (each) => each.reason,
    },
    ...["author", "problem"].map((title) => ({
      title,
      cell: (each) => each[title] && named(each[title]),
      order: (each) => each[title],
    })),
    { title: "why", kind: "wrapped", cell: reasonOf },
  ];
  const content = el(
    "div",
    null,
    el("h2", null, "Not counted ", el("small", null, "on any board")),
    el(
      "nav",
      { "aria-label": "Reasons" },
      choice(null, `${found.length} in all`),
      [...counts].map(([reason, count]) => choice(reason, `${count} ${reason}`)),
    ),
    found.length > 0 &&
      table(
        "omissions",
        columns,
        found.filter((each) => !state.reason || each.reason === state.reason),
      ),
  );
  return ["Not counted", content];
}
