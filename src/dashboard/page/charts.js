// Rates and depth over the last two minutes, of the exchange or of the selected queue.

import { button, html, svg } from "./dom.js";
import { compact, count, plural, queueName, rate, visible } from "./format.js";
import { SPAN } from "./history.js";

/** The shortest time axis, so that the first seconds are not a sliver. */
const SHORTEST_SPAN = 30;

/** The next round number. */
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return [1, 2, 3, 5, 10].find((step) => step * power >= value) * power;
}

function scale(lines, least = 0) {
  const points = lines.flatMap((line) => line.points);
  const oldest = Math.max(SHORTEST_SPAN, ...points.map(([ago]) => ago));
  return {
    span: Math.min(SPAN, oldest),
    top: ceiling(Math.max(least, ...points.map(([, value]) => value))),
  };
}

/** The value axis reaches `least` or higher. */
export function plot(lines, label, least) {
  const { span, top } = scale(lines, least);
  const x = (ago) => (100 - (100 * ago) / span).toFixed(2);
  const y = (value) => (100 - (100 * value) / top).toFixed(1);
  const shapes = lines
    .filter(({ points }) => points.length > 1)
    .map(({ points, tone }) => {
      const path = points.map(([ago, value]) => `${x(ago)},${y(value)}`).join(" ");
      return svg(
        "g",
        { class: tone },
        svg("polygon", { points: `${x(points[0][0])},100 ${path} 100,100` }),
        svg("polyline", { points: path }),
      );
    });
  const frame = { class: "plot", viewBox: "0 0 100 100", preserveAspectRatio: "none" };
  return svg("svg", { ...frame, role: "img", "aria-label": label }, shapes);
}

function chart(format, main, alarm) {
  // Red is kept for what has really happened.
  const isCalm = alarm.points.every(([, value]) => value === 0);
  const lines = [main, isCalm ? { ...alarm, tone: "quiet" } : alarm];
  const { span, top } = scale(lines);
  const figures = lines.map(({ name, one, tone, points }) => {
    const value = points.at(-1)?.[1] ?? null;
    const noun = (value === 1 && one) || name;
    return html("span", { class: tone }, html("b", {}, format(value)), ` ${noun}`);
  });
  return html(
    "figure",
    { class: "card" },
    html("figcaption", {}, figures),
    plot(isCalm ? [main] : lines, `${main.name} and ${alarm.name} over time`),
    html("span", { class: "axis top" }, compact(top)),
    html("span", { class: "axis" }, `${Math.round(span)} s ago`),
  );
}

function details(queue) {
  const facts = [
    `capacity ${count(queue.capacity)}, overflow ${queue.overflow}`,
    queue.single_active && "single active",
    queue.partitions &&
      `${plural(queue.partitions, "partition")} by ${visible(queue.partition_by)}`,
    queue.priorities && `priorities 0 to ${queue.priorities - 1}`,
    queue.rate && `at most ${queue.rate}`,
    queue.paused && "paused",
    queue.exclusive && "exclusive",
    queue.auto_delete && "goes with its last consumer",
    queue.delivery_limit && `delivery limit ${count(queue.delivery_limit)}`,
    ...Object.entries(queue.labels).map((label) => visible(label.join("="))),
    `${plural(queue.bytes, "byte")} now`,
    ...["enqueued", "acked", "dead_lettered", "redriven", "dropped", "purged", "rejected"].map(
      (counter) => `${count(queue[counter])} ${counter.replace("_", "-")}`,
    ),
  ];
  return html(
    "div",
    { class: "scope" },
    html("code", { title: queue.name }, queueName(queue)),
    html("span", { class: "quiet" }, facts.filter(Boolean).join(" · ")),
    button("select", queue.name, { class: "link" }, "Show the whole exchange"),
  );
}

export function drawCharts(snapshot, { selected }) {
  const { series } = selected ?? snapshot;
  const rates = (name, tone, field) => ({ name, tone, points: series.rates(field) });
  const levels = (name, tone, field) => ({ name, tone, points: series.levels(field) });
  return [
    selected && details(selected),
    selected
      ? chart(
          rate,
          rates("enqueued", "flow", "enqueued"),
          rates("dropped or refused", "bad", "lost"),
        )
      : chart(rate, rates("published", "flow", "published"), rates("unrouted", "bad", "unrouted")),
    chart(rate, rates("handled", "good", "acked"), rates("dead-lettered", "bad", "dead_lettered")),
    chart(count, levels("queued", "warn", "depth"), {
      ...levels("dead letters", "bad", "dead"),
      one: "dead letter",
    }),
  ];
}
