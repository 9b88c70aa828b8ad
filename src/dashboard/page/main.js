// Polls the server, keeps what the viewer has chosen, and draws the page from the two.

import { drawCharts } from "./charts.js";
import { drawConsumers } from "./consumers.js";
import { html, show } from "./dom.js";
import { plural } from "./format.js";
import { History } from "./history.js";
import { drawQueues } from "./queues.js";
import { drawDiagram, drawVerdict } from "./routing.js";
import { drawSchedules } from "./schedules.js";
import { drawTroubles } from "./troubles.js";

const POLL_MS = 1000;
/** Longer than the server waits for the bus, so that the two silences can be told apart. */
const TIMEOUT_MS = 8000;

const element = (id) => document.getElementById(id);
const past = new History();
const choices = { queue: null, sort: "State", paused: false, more: new Map() };
let snapshot = null;
let answeredAt = null;
let outage = null;
let trace = null;

async function ask(path) {
  const response = await fetch(path, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (response.ok) return response.json();
  throw Object.assign(new Error(await response.text()), { status: response.status });
}

/** Whether the filter keeps a node: one that it names, and whatever that sends to or gets from. */
function filterBy(text) {
  if (text === "") return () => true;
  const named = (nodes) => nodes.filter((node) => node.name.toLowerCase().includes(text));
  const [topics, patterns, queues] = [snapshot.topics, snapshot.patterns, snapshot.queues].map(named);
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
  return (node) => kept.has(node);
}

function drawStatus() {
  const status = outage
    ? "Unreachable"
    : choices.paused
      ? "Paused"
      : snapshot
        ? "Live"
        : "Connecting";
  document.body.dataset.status = status;
  const troubles = snapshot?.troubles.length;
  document.title = outage
    ? "Unreachable · dotroute"
    : troubles
      ? `(${troubles}) dotroute`
      : "dotroute";
  show("pause", status);
  element("banner").hidden = !outage;
  show(
    "banner",
    outage && [
      html(
        "b",
        {},
        outage.status === 503
          ? "The bus is unreachable: "
          : "The dashboard's server does not answer: ",
      ),
      `${outage.message}. Still trying.`,
      answeredAt && ` The figures below are from ${answeredAt.toLocaleTimeString()}.`,
    ],
  );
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
  ];
  show("summary", sizes.map(([number, noun]) => plural(number, noun)).join(" · "));
  show("troubles", drawTroubles(snapshot, view));
  show("charts", drawCharts(snapshot, view));
  show("verdict", drawVerdict(view));
  show("diagram", drawDiagram(snapshot, view));
  show("queues", drawQueues(snapshot, view));
  showIfAny("consumers", drawConsumers(view));
  showIfAny("schedules", drawSchedules(snapshot, view));
  document.querySelector("main").hidden = false;
}

function question() {
  const [topic, queue] = [element("topic").value, choices.queue ?? ""];
  return topic === "" ? null : `page/trace?${new URLSearchParams({ topic, queue })}`;
}

let tracing = false;

/** One question at a time; what was typed since is asked next. */
async function retrace() {
  if (tracing) return;
  tracing = true;
  let asked;
  do {
    asked = question();
    trace = asked && (await ask(asked).catch((error) => ({ error: error.message })));
  } while (asked !== question());
  tracing = false;
  draw();
}

async function refresh() {
  try {
    const latest = await ask("page/picture");
    if (latest.time !== snapshot?.time) snapshot = past.record(latest);
    [answeredAt, outage] = [new Date(), null];
  } catch (error) {
    outage = error;
  }
  draw();
  // The bindings may have changed under the typed topic.
  if (trace && !outage) await retrace();
}

async function poll() {
  try {
    if (!choices.paused && !(document.hidden && snapshot)) await refresh();
  } finally {
    setTimeout(poll, POLL_MS);
  }
}

const actions = {
  pause() {
    choices.paused = !choices.paused;
  },
  sort(column) {
    choices.sort = column;
  },
  more(list) {
    choices.more.set(list, (choices.more.get(list) ?? 0) + 1);
  },
  select(queue) {
    choices.queue = choices.queue === queue ? null : queue;
    element("charts").scrollIntoView({ block: "nearest" });
    retrace();
  },
  trace(topic) {
    element("topic").value = element("topic").value === topic ? "" : topic;
    element("routing").scrollIntoView({ block: "nearest" });
    retrace();
  },
};

document.addEventListener("click", (event) => {
  const { action, value } = event.target.closest("[data-action]")?.dataset ?? {};
  if (!action) return;
  actions[action](value);
  draw();
});
element("topic").addEventListener("input", retrace);
element("filter").addEventListener("input", draw);
poll();
