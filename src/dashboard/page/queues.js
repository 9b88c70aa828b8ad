// The table of queues.

import { plot } from "./charts.js";
import { button, classes, html } from "./dom.js";
import { age, count, queueName, rate, visible } from "./format.js";
import { noteBadge } from "./notes.js";
import { badge } from "./troubles.js";

const ROWS = 25;
/** A depth below this is plotted low, so that a healthy queue does not look spiky. */
const SHALLOW = 20;

const number = (title, key, format) => ({
  title,
  key,
  cell: (queue) => format(key(queue)),
  numeric: true,
});
const NAMED_CONSUMERS = 2;

function consumerNames(consumers) {
  const names = consumers.slice(0, NAMED_CONSUMERS).map(({ name }) => visible(name));
  const rest = consumers.length - names.length;
  return names.join(", ") + (rest > 0 ? ` and ${count(rest)} more` : "");
}

function state({ troubles, notes, enqueued }) {
  if (troubles.length + notes.length > 0) return [troubles.map(badge), notes.map(noteBadge)];
  return html("span", { class: "quiet" }, enqueued ? "OK" : "Nothing received");
}

/** A column sorts by its key, greatest first; without one, by name. */
const COLUMNS = [
  {
    title: "Queue",
    cell: (queue) =>
      button("select", queue.name, { title: queue.name }, html("code", {}, queueName(queue))),
  },
  {
    title: "Shard",
    key: (queue) => queue.shard,
    cell: ({ shard }, { shards }) =>
      html("span", { title: `Slot ${shards[shard].slot}, on ${shards[shard].server}` }, `${shard}`),
    numeric: true,
    needsShards: true,
  },
  {
    title: "State",
    key: (queue) => (queue.troubles.length ? 1 + queue.depth + queue.dead : 0),
    cell: state,
  },
  {
    title: "Consumers",
    key: (queue) => queue.consumers.length,
    cell: ({ consumers }) =>
      consumers.length
        ? html("code", { class: "names" }, consumerNames(consumers))
        : html("span", { class: "quiet" }, "none"),
  },
  number("Ready", (queue) => queue.ready, count),
  number("In flight", (queue) => queue.in_flight, count),
  number("Oldest", (queue) => queue.oldest, age),
  number("In", (queue) => queue.series.rate("enqueued"), rate),
  number("Handled", (queue) => queue.series.rate("acked"), rate),
  number("Dead", (queue) => queue.dead, count),
  {
    title: "Depth",
    key: (queue) => queue.depth,
    cell: (queue) =>
      plot([{ tone: "warn", points: queue.series.levels("depth") }], "depth over time", SHALLOW),
  },
];

export function drawQueues(snapshot, view) {
  const columns = COLUMNS.filter((column) => !column.needsShards || snapshot.shards.length > 0);
  const sorted = columns.find((column) => column.title === view.sort) ?? columns[0];
  const queues = snapshot.queues.filter(view.keeps);
  if (sorted.key) queues.sort((a, b) => sorted.key(b) - sorted.key(a));
  const shown = queues.slice(0, view.limit("queues", ROWS));
  const heading = (column) => {
    const order = column === sorted && (column.key ? "descending" : "ascending");
    return html(
      "th",
      { class: column.numeric && "number", "aria-sort": order },
      button("sort", column.title, {}, column.title),
    );
  };
  const row = (queue) =>
    html(
      "tr",
      { class: queue === view.selected && "selected" },
      columns.map(({ title, cell, key, numeric }) =>
        html(
          "td",
          {
            class: classes(numeric && "number", numeric && !key(queue) && "quiet"),
            "data-title": title,
          },
          cell(queue, snapshot),
        ),
      ),
    );
  return [
    html(
      "div",
      { class: "heading" },
      html("h2", {}, "Queues"),
      html(
        "span",
        { class: "quiet" },
        shown.length < snapshot.queues.length &&
          `${count(shown.length)} of ${count(snapshot.queues.length)}`,
      ),
    ),
    html(
      "table",
      {},
      html("thead", {}, html("tr", {}, columns.map(heading))),
      html("tbody", {}, shown.map(row)),
    ),
    shown.length < queues.length &&
      html("p", { class: "more" }, button("more", "queues", { class: "link" }, "Show more")),
  ];
}
