// Every node is made here, and strings only ever become text.

export const byId = (id) => document.getElementById(id);

const isShown = (child) => child !== null && child !== undefined && child !== false;

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (isShown(value)) node.setAttribute(name, value);
  }
  node.append(...children.flat().filter(isShown));
  return node;
}

/** An element. An attribute whose value is a function is a listener for the event of that name. */
export function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** A bar that is `part / whole` full, and still visible if that is tiny. */
export function bar(part, whole, colour) {
  const filled = html("i");
  filled.style.width = part > 0 ? `max(3px, ${(100 * part) / Math.max(part, whole)}%)` : "0";
  return html("span", { class: `bar ${colour ?? ""}`, "aria-hidden": "true" }, filled);
}

export const empty = (text) => html("p", { class: "empty" }, text);

/** Leaves equal text alone, so that a screen reader does not announce it again. */
export function setText(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
}

const shown = new WeakMap();
/** The node under a pressed pointer, and the refreshes that wait for its release. */
let pressed = null;
const waiting = new Map();

function release() {
  pressed = null;
  // The click comes after the release.
  setTimeout(() => [...waiting].forEach(([parent, refresh]) => show(parent, ...refresh)));
}

addEventListener("pointerdown", (event) => (pressed = event.target), { capture: true });
for (const event of ["pointerup", "pointercancel", "contextmenu", "blur"]) addEventListener(event, release);

/**
 * Fills `parent` with `build()` unless it already shows `data`, so that a refresh keeps selected
 * text. Focus stays on the element with the same `data-key`. A pressed node stays until it is let
 * go, or its click would be lost.
 */
export function show(parent, data, build) {
  if (parent.contains(pressed)) {
    waiting.set(parent, [data, build]);
    return;
  }
  waiting.delete(parent);
  const signature = JSON.stringify(data);
  if (shown.get(parent) === signature) return;
  shown.set(parent, signature);
  const focused = parent.contains(document.activeElement) && document.activeElement.dataset.key;
  parent.replaceChildren(...[build()].flat().filter(isShown));
  if (!focused) return;
  const keyed = [...parent.querySelectorAll("[data-key]")];
  (keyed.find((node) => node.dataset.key === focused) ?? keyed[0])?.focus({ preventScroll: true });
}
