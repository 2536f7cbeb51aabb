// Lists single runs, and plots them over time.

import { chart, CURVES, evenLine, label, seriesStyle } from "page/charts.js";
import { duration, el, named, withInterval } from "page/dom.js";
import { evidenceLink, kindLabel, measureOf } from "page/entries.js";
import { go, state } from "page/state.js";
import { numberColumn, table } from "page/tables.js";

const RUNS_ON_A_PAGE = 10;

export function runsTable(name, runs, folder) {
  const time = ({ result, time }) =>
    evidenceLink({ result, folder }, time.slice(0, 16).replace("T", " "), {
      "aria-current": state.view === "result" && state.result === String(result) ? "true" : null,
    });
  const columns = [
    { title: "judged", cell: time, order: (run) => run.time },
    { title: "author", cell: (run) => named(run.author), order: (run) => run.author },
    { title: "source", cell: (run) => run.source },
    {
      title: "outcome",
      cell: (run) => [withInterval(measureOf(run)), " ", kindLabel(run)],
      order: (run) => measureOf(run)?.speedup,
    },
    numberColumn("time", (run) => measureOf(run)?.ms, duration),
  ];
  return el("div", null, table(name, columns, runs.toReversed(), RUNS_ON_A_PAGE));
}

export function runsChart(runs) {
  const timed = Map.groupBy(
    runs.filter((run) => measureOf(run)),
    (run) => run.author,
  );
  if (!timed.size) return null;
  const traces = [...timed].slice(0, CURVES).map(([author, own], number) => {
    const each = (value) => own.map((run) => value(measureOf(run)));
    return {
      name: label(author),
      x: own.map((run) => run.time),
      y: each((measure) => measure.speedup),
      error_y: {
        array: each((m) => m.high - m.speedup),
        arrayminus: each((m) => m.speedup - m.low),
        thickness: 1,
      },
      customdata: own.map((run) => run.result),
      mode: "lines+markers",
      ...seriesStyle(number),
    };
  });
  const layout = {
    xaxis: { type: "date" },
    yaxis: { ticksuffix: "×", rangemode: "tozero" },
    shapes: [evenLine("y")],
  };
  return chart("Speedups over time", traces, layout, (result) => go({ view: "result", result }));
}
