// Draws charts with Plotly, which is unpacked after the tables have appeared.

import { el, shortened, unpack } from "page/dom.js";

export const CURVES = 8;
// Okabe and Ito's colours, which stay apart for those who can't tell red from green.
const COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#8a8f3c", "#8c8c8c"];
const DASHES = ["solid", "dash", "dot", "dashdot"];
const SYMBOLS = ["circle", "square", "diamond", "triangle-up", "cross", "triangle-down", "star", "pentagon"];
const LABEL_CHARS = 24;
// Typing in the search redraws the tables at each key, and the charts only after a pause.
const CHART_DELAY_MS = 120;
let plotly;

// Plotly reads some tags in labels.
export const label = (text) => el("span", null, shortened(text, LABEL_CHARS)).innerHTML;

export const seriesStyle = (number) => ({
  line: { color: COLOURS[number % COLOURS.length], dash: DASHES[number % DASHES.length], width: 2 },
  marker: { color: COLOURS[number % COLOURS.length], symbol: SYMBOLS[number % SYMBOLS.length] },
});

export const evenLine = (axis) => ({
  type: "line",
  line: { color: "gray", dash: "dot", width: 1 },
  ...(axis === "x"
    ? { x0: 1, x1: 1, yref: "paper", y0: 0, y1: 1 }
    : { y0: 1, y1: 1, xref: "paper", x0: 0, x1: 1 }),
});

// A script with an address is compiled on another thread, so the controls keep answering meanwhile.
async function loadPlotly() {
  const source = new Blob([await unpack("plotly")], { type: "text/javascript;charset=utf-8" });
  await new Promise((load) => document.head.append(el("script", { src: URL.createObjectURL(source), load })));
}

export function chart(description, traces, { xaxis, yaxis, ...layout }, onClick) {
  const holder = el("div", { class: "chart", role: "img", "aria-label": description });
  setTimeout(async () => {
    await (plotly ??= loadPlotly());
    if (!holder.isConnected) return;
    const colour = (name) => getComputedStyle(holder).getPropertyValue(name);
    const axis = (own) => ({ gridcolor: colour("--rule"), zeroline: false, automargin: true, ...own });
    const common = {
      margin: { t: 8, r: 8, b: 30, l: 40 },
      font: { color: colour("--ink"), family: "system-ui, sans-serif", size: 11 },
      paper_bgcolor: "transparent",
      plot_bgcolor: "transparent",
      showlegend: true,
      dragmode: false,
    };
    const options = { displayModeBar: false, responsive: true };
    await Plotly.newPlot(
      holder,
      traces,
      { ...common, ...layout, xaxis: axis(xaxis), yaxis: axis(yaxis) },
      options,
    );
    if (onClick) holder.on("plotly_click", ({ points }) => onClick(points[0].customdata));
  }, CHART_DELAY_MS);
  return holder;
}

export function removeCharts(parent) {
  for (const holder of parent.querySelectorAll(".chart")) globalThis.Plotly?.purge(holder);
}
