// The overview: standings, the fast_p curve, and the matrix of problems by authors.

const CURVES = 8;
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

function overview() {
  const everyone = problemsOf(board).filter(({ table }) => atLevel(table));
  const isFound = (table, entry) =>
    (!state.author || entry.author === state.author) && matches(table.problem, entry.author, entry.codes);
  const rows = everyone.filter(({ table, cells }) =>
    [...cells.values()].some((entry) => isFound(table, entry)),
  );
  // Standings are over the problems that the search names. Filtering by status would flatter them.
  const byProblem = everyone.filter(({ table }) => matches(table.problem));
  const scored = byProblem.length ? byProblem : everyone;
  const entriesOf = (author) => scored.map(({ cells }) => cells.get(author)).filter(Boolean);
  const standings = ranked(
    board.authors.map((author) => standingOf(author, entriesOf(author), scored.length)),
  );
  const isListed = ({ author }) =>
    (!state.author || author === state.author) &&
    (matches(author) ||
      rows.some(({ table, cells }) => cells.has(author) && isFound(table, cells.get(author))) ||
      byProblem.length);
  const listed = standings.filter(isListed);
  const isShown = (table, entry) => entry && isFound(table, entry) && hasStatus(entry);
  const shown = rows.filter(({ table, cells }) => [...cells.values()].some((entry) => isShown(table, entry)));
  const hasCell = (author) => shown.some(({ table, cells }) => isShown(table, cells.get(author)));
  const section = (title, note, ...content) =>
    el("section", null, el("h3", null, title, " ", el("small", null, note)), ...content);
  const hasTimes = standings.some((row) => row.measure);
  return el(
    "div",
    { class: "overview" },
    section(
      "Standings",
      `on ${counted(scored.length, "problem")}; “=” is a tie`,
      standingsTable(listed, scored.length, hasTimes),
    ),
    section(
      "fast_p",
      "the share of problems passed with a speedup above p",
      hasTimes
        ? fastCurve(listed, scored.length)
        : el("p", null, "Nothing here was timed with this clock, phase and baseline."),
    ),
    section(
      "Problems",
      `${shown.length.toLocaleString("en")} shown; each cell opens its evidence`,
      shown.length
        ? matrix(shown, listed.map((row) => row.author).filter(hasCell), isShown)
        : el("p", null, "Nothing matches."),
    ),
  );
}

function standingsTable(rows, problems, hasTimes) {
  const notes = (row) => {
    const counts = [
      [row.failed, "failed"],
      [row.notRun, "not run"],
      [problems - row.passed - row.failed - row.notRun, "missing"],
      [row.withoutKernel, "with no own kernel"],
    ];
    return el(
      "small",
      null,
      counts
        .filter(([count]) => count)
        .map((pair) => pair.join(" "))
        .join(", "),
    );
  };
  const mean = (row) =>
    row.measure && [withInterval(row.measure), el("small", null, `, over ${row.speedups.length}`)];
  const fast = (p) => ({
    title: `fast_${p}`,
    kind: "number",
    cell: (row) => (hasTimes ? percent(row.fast(p)) : ""),
    order: (row) => row.fast(p),
  });
  const columns = [
    { title: "#", cell: (row) => (row.passed + row.failed ? rankLabel(row) : ""), order: (row) => row.rank },
    {
      title: "author",
      cell: (row) => link({ author: row.author }, named(row.author)),
      order: (row) => row.author,
    },
    {
      title: "passed",
      kind: "number",
      cell: (row) => `${row.passed}/${problems}`,
      order: (row) => row.passed,
    },
    { title: "mean speedup", cell: mean, order: (row) => row.measure?.speedup },
    ...[1, 2].map(fast),
    { title: "notes", cell: notes },
  ];
  return table("standings", columns, rows);
}

function fastCurve(standings, problems) {
  const rows = standings.filter((row) => row.measure).slice(0, CURVES);
  const all = rows.flatMap((row) => row.speedups);
  const low =
    Math.max(
      1 / 16,
      all.reduce((a, b) => Math.min(a, b), 0.6),
    ) / 1.2;
  const high =
    Math.min(
      256,
      all.reduce((a, b) => Math.max(a, b), 2),
    ) * 1.2;
  const traces = rows.map((row, number) => {
    const x = [1e-9, ...row.speedups.toSorted((a, b) => a - b)];
    const { line } = seriesStyle(number);
    const y = x.map((_, passed) => (x.length - 1 - passed) / problems);
    return { name: label(row.author), x, y, mode: "lines", line: { ...line, shape: "hv" } };
  });
  const tickvals = Array.from({ length: 13 }, (_, power) => 2 ** (power - 4));
  return chart("fast_p by p, for the leading authors", traces, {
    xaxis: {
      type: "log",
      range: [Math.log10(low), Math.log10(high)],
      tickvals,
      ticktext: tickvals.map((p) => `${p}×`),
    },
    yaxis: { range: [0, 1.03], tickformat: ".0%" },
    shapes: [evenLine("x")],
  });
}

const fill = (colour, strength) => `--fill: var(${colour}); --strength: ${strength}%`;

// Returns a cell's text and its style.
function cellLook(entry) {
  const kind = kindOf(entry);
  if (FAILURES.includes(kind)) {
    const [text, ...colour] = FAILURE_CELLS[kind];
    return [text, state.colour === "failure" ? fill(...colour) : fill("--failed-fill", 45)];
  }
  const measure = measureOf(entry);
  if (!measure) return [kind === "not run" ? "not run" : kind === "no own kernel" ? "(pass)" : "pass"];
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
  );
}

function matrix(problems, everyAuthor, isShown) {
  const [rows, rowPager] = paged(problems, "matrix-page", MATRIX_ROWS, "problems");
  const [authors, columnPager] = paged(everyAuthor, "authors-page", MATRIX_COLUMNS, "authors");
  const cell = (table, entry) => {
    if (!isShown(table, entry)) return el("td");
    const [text, style] = cellLook(entry);
    const title = [entry.author, table.problem, kindOf(entry), ...entry.codes].join(", ");
    return el("td", null, link({ view: "result", result: entry.result }, text, { style, title }));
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
