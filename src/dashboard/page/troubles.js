// What needs a person, and the way out.

import { command } from "./commands.js";
import { button, html, prose } from "./dom.js";
import { age, plural, rate, visible } from "./format.js";
import { isGrowing } from "./notes.js";

const KINDS = {
  shard_down: ["Shard down", "bad"],
  state_lost: ["State lost", "bad"],
  disk_full: ["Disk full", "bad"],
  write_failed: ["Write failed", "warn"],
  unrouted: ["Unrouted", "bad"],
  no_consumer: ["No consumer", "bad"],
  stuck: ["Stuck", "bad"],
  dead_letters: ["Dead letters", "bad"],
  full: ["Full", "warn"],
  no_bindings: ["No bindings", "warn"],
  overflowed: ["Overflowed", "warn"],
};
/** So that a flood of one kind cannot push another off the screen. */
const ROWS_PER_KIND = 3;
/** Seconds of watching before a count is said to stand still. */
const SETTLED = 5;

function describe({ kind, queue }) {
  if (kind === "no_consumer" && queue.depth === 0) return ["No consumer", "warn"];
  return KINDS[kind];
}

export function badge(trouble) {
  const [label, tone] = describe(trouble);
  return html("span", { class: `badge ${tone}` }, label);
}

/** Whether it is still going on, which one sample cannot tell. */
function trend({ kind, topic, queue }, { state_lost }) {
  if (kind === "state_lost") {
    const time = new Date(Date.now() - 1000 * state_lost);
    return `at ${time.toLocaleTimeString([], { timeStyle: "short" })}`;
  }
  const [series, field, moving, still] =
    {
      unrouted: [topic?.series, "published", "arriving", "none new"],
      no_consumer: [queue?.series, "enqueued", "arriving", "none new"],
      dead_letters: [queue?.series, "dead_lettered", "failing", "none new"],
      overflowed: [queue?.series, "lost", "losing", "none new"],
    }[kind] ?? [];
  if (!series) return null;
  if (series.rate(field) > 0) return `${rate(series.rate(field))} ${moving}`;
  const steady = series.steadyFor(field);
  return steady >= SETTLED ? `${still} for ${age(steady)}` : null;
}

function drawReason(reason, queue, view) {
  const whole = view.reason?.queue === queue.name ? view.reason.text : null;
  return html(
    "div",
    { class: "reason" },
    html("samp", {}, reason.text),
    html(
      "span",
      { class: "quiet" },
      ` on ${visible(reason.topic)}, after ${plural(reason.attempts, "attempt")} `,
    ),
    reason.has_more &&
      button(
        "reason",
        queue.name,
        { class: "link", "aria-expanded": String(whole !== null) },
        whole === null ? "Show all" : "Hide",
      ),
    whole !== null && html("pre", {}, whole),
  );
}

function row(trouble, snapshot, view) {
  const { kind, topic, queue, problem, remedy, reason } = trouble;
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
      html("div", { class: "trend" }, trend(trouble, snapshot)),
    ),
    html(
      "div",
      { class: "problem" },
      html("div", {}, prose(problem)),
      reason && drawReason(reason, queue, view),
    ),
    html(
      "div",
      { class: "remedy" },
      html("div", {}, prose(remedy)),
      command(trouble.inspect, view),
      command(trouble.command, view),
    ),
  );
}

/** Returns null for an exchange that is empty or falls behind, of which "all clear" would say too much. */
export function drawTroubles(snapshot, view) {
  const { troubles, notes } = snapshot;
  if (troubles.length === 0) {
    if (notes.some((note) => note.kind === "empty" || isGrowing(note))) return null;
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
  const kept = troubles.filter(
    ({ topic, queue }) => !(topic ?? queue) || view.keeps(topic ?? queue),
  );
  const rows = Object.entries(KINDS).map(([kind, [label]]) => {
    const all = kept.filter((trouble) => trouble.kind === kind);
    const shown = all.slice(0, view.limit(kind, ROWS_PER_KIND));
    const rest = all.length - shown.length;
    return [
      shown.map((trouble) => row(trouble, snapshot, view)),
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
    html("ul", { class: "findings" }, rows),
  ];
}
