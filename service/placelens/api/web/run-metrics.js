// A run's held-out metrics: overall, beside its baselines, and by class.

/** @import { Metrics, RunRecord } from "./run-types.js" */

import { createElement } from "./dom.js";
import { formatCount, formatDecimal, formatPercent } from "./format.js";

const METRICS = [
  { name: "accuracy", title: "Accuracy", format: formatPercent },
  { name: "balanced_accuracy", title: "Balanced accuracy", format: formatPercent },
  { name: "macro_f1", title: "Macro F1", format: formatDecimal },
  { name: "auroc", title: "AUROC", format: formatDecimal },
  { name: "r2", title: "R²", format: formatDecimal },
  { name: "mae", title: "Mean absolute error", format: formatDecimal },
];

/** @param {RunRecord} run */
const listMetrics = (run) => METRICS.filter(({ name }) => name in run.metrics);

/** @param {RunRecord} run */
export function createMetricTiles(run) {
  const tiles = listMetrics(run).map(({ name, title, format }) =>
    createElement(
      ".panel.tile",
      createElement("span.muted", title),
      createElement("strong", format(run.metrics[name])),
      createElement(
        "span.muted",
        `95% interval ${run.intervals[name].map((end) => format(end)).join(" to ")}`,
      ),
    ),
  );
  return createElement(".tiles", tiles);
}

/** @param {RunRecord} run */
export function createBaselinesPanel(run) {
  const metrics = listMetrics(run);
  /** @type {Record<string, Metrics>} */
  const metricsByModel = {
    "this run": run.metrics,
    ...run.baselines,
    ...(run.random_split && { "this run, split at random": run.random_split }),
  };
  const rows = Object.entries(metricsByModel).map(([model, values]) => [
    model[0].toUpperCase() + model.slice(1).replaceAll("_", " "),
    ...metrics.map(({ name, format }) => format(values[name])),
  ]);
  return createTablePanel("Baselines", ["", ...metrics.map(({ title }) => title)], rows);
}

/** @param {RunRecord} run */
export function createClassesPanel(run) {
  const rows = run.per_class.map((classMetrics) => [
    String(classMetrics.class),
    formatCount(classMetrics.count),
    formatPercent(classMetrics.precision),
    formatPercent(classMetrics.recall),
    formatDecimal(classMetrics.f1),
  ]);
  return createTablePanel("Classes", ["", "Tested", "Precision", "Recall", "F1"], rows);
}

/**
 * @param {string} title
 * @param {string[]} headings
 * @param {string[][]} rows Each starts with its heading.
 */
function createTablePanel(title, headings, rows) {
  const headingCells = headings.map((text) => createElement("th", text));
  const rowElements = rows.map(([name, ...cells]) =>
    createElement(
      "tr",
      createElement("th", { scope: "row" }, name),
      cells.map((cell) => createElement("td", cell)),
    ),
  );
  const table = createElement(
    "table.metrics",
    createElement("thead", createElement("tr", headingCells)),
    createElement("tbody", rowElements),
  );
  return createElement("section.panel", createElement("h2", title), createElement(".scroll", table));
}
