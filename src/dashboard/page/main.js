// Polls the server, keeps what the viewer has chosen, and draws the page from the two.

import { drawCharts } from "./charts.js";
import { copy } from "./commands.js";
import { drawConsumers } from "./consumers.js";
import { html, show } from "./dom.js";
import { mebibytes, plural, visible } from "./format.js";
import { History } from "./history.js";
import { drawNotes } from "./notes.js";
import { drawQueues } from "./queues.js";
import { drawDiagram, drawVerdict } from "./routing.js";
import { drawSchedules } from "./schedules.js";
import { drawTroubles } from "./troubles.js";

const POLL_MS = 1000;
/** A hidden tab keeps only its title up to date. */
const HIDDEN_POLL_MS = 10_000;
/** Longer than the server waits for the bus, so that the two silences can be told apart. */
const TIMEOUT_MS = 8000;

const element = (id) => document.getElementById(id);
const past = new History();
const choices = {
  queue: null,
  topic: null,
  reason: null,
  copied: null,
  sort: "State",
  paused: false,
  more: new Map(),
};
let snapshot = null;
let answeredAt = null;
let outage = null;
/** Where the typed topic would go, and the filter's text if that may be an uncounted topic. */
let [trace, filterTrace] = [null, null];
let askedAt = -Infinity;

