// What needs a person, and the way out.

import { button, html } from "./dom.js";
import { age, plural, rate, visible } from "./format.js";

const KINDS = {
  unrouted: ["Unrouted", "bad"],
  no_consumer: ["No consumer", "bad"],
  stuck: ["Stuck", "bad"],
  dead_letters: ["Dead letters", "bad"],
  full: ["Full", "warn"],
  no_bindings: ["No bindings", "warn"],
  overflowed: ["Overflowed", "warn"],
  expired: ["Expired", "warn"],
};
/** So that a flood of one kind cannot push another off the screen. */
const ROWS_PER_KIND = 3;
/** Seconds of watching before a count is said to stand still. */
const SETTLED = 5;

function describe({ kind, queue }) {
  if (kind === "stuck" && queue.series.rate("finished") > 0) return ["Behind", "warn"];
  if (kind === "no_consumer" && queue.depth === 0) return ["No consumer", "warn"];
  return KINDS[kind];
}

export function badge(trouble) {
  const [label, tone] = describe(trouble);
  return html("span", { class: `badge ${tone}` }, label);
}

/** Whether it is still going on, which one sample cannot tell. */
function trend({ kind, topic, queue }) {
  const [series, field, moving, still] =
    {
      unrouted: [topic?.series, "published", "arriving", "none new"],
      no_consumer: [queue?.series, "enqueued", "arriving", "none new"],
      stuck: [queue?.series, "finished", "finishing", "none finished"],
      dead_letters: [queue?.series, "dead_lettered", "failing", "none new"],
      expired: [queue?.series, "expired", "expiring", "none new"],
      overflowed: [queue?.series, "lost", "losing", "none new"],
    }[kind] ?? [];
  if (!series) return null;
  if (series.rate(field) > 0) return `${rate(series.rate(field))} ${moving}`;
  const steady = series.steadyFor(field);
  return steady >= SETTLED ? `${still} for ${age(steady)}` : null;
}

/** Sets quoted names and `commands` apart from the sentence around them. */
export const prose = (text) =>
  text
    .split(/("(?:[^"\\]|\\.)*"|`[^`]*`)/)
    .map((part, index) => (index % 2 ? html("code", {}, part.slice(1, -1) || '""') : part));

function row(trouble) {
  const { kind, topic, queue, problem, remedy, command, reason } = trouble;
  const subject = topic ?? queue;
  const title = topic ? "Show where this topic goes" : "Show this queue";
  return html(
    "li",
    { "data-kind": kind },
    html(
      "div",
      {},
      subject
        ? button(topic ? "trace" : "select", subject.name, { title }, badge(trouble))
        : badge(trouble),
      html("div", { class: "trend" }, trend(trouble)),
    ),
    html(
      "div",
      { class: "problem" },
      html("div", {}, prose(problem)),
      reason &&
        html(
          "div",
          { class: "reason" },
          html("samp", {}, reason.text),
          html(
            "span",
            { class: "quiet" },
            ` on ${visible(reason.topic)}, after ${plural(reason.attempts, "attempt")}`,
          ),
        ),
    ),
    html(
      "div",
      { class: "remedy" },
      html("div", {}, prose(remedy)),
      command && html("kbd", { title: "Click to select" }, command),
    ),
  );
}

export function drawTroubles({ troubles }, view) {
  if (troubles.length === 0) {
    return html(
      "div",
      { class: "heading" },
      html("h2", { class: "good" }, "All clear"),
      html(
        "span",
        { class: "quiet" },
        "No unrouted topics, unattended or stuck queues, or dead letters.",
      ),
    );
  }
  const kept = troubles.filter(({ topic, queue }) => view.keeps(topic ?? queue));
  const rows = Object.entries(KINDS).map(([kind, [label]]) => {
    const all = kept.filter((trouble) => trouble.kind === kind);
    const shown = all.slice(0, view.limit(kind, ROWS_PER_KIND));
    const rest = all.length - shown.length;
    return [
      shown.map(row),
      rest > 0 &&
        html(
          "li",
          { class: "more" },
          button("more", kind, { class: "link" }, `${label}: ${rest} more`),
        ),
    ];
  });
  const hidden = troubles.length - kept.length;
  return [
    html(
      "div",
      { class: "heading" },
      html("h2", {}, "Needs attention"),
      html("span", { class: "badge bad" }, troubles.length),
      hidden > 0 && html("span", { class: "quiet" }, `${hidden} hidden by the filter`),
    ),
    html("ul", {}, rows),
  ];
}
