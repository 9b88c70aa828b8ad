// The consumers of the selected queue.

import { classes, figureTable, html } from "./dom.js";
import { age, count, visible } from "./format.js";

const ROWS = 25;

const FIGURES = [
  ["Holds", (consumer) => consumer.held, count],
  ["For", (consumer) => consumer.held_for, age],
  ["Partitions", (consumer) => consumer.partitions, count],
];

/** Returns null unless a queue with consumers is selected. */
export function drawConsumers({ selected }) {
  if (!selected?.consumers.length) return null;
  const figures = FIGURES.slice(0, selected.partitions ? 3 : 2);
  const consumers = selected.consumers.toSorted((a, b) => b.held_for - a.held_for);
  const row = (consumer) =>
    html(
      "tr",
      {},
      html("td", {}, html("code", {}, visible(consumer.name))),
      figures.map(([title, value, format]) =>
        html(
          "td",
          { class: classes("number", !value(consumer) && "quiet"), "data-title": title },
          format(value(consumer)),
        ),
      ),
      html("td", { class: "quiet", "data-title": "Id" }, html("code", {}, consumer.id)),
    );
  return [
    html(
      "div",
      { class: "heading" },
      html("h2", {}, "Consumers"),
      html(
        "span",
        { class: "quiet" },
        consumers.length > ROWS &&
          `The ${ROWS} of ${count(consumers.length)} that have held longest`,
      ),
    ),
    figureTable("Name", figures, "Id", consumers.slice(0, ROWS).map(row)),
  ];
}
