// An entry's number and the runs behind it, and one run's findings, probes, samples, machine and source.

import { chart, label, seriesStyle } from "page/charts.js";
import { counted, duration, el, named, styled, unpack, withInterval } from "page/dom.js";
import { kindLabel, measureOf, places, problemLink, viewWords } from "page/entries.js";
import { reasonOf } from "page/omissions.js";
import { runsTable } from "page/runs.js";
import { data, state } from "page/state.js";
import { table } from "page/tables.js";

const PROBE_ORDER = ["wrong", "refused", "skipped", "right"];

export async function resultView() {
  const number = Number(state.result);
  const chunk = await unpack(`chunk${Math.floor(number / data.chunkSize)}`).catch(() => "");
  const record = chunk.split("\x1e")[number % data.chunkSize];
  if (!record) return ["No such result", el("p", null, "This page has no such result.")];
  const [command, text] = record.split("\x1f");
  // Python reads these words as numbers, and JavaScript refuses them.
  const result = JSON.parse(
    text.replace(/"(?:[^"\\]|\\.)*"|-?Infinity|NaN/g, (found) => (found[0] === '"' ? found : "null")),
  );
  const omission = data.omissions.find((each) => each.result === number);
  const place = places.get(number);
  const candidates = state.folder ? place?.table.byFolder : place?.table.entries;
  const entry = candidates?.find((each) => each.members.includes(number)) ?? place?.run;
  const runs = (entry?.members ?? []).map((each) => places.get(each).run);
  const hasNoKernel = result.status === "pass" && result.custom_kernels?.ran === false;
  const download = {
    href: URL.createObjectURL(new Blob([text], { type: "application/json" })),
    download: "result.json",
  };
  const content = el(
    "div",
    { class: "evidence" },
    el(
      "h2",
      null,
      `${result.author ?? ""} on `,
      place ? problemLink(place.table, place.board) : result.problem.name,
      `: ${entry?.status ?? result.status}`,
      hasNoKernel && ", with no kernel of its own",
    ),
    entry?.status === "pass" && el("p", { id: "measure" }, measureLine(entry)),
    omission && el("p", { class: "note" }, `Not counted (${omission.reason}). `, reasonOf(omission)),
    runs.length > 1 && [
      el(
        "h3",
        null,
        "Runs ",
        el("small", null, `this entry combines ${counted(runs.length, "run")} of one source`),
      ),
      runsTable("runs", runs, state.folder),
    ],
    el("p", { class: "note" }, `The run below was judged at ${result.time}.`),
    el("h3", null, "Findings"),
    result.findings?.length ? result.findings.map(findingOf) : el("p", null, "There are none."),
    place && measureOf(place.run) && samplesOf(result),
    probesOf(result.probes ?? []),
    el("h3", null, "Replay"),
    el("pre", { class: "wrapped", id: "command" }, command),
    el(
      "div",
      { class: "columns" },
      facts("Machine", result.device),
      facts("Versions", result.versions),
      facts("Settings", result.settings),
    ),
    el("h3", null, "Source"),
    result.sources
      ? el(
          "div",
          { id: "source" },
          Object.entries(result.sources).map(([path, text], at) => folded(path, text, at === 0)),
        )
      : el("p", null, "The source wasn't kept with this result. Judging with --keep-source keeps it."),
    el("h3", null, "Raw JSON ", el("small", null, el("a", download, "download"))),
    folded("Show it", JSON.stringify(result, null, 1), false),
  );
  return [`${result.author ?? ""} on ${result.problem.name}`, content];
}

function measureLine(entry) {
  const measure = measureOf(entry);
  if (!measure) return `It was not timed for ${viewWords()}.`;
  const times = `${duration(measure.ms)} against ${duration(measure.baselineMs)}`;
  return [
    el("b", null, withInterval(measure)),
    ", ",
    kindLabel(entry),
    `: ${times}. This is ${viewWords()}.`,
  ];
}

function facts(title, values) {
  const spelled = (value) => (typeof value === "object" ? JSON.stringify(value) : String(value));
  const rows = Object.entries(values ?? {})
    .filter(([, value]) => value != null)
    .map(([name, value]) => el("tr", null, el("th", { scope: "row" }, name), el("td", null, spelled(value))));
  return el("div", null, el("h3", null, title), el("div", { class: "scroll" }, el("table", null, rows)));
}

const folded = (title, text, isOpen) =>
  el(
    "details",
    { open: isOpen ? "" : null },
    el("summary", { title }, named(title.split("/").pop())),
    el("pre", { tabindex: 0 }, text),
  );

const findingOf = ({ severity, code, message }) =>
  el(
    "div",
    null,
    el("p", { class: severity }, `${severity} ${code}`),
    el("pre", { class: "wrapped" }, message),
  );

function probesOf(probes) {
  if (!probes.length) return [el("h3", null, "Probes"), el("p", null, "None ran.")];
  const groups = PROBE_ORDER.map((outcome) => probes.filter((each) => each.outcome === outcome)).filter(
    (each) => each.length,
  );
  const counts = groups.map((each) => `${each.length} ${each[0].outcome}`).join(", ");
  const columns = [
    { title: "outcome", cell: (probe) => styled(probe.outcome) },
    { title: "kind", cell: (probe) => probe.kind },
    { title: "call", kind: "wrapped", cell: (probe) => probe.call },
    { title: "why", kind: "wrapped", cell: (probe) => probe.reason },
  ];
  return [
    el("h3", null, "Probes ", el("small", null, "calls that the problem doesn't declare")),
    el(
      "details",
      { open: groups[0][0].outcome === "wrong" ? "" : null },
      el("summary", null, counts),
      table("probes", columns, groups.flat()),
    ),
  ];
}

function samplesOf(result) {
  const timings = result.timings?.length ? result.timings : [result.timing];
  const whole = timings.find(
    (each) => (each.phase ?? "forward") === state.phase && each.case === result.timing.case,
  );
  const onClock = (each) => (state.clock === "device" ? each.device : each);
  const rivals = Object.entries(whole.against ?? {}).map(([name, each]) => [name, onClock(each)?.reference]);
  const sides = [["solution", onClock(whole).solution], ["eager", onClock(whole).reference], ...rivals];
  const traces = sides
    .filter(([, side]) => side)
    .map(([name, side], number) => ({
      name: label(name),
      y: side.samples_ms,
      x0: 1,
      mode: "markers",
      marker: seriesStyle(number).marker,
    }));
  const axes = { xaxis: { title: { text: "round" } }, yaxis: { ticksuffix: " ms", rangemode: "tozero" } };
  return [el("h3", null, "Samples"), chart("Each timed call's milliseconds", traces, axes)];
}
