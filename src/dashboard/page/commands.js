// Shell commands, each with a button that copies it.

import { button, html } from "./dom.js";

export const command = (text, view) =>
  text &&
  html(
    "div",
    { class: "command" },
    html("kbd", {}, text),
    button(
      "copy",
      text,
      { class: "link", "aria-label": `Copy ${text}` },
      view.copied === text ? "Copied" : "Copy",
    ),
  );

/** Copies the command beside this button. `navigator.clipboard` is missing over plain HTTP. */
export function copy(pressed) {
  getSelection().selectAllChildren(pressed.previousElementSibling);
  return document.execCommand("copy");
}
