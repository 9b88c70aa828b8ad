// Numbers and names as people read them.

const whole = new Intl.NumberFormat("en");
const short = new Intl.NumberFormat("en", { notation: "compact" });

export const count = (number) => whole.format(number);

export const compact = (number) => short.format(number);

export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export const mebibytes = (bytes) => `${count(Math.round(bytes / 2 ** 20))} MiB`;

/** A rate is null until there are two samples to take it from. */
export const rate = (perSecond) => (perSecond === null ? "–" : `${compact(perSecond)}/s`);

export function age(seconds) {
  if (seconds === null) return "–";
  if (seconds < 120) return `${Math.floor(seconds)} s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)} min`;
  return `${Math.floor(seconds / 3600)} h`;
}

/** Joiners and tags shape emoji and several scripts, but between Latin letters they only hide. */
const JOINER = /(?<=\P{ASCII})(?:\u200c|\u200d|[\u{e0020}-\u{e007f}])/u;
const INVISIBLE = new RegExp(String.raw`(?!${JOINER.source})[\p{Cc}\p{Cf}]|^\s|\s$`, "gu");

/** Spells out what would be invisible, since that is often the very mistake. */
export function visible(name) {
  if (name === "") return "(empty)";
  return name.replace(INVISIBLE, (c) => `\\u{${c.codePointAt(0).toString(16)}}`);
}

/** A private queue's generated name says nothing, so its consumer's stands beside it. */
export function queueName(queue) {
  if (!queue.private) return visible(queue.name);
  const owner = queue.consumers.map((consumer) => ` (${visible(consumer.name)})`).join("");
  return visible(queue.name.slice(0, 7)) + owner;
}
