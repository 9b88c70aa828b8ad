// What is worth knowing, and is no fault.

import { command } from "./commands.js";
import { button, html, prose } from "./dom.js";

const LABELS = {
  empty: "Empty",
  state_lost: "State lost",
  late_replies: "Late replies",
  paused: "Paused",
  rate_limited: "Rate-limited",
  catching_up: "Catching up",
  retrying: "Retrying",
  expiring: "Expiring",
  large_partition: "Large partition",
};
const ROWS = 5;

/** One sample cannot tell a backlog that grows from one that shrinks. */
export const isGrowing = ({ kind, queue }) =>
  kind === "catching_up" && queue.series.hasGrown("depth");

export const noteBadge = (note) =>
  isGrowing(note)
    ? html("span", { class: "badge warn" }, "Falling behind")
    : html("span", { class: "badge quiet" }, LABELS[note.kind]);

function row(note, view) {
  const { kind, queue, text } = note;
  const growing = ["", queue?.name, " gets more than its consumers finish. Add consumers."];
  return html(
    "li",
    { "data-kind": kind },
    html(
      "div",
      {},
      queue
        ? button("select", queue.name, { title: "Show this queue" }, noteBadge(note))
        : noteBadge(note),
    ),
    html("div", { class: "problem" }, prose(isGrowing(note) ? growing : text)),
    html("div", { class: "remedy" }, command(note.command, view)),
  );
}

/** Returns null if there are none. */
export function drawNotes({ notes }, view) {
  const kept = notes.filter(({ queue }) => !queue || view.keeps(queue));
  if (kept.length === 0) return null;
  const shown = kept.slice(0, view.limit("notes", ROWS));
  const rest = kept.length - shown.length;
  return [
    html("div", { class: "heading" }, html("h2", {}, "Notes")),
    html(
      "ul",
      { class: "findings" },
      shown.map((note) => row(note, view)),
      rest > 0 &&
        html("li", { class: "more" }, button("more", "notes", { class: "link" }, `${rest} more`)),
    ),
  ];
}