async function ask(path) {
  const response = await fetch(path, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (response.ok) return response.json();
  throw Object.assign(new Error(await response.text()), { status: response.status });
}

/** Whether the filter keeps a node: one that it names, and whatever that sends to or gets from. */
function filterBy(text) {
  if (text === "") return () => true;
  const named = (nodes) => nodes.filter((node) => node.name.toLowerCase().includes(text));
  const [topics, patterns, queues] = [snapshot.topics, snapshot.patterns, snapshot.queues].map(
    named,
  );
  const downstream = new Set([...patterns, ...topics.flatMap((topic) => topic.patterns)]);
  const upstream = new Set([...patterns, ...queues.flatMap((queue) => queue.patterns)]);
  const kept = new Set([
    ...topics,
    ...queues,
    ...downstream,
    ...upstream,
    ...[...downstream].flatMap((pattern) => pattern.queues),
    ...[...upstream].flatMap((pattern) => pattern.topics),
  ]);
  const reached = new Set(filterTrace?.routes.map((route) => route.queue));
  snapshot.queues.filter((queue) => reached.has(queue.name)).forEach((queue) => kept.add(queue));
  return (node) => kept.has(node);
}

function drawStatus() {
  const live = snapshot ? "Live" : "Connecting";
  const status = choices.paused ? "Paused" : outage ? "Unreachable" : live;
  const troubles = status === "Live" ? snapshot.troubles.length : 0;
  const title = [status !== "Live" && status, snapshot?.url, "dotroute"]
    .filter(Boolean)
    .join(" · ");
  document.title = troubles ? `(${troubles}) ${title}` : title;
  document.body.dataset.status = status;
  element("pause").title =
    { Paused: "Go on", Unreachable: "Try now" }[status] ?? "Hold the page still";
  show("pause", status);

  const since = answeredAt && ` The figures below are from ${answeredAt.toLocaleTimeString()}.`;
  const silent =
    outage?.status === 503
      ? "The bus is unreachable: "
      : "The dashboard's server does not answer: ";
  const banner = choices.paused
    ? [html("b", {}, "The page is paused."), since]
    : outage && [html("b", {}, silent), `${outage.message}. Still trying.`, since];
  showIfAny("banner", banner);
}

function showIfAny(id, content) {
  show(id, content);
  element(id).hidden = !content;
}

function draw() {
  drawStatus();
  if (!snapshot) return;
  const filter = element("filter").value.trim().toLowerCase();
  const view = {
    filter,
    trace,
    filterTrace,
    reason: choices.reason,
    copied: choices.copied,
    keeps: filterBy(filter),
    sort: choices.sort,
    selected: snapshot.queues.find((queue) => queue.name === choices.queue),
    limit: (list, rows) => rows * 3 ** (choices.more.get(list) ?? 0),
  };
  const consumers = snapshot.queues.reduce((sum, queue) => sum + queue.consumers.length, 0);
  const sizes = [
    [snapshot.topics.length, "topic"],
    [snapshot.queues.length, "queue"],
    [consumers, "consumer"],
    ...(snapshot.shards.length > 0 ? [[snapshot.shards.length, "shard"]] : []),
  ];
  const stored = snapshot.store ? [`${mebibytes(snapshot.store.bytes)} on disk`] : [];
  show("summary", [...sizes.map(([number, noun]) => plural(number, noun)), ...stored].join(" · "));
  show("exchange", snapshot.url && visible(snapshot.url));
  showIfAny("troubles", drawTroubles(snapshot, view));
  showIfAny("notes", drawNotes(snapshot, view));
  show("charts", drawCharts(snapshot, view));
  show("verdict", drawVerdict(snapshot, view));
  show("diagram", drawDiagram(snapshot, view));
  show("queues", drawQueues(snapshot, view));
  showIfAny("consumers", drawConsumers(view));
  showIfAny("schedules", drawSchedules(snapshot, view));
  document.querySelector("main").hidden = false;
}

function question(topic, queue = "") {
  return topic === null ? null : `page/trace?${new URLSearchParams({ topic, queue })}`;
}

function questions() {
  const filter = element("filter").value.trim();
  const mayBeUncounted = filter !== "" && snapshot?.other_topics.published > 0;
  return [question(choices.topic, choices.queue ?? ""), question(mayBeUncounted ? filter : null)];
}

let tracing = false;

/** One round of questions at a time; what was typed since is asked next. */
async function retrace() {
  if (tracing) return;
  tracing = true;
  const answer = (path) => path && ask(path).catch((error) => ({ error: error.message }));
  let asked;
  do {
    asked = questions();
    [trace, filterTrace] = await Promise.all(asked.map(answer));
    if (!filterTrace?.routes?.some((route) => route.role === "bound")) filterTrace = null;
  } while (String(asked) !== String(questions()));
  tracing = false;
  draw();
}

/** The id of the dead letter whose reason is shown for a queue. */
const letterOf = (name) =>
  snapshot.troubles.find(({ reason, queue }) => reason && queue.name === name)?.reason.id;

async function refresh() {
  askedAt = performance.now();
  try {
    const latest = await ask("page/picture");
    if (!choices.paused && latest.time !== snapshot?.time) snapshot = past.record(latest);
    if (!choices.paused) [answeredAt, outage] = [new Date(), null];
  } catch (error) {
    outage = error;
  }
  if (choices.reason && choices.reason.id !== letterOf(choices.reason.queue)) choices.reason = null;
  draw();
  // The bindings may have changed under the typed topic.
  if (questions().some(Boolean) && !outage) await retrace();
}

async function poll() {
  const isDue = !document.hidden || performance.now() - askedAt >= HIDDEN_POLL_MS;
  try {
    if (!choices.paused && isDue) await refresh();
  } finally {
    setTimeout(poll, POLL_MS);
  }
}

const actions = {
  pause() {
    if (outage && !choices.paused) refresh();
    else choices.paused = !choices.paused;
  },
  sort(column) {
    choices.sort = column;
  },
  more(list) {
    choices.more.set(list, (choices.more.get(list) ?? 0) + 1);
  },
  select(queue) {
    choices.queue = choices.queue === queue ? null : queue;
    draw();
    element("charts").scrollIntoView({ block: "nearest" });
    retrace();
  },
  trace(topic) {
    choices.topic = choices.topic === topic ? null : topic;
    element("topic").value = choices.topic ?? "";
    element("routing").scrollIntoView({ block: "nearest" });
    retrace();
  },
  copy(text, pressed) {
    choices.copied = copy(pressed) ? text : null;
  },
  async reason(queue) {
    const path = `page/reason?${new URLSearchParams({ queue })}`;
    const isOpen = choices.reason?.queue === queue;
    choices.reason = isOpen
      ? null
      : { queue, id: letterOf(queue), text: await ask(path).catch(({ message }) => message) };
    draw();
  },
};

function type(topic) {
  choices.topic = topic === "" ? null : topic;
  retrace();
}

document.addEventListener("click", (event) => {
  const pressed = event.target.closest("[data-action]");
  if (!pressed) return;
  actions[pressed.dataset.action](pressed.dataset.value, pressed);
  draw();
});
// The topic's box is a text area because an input would drop line breaks, which are often the mistake.
element("topic").addEventListener("input", ({ target }) => type(target.value));
element("topic").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && !event.shiftKey) event.preventDefault();
});
// Even a text area would turn a carriage return into a line feed.
element("topic").addEventListener("paste", (event) => {
  const [box, text] = [event.target, event.clipboardData.getData("text")];
  const topic = box.value.slice(0, box.selectionStart) + text + box.value.slice(box.selectionEnd);
  event.preventDefault();
  box.setRangeText(text, box.selectionStart, box.selectionEnd, "end");
  type(topic);
});
element("filter").addEventListener("input", () => {
  choices.queue = null;
  draw();
  retrace();
});
poll();
