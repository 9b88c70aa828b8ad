// The only place that makes DOM nodes. Text is always appended as text and never parsed.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false && value != null) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter((child) => child !== false && child != null));
  return element;
}

export const html = (tag, attributes, ...children) =>
  fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** A button that runs one of the actions in main.js. */
export const button = (action, value, attributes, ...children) =>
  html("button", { ...attributes, "data-action": action, "data-value": value }, ...children);

export const classes = (...names) => names.filter(Boolean).join(" ");

/** Sentences from the server: its own text, which may have `code`, and a name, in turn. */
export const prose = (parts) =>
  parts.map((part, index) =>
    index % 2
      ? html("code", {}, part || '""')
      : part.split("`").map((text, place) => (place % 2 ? html("code", {}, text) : text)),
  );

/** What a button does, which tells it from the others wherever its row has moved. */
const purpose = (element) =>
  JSON.stringify([element.dataset, element.closest("[data-kind]")?.dataset]);

/** Gives an element new children. Only what differs changes, and focus stays with what it was on. */
export function show(id, ...children) {
  const [root, focused] = [document.getElementById(id), document.activeElement];
  const wanted = focused !== root && root.contains(focused) && purpose(focused);
  patchChildren(root, html("div", {}, ...children));
  if (!wanted || (focused.isConnected && purpose(focused) === wanted)) return;
  const moved = [...root.querySelectorAll("button")].find((other) => purpose(other) === wanted);
  if (!moved) root.tabIndex = -1;
  (moved ?? root).focus({ preventScroll: true });
}

function patchChildren(parent, wanted) {
  const nodes = [...wanted.childNodes];
  nodes.forEach((node, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(node);
    else if (old.nodeName !== node.nodeName) old.replaceWith(node);
    else if (!old.isEqualNode(node)) patch(old, node);
  });
  while (parent.childNodes.length > nodes.length) parent.lastChild.remove();
}

function patch(old, node) {
  if (old.nodeType === Node.TEXT_NODE) {
    old.data = node.data;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!node.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of node.attributes) old.setAttribute(name, value);
  patchChildren(old, node);
}

/** A table with a column of names, some of figures, and a last one of text. */
export function figureTable(first, figures, last, rows) {
  const headings = [
    html("th", {}, first),
    figures.map(([title]) => html("th", { class: "number" }, title)),
    html("th", {}, last),
  ];
  return html("table", {}, html("thead", {}, html("tr", {}, headings)), html("tbody", {}, rows));
}
