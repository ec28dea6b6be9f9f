// Every node is made here, and strings only ever become text.

export const byId = (id) => document.getElementById(id);

const EVENTS = ["click", "pointermove", "pointerleave"];
const LIST_HELD_MS = 2500;

const isShown = (child) => child !== null && child !== undefined && child !== false;

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node[`on${name}`] = value;
    else if (isShown(value)) node.setAttribute(name, value);
  }
  node.append(...children.flat().filter(isShown));
  return node;
}

/** An element. An attribute whose value is a function handles the event of that name, one of `EVENTS`. */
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

export const tag = (text, tone = "", title = null) => html("span", { class: `tag ${tone}`, title }, text);

/** Labelled figures; those with no value are left out. */
export const facts = (pairs) =>
  html("dl", { class: "facts" }, pairs.map(([label, value]) =>
    isShown(value) && html("div", { "data-key": label }, html("dt", {}, label), html("dd", {}, value))));

export function listRemarks(remarks) {
  const item = ({ tone, title, text, sql }) =>
    html("li", { class: tone, "data-key": title }, html("b", {}, title), " ", text, sql && html("code", {}, sql));
  return remarks.length > 0 && html("ul", { class: "advice", "data-key": "advice" }, remarks.map(item));
}

/** A row of a list that is one stop for Tab. */
export const choice = (key, isChosen, isTabStop, click) => ({
  type: "button",
  "data-key": key,
  "aria-current": String(isChosen),
  tabindex: isTabStop ? 0 : -1,
  click,
});

function moveByKeys(event) {
  const { target, currentTarget: list } = event;
  const next = {
    ArrowDown: target.nextElementSibling,
    ArrowUp: target.previousElementSibling,
    Home: list.firstElementChild,
    End: list.lastElementChild,
  }[event.key];
  if (!next?.matches("button")) return;
  event.preventDefault();
  next.focus();
  next.click();
}

export const on = (id, event, listener) => byId(id).addEventListener(event, listener, { passive: event === "wheel" });

/** A list of choices. Arrow keys move in it, and it holds still while it is used, so that a row can be hit. */
export class ChoiceList {
  /** What is on screen. */
  items = [];
  #usedAt = -Infinity;

  constructor(id) {
    for (const event of ["pointermove", "keydown", "wheel"]) on(id, event, () => (this.#usedAt = performance.now()));
    on(id, "keydown", moveByKeys);
  }

  offer(items) {
    if (performance.now() - this.#usedAt > LIST_HELD_MS) this.items = items;
  }

  release() {
    this.#usedAt = -Infinity;
  }
}

/** Changes a text, and keeps a selection that starts or ends in it. */
function patchText(node, text) {
  const selection = getSelection();
  const { anchorNode, anchorOffset, focusNode, focusOffset } = selection;
  const moved = (end, offset) => (end !== node ? offset : offset === node.length ? text.length : Math.min(offset, text.length));
  const ends = [anchorNode, moved(anchorNode, anchorOffset), focusNode, moved(focusNode, focusOffset)];
  const isSelected = !selection.isCollapsed && ends.includes(node);
  node.data = text;
  if (isSelected) selection.setBaseAndExtent(...ends);
}

/** Makes `node` like `model`. */
function patch(node, model) {
  if (node.nodeType === Node.TEXT_NODE) {
    if (node.data !== model.data) patchText(node, model.data);
    return;
  }
  for (const name of new Set([...node.getAttributeNames(), ...model.getAttributeNames()])) {
    const value = model.getAttribute(name);
    // The reader decides what is open.
    if (name === "open" || node.getAttribute(name) === value) continue;
    // The content policy refuses a style that is set as an attribute.
    if (name === "style") node.style.cssText = model.style.cssText;
    else if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  for (const event of EVENTS) node[`on${event}`] = model[`on${event}`];
  show(node, [...model.childNodes]);
}

const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

/**
 * Makes `parent` show `content`. A node stays in place if there is still one of its kind and its
 * `data-key`, so that a refresh keeps selected text, focus, scrolling and a click that has begun.
 */
export function show(parent, content) {
  const unused = new Map([...parent.childNodes].map((node) => [identity(node), []]));
  for (const node of parent.childNodes) unused.get(identity(node)).push(node);
  const nodes = [content].flat().filter(isShown).map((child) => {
    const model = child instanceof Node ? child : document.createTextNode(child);
    const node = unused.get(identity(model))?.shift();
    if (node) patch(node, model);
    return node ?? model;
  });
  for (const node of [...unused.values()].flat()) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

export const setText = (id, text) => show(byId(id), text || null);
