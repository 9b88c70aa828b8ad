// The diagram of topics, patterns and queues, and the verdict on a typed topic.

import { button, classes, html, prose, svg } from "./dom.js";
import { compact, count, plural, queueName, rate, visible } from "./format.js";
import { layOut } from "./layout.js";
import { badge } from "./troubles.js";

const ROWS = 12;
const NAMED_QUEUES = 12;
/** The height of `.node` in style.css, with its margin. Edges are placed by it. */
const ROW_HEIGHT = 32;

function edges(left, right, neighbours, tone) {
  const y = (row) => (row + 0.5) * ROW_HEIGHT;
  const paths = left.flatMap((from, a) =>
    neighbours(from)
      .filter((to) => right.includes(to))
      .map((to) => {
        const b = right.indexOf(to);
        return svg("path", {
          class: tone(from, to),
          d: `M0 ${y(a)}C50 ${y(a)} 50 ${y(b)} 100 ${y(b)}`,
        });
      }),
  );
  const height = Math.max(left.length, right.length) * ROW_HEIGHT;
  const frame = { height, viewBox: `0 0 100 ${height}`, preserveAspectRatio: "none" };
  return svg("svg", { ...frame, class: "edges", "aria-hidden": true }, paths);
}

const flows = (topic) => topic.series?.rate("published") > 0;
const name = (text) => html("code", {}, text);
const note = (text) => html("span", { class: "note" }, text);

export function drawDiagram(snapshot, view) {
  const limit = view.limit("diagram", ROWS);
  const { topics, patterns, queues, typed, lit, near } = layOut(snapshot, view, limit);
  const others = snapshot.other_topics.published;
  const uncounted =
    others > 0 && `${plural(others, "message")} went to topics that are not counted by name.`;
  if (topics.length + queues.length === 0) {
    return html(
      "p",
      { class: "empty" },
      view.filter
        ? ["Nothing matches the filter. ", uncounted]
        : "No queue is declared, and nothing was published.",
    );
  }
  const node = (item, ...extra) => ({
    class: classes("node", lit.has(item) && "lit", near.has(item) && "near", ...extra),
    title: item.name,
  });
  const topicNode = (topic) =>
    button(
      "trace",
      topic.name,
      node(topic, "topic", !topic.routed && "unrouted"),
      name(visible(topic.name)),
      !topic.routed && html("span", { class: "badge bad" }, "Unrouted"),
      note(
        !topic.series
          ? others > 0
            ? "typed, or not counted by name"
            : "typed"
          : flows(topic)
            ? rate(topic.series.rate("published"))
            : `${compact(topic.published)} in all`,
      ),
    );
  const patternNode = (pattern) =>
    html(
      "div",
      node(pattern, "pattern"),
      name(visible(pattern.name)),
      pattern.topics.length === 0 && note(others > 0 ? "not counted by name" : "no topic seen"),
    );
  const queueNode = (queue) =>
    button(
      "select",
      queue.name,
      node(queue, "queue"),
      name(queueName(queue)),
      queue.troubles.slice(0, 1).map(badge),
      note(
        queue.observer
          ? "observer"
          : queue.catcher
            ? "catches unrouted"
            : `${compact(queue.depth)} queued`,
      ),
    );

  const tone = (from, to, isFlowing, isWatching) =>
    classes(
      isWatching ? "watching" : isFlowing && "flowing",
      lit.has(from) && lit.has(to) && "lit",
      (from === typed || near.has(from)) && near.has(to) && "near",
    );
  const carries = (pattern, queue) =>
    pattern.topics.some(flows) ||
    (others > 0 && pattern.topics.length === 0 && queue.series.rate("enqueued") > 0);
  // An observer of `#` would draw an edge from every topic, and hide that some go nowhere.
  const matched = (topic) =>
    topic === typed
      ? [...topic.patterns, ...near]
      : topic.patterns.filter((pattern) => pattern.routes || view.selected);
  const columns = [
    ["Topics", topics, snapshot.topics],
    ["Patterns", patterns, snapshot.patterns],
    ["Queues", queues, snapshot.queues],
  ];
  const heading = ([title, shown, all]) =>
    html(
      "h3",
      {},
      title,
      shown.length < all.length && note(` ${shown.length} of ${count(all.length)}`),
    );
  const isCut = columns.some(([, shown, all]) => shown.length === limit && all.length > limit);
  return [
    html(
      "div",
      { class: classes("columns", typed && "tracing") },
      columns.map(heading),
      html("div", {}, topics.map(topicNode)),
      edges(topics, patterns, matched, (topic, pattern) =>
        tone(topic, pattern, flows(topic), !pattern.routes),
      ),
      html("div", {}, patterns.map(patternNode)),
      edges(
        patterns,
        queues,
        (pattern) => pattern.queues,
        (pattern, queue) => tone(pattern, queue, carries(pattern, queue), queue.observer),
      ),
      html("div", {}, queues.map(queueNode)),
    ),
    (isCut || others > 0) &&
      html(
        "p",
        { class: "more" },
        isCut && button("more", "diagram", { class: "link" }, "Show more"),
        uncounted && note(uncounted),
      ),
  ];
}

function queueNames(routes, queues) {
  const named = routes.slice(0, NAMED_QUEUES).map((route, place) => {
    const queue = queues.find((other) => other.name === route.queue);
    return [place > 0 && ", ", name(queue ? queueName(queue) : visible(route.queue))];
  });
  const rest = routes.length - named.length;
  return [named, rest > 0 && ` and ${count(rest)} more`, "."];
}

export function drawVerdict({ queues }, { trace, selected }) {
  if (!trace) return button("trace", "", { class: "link" }, "Try the empty topic");
  if (trace.error) return html("span", { class: "bad" }, trace.error);
  const having = (role) => trace.routes.filter((route) => route.role === role);
  const [bound, observers, catchers] = ["bound", "observer", "catcher"].map(having);
  const isMissed = selected && !trace.routes.some((route) => route.queue === selected.name);
  return [
    trace.topic === "" && "The empty topic: ",
    bound.length > 0
      ? [
          html("b", { class: "good" }, `Reaches ${plural(bound.length, "queue")}: `),
          queueNames(bound, queues),
        ]
      : html("b", { class: "bad" }, "Matches no queue."),
    catchers.length > 0 && [" Caught by ", queueNames(catchers, queues)],
    observers.length > 0 && [" Observed by ", queueNames(observers, queues)],
    isMissed && html("b", { class: "warn" }, " It does not reach ", name(queueName(selected)), "."),
    isMissed && trace.excuse && ` ${trace.excuse}`,
    trace.misses.map(({ pattern, why }) =>
      html("div", { class: "miss" }, "Misses ", name(visible(pattern)), ": ", prose(why)),
    ),
  ];
}
