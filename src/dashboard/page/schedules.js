// What waits for its time or for a retry, and what has expired or was skipped.

import { classes, figureTable, html } from "./dom.js";
import { age, count, queueName } from "./format.js";

const ROWS = 25;

const usesTime = (queue) => queue.scheduled + queue.expired + queue.duplicates > 0;

const FIGURES = [
  ["Delayed", (queue) => queue.scheduled - queue.retrying, count],
  ["Retrying", (queue) => queue.retrying, count],
  ["Next in", (queue) => queue.next_due, age],
  ["Expired", (queue) => queue.expired, count],
  ["Duplicates", (queue) => queue.duplicates, count],
];

const row = (queue) =>
  html(
    "tr",
    {},
    html("td", { title: queue.name }, html("code", {}, queueName(queue))),
    FIGURES.map(([title, value, format]) =>
      html(
        "td",
        { class: classes("number", !value(queue) && "quiet"), "data-title": title },
        format(value(queue)),
      ),
    ),
    html("td", { class: "reason" }, queue.retry_reason && html("samp", {}, queue.retry_reason)),
  );

/** Returns null if no queue uses time. */
export function drawSchedules(snapshot, view) {
  const queues = snapshot.queues.filter((queue) => usesTime(queue) && view.keeps(queue));
  if (queues.length === 0) return null;
  queues.sort((a, b) => b.retrying - a.retrying || b.scheduled - a.scheduled);
  const shown = queues.slice(0, ROWS);
  return [
    html(
      "div",
      { class: "heading" },
      html("h2", {}, "Scheduled"),
      html(
        "span",
        { class: "quiet" },
        shown.length < queues.length && `${count(shown.length)} of ${count(queues.length)}. `,
        html("code", {}, "peek"),
        " lists them with ",
        html("code", {}, "--scheduled"),
        ".",
      ),
    ),
    figureTable("Queue", FIGURES, "Last error", shown.map(row)),
  ];
}
