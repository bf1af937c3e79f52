// Building elements. Strings only ever become text nodes.

// Controls other than tab and newline, line separators, and the marks that reorder what follows them.
const UNSAFE = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]/g;

function visible(text) {
  return String(text).replaceAll("\r\n", "\n").replace(UNSAFE, (found) => {
    const code = found.charCodeAt(0);
    return code < 256 ? `\\x${code.toString(16).padStart(2, "0")}` : `\\u${code.toString(16)}`;
  });
}

function nodes(children) {
  const shown = children.flat(Infinity).filter((child) => child || child === 0);
  return shown.map((child) => (child instanceof Node ? child : document.createTextNode(visible(child))));
}

function build(create, selector, children) {
  const [tag, ...classes] = selector.split(".");
  const element = create(tag);
  if (classes.length) element.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  element.append(...nodes(children));
  return element;
}

/** h("p.class", {attribute: value, event: handler}, ...children) */
const h = (selector, ...children) => build((tag) => document.createElement(tag), selector, children);
const svg = (selector, ...children) =>
  build((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag), selector, children);

const drawnFrom = new WeakMap();

/** A live update must not take the keyboard away: an element with the same data-key gets it back. */
function keepingFocus(change) {
  const active = document.activeElement;
  change();
  if (active?.dataset.key && document.activeElement !== active) {
    document.querySelector(`[data-key="${CSS.escape(active.dataset.key)}"]`)?.focus({ preventScroll: true });
  }
}

/** Fill an element, unless it already shows this data. */
function draw(element, data, make) {
  const signature = JSON.stringify(data);
  if (drawnFrom.get(element) === signature) return;
  drawnFrom.set(element, signature);
  keepingFocus(() => element.replaceChildren(...nodes([make(data)])));
}

/** Give an element one child for each item, keeping those whose item has not changed. */
function drawEach(element, items, make) {
  const old = new Map([...element.children].map((child) => [drawnFrom.get(child), child]));
  const wanted = items.map((item) => {
    const signature = JSON.stringify(item);
    const child = old.get(signature) ?? make(item);
    old.delete(signature);
    drawnFrom.set(child, signature);
    return child;
  });
  keepingFocus(() => {
    const kept = new Set(wanted);
    for (const child of [...element.children]) if (!kept.has(child)) child.remove();
    wanted.forEach((child, at) => element.children[at] === child || element.insertBefore(child, element.children[at]));
  });
}

function button(label, click, attributes = {}) {
  return h("button", { type: "button", "data-key": `button ${label}`, click, ...attributes }, label);
}

/** A <details> whose body is made when it is first opened. `opened` remembers that across updates. */
function folded(opened, key, summary, body, kind = "fold") {
  const inside = h("div.inside");
  const fill = () => inside.hasChildNodes() || inside.append(...nodes([body()]));
  const toggle = () => (details.open ? (opened.add(key), fill()) : opened.delete(key));
  const details = h(`details.${kind}`, { open: opened.has(key), toggle }, h("summary", { "data-key": key }, summary), inside);
  if (opened.has(key)) fill();
  return details;
}

const emptyState = (title, ...advice) => h("div.empty", h("h2", title), advice.filter(Boolean).map((each) => h("p", each)));
