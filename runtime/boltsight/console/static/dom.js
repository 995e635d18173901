// A page is described anew whenever something changes, and only the differences reach the document. So the focus, the scrolling
// and what is being typed all stay. Text only ever becomes text nodes and attributes, so nobody's can become markup.

const SVG_TAGS = ["svg", "circle", "image", "line", "polyline", "rect", "text", "title"];
// These go by an element's present state, which its attributes do not tell.
const PROPERTIES = ["value", "checked"];
// By element: its attributes, and its children by key, as they were last rendered.
const attributesOf = new WeakMap(), childrenOf = new WeakMap();

/** Describes an element. With a `key`, it keeps its element when its list is reordered. `onshown` is called once, when it is new. */
export const h = (tag, attributes = {}, ...children) => ({ tag, attributes, children });

/** Children are descriptions, text, elements that look after themselves, or lists of them. Null and false are left out. */
export function render(parent, ...children) {
  const former = childrenOf.get(parent) ?? new Map();
  const nodes = new Map(keyed(children, "").map(([key, child]) => [key, nodeFor(child, former.get(key))]));
  for (const [key, node] of former) if (nodes.get(key) !== node && node.parentNode === parent) node.remove();
  let next = parent.firstChild;
  for (const node of nodes.values()) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
  childrenOf.set(parent, nodes);
  return parent;
}

/** An element of its own, from a description. */
export const made = (description) => nodeFor(description);

/** A child's key is its place in the nested lists, so one that comes or goes does not disturb the others. */
function keyed(child, path) {
  if (Array.isArray(child)) return child.flatMap((each, at) => keyed(each, `${path}/${each?.attributes?.key ?? at}`));
  if (child == null || child === false) return [];
  return [[`${path} ${child instanceof Node ? "element" : child.tag ?? "text"}`, child]];
}

function nodeFor(child, former) {
  if (child instanceof Node) return child;
  if (!child.tag) {
    if (former && former.data !== String(child)) former.data = child;
    return former ?? document.createTextNode(child);
  }
  const { tag, attributes, children } = child;
  const element = former ?? (SVG_TAGS.includes(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag));
  // A select can take its value only once it has its options.
  render(element, children);
  setAttributes(element, attributes);
  if (!former && attributes.onshown) requestAnimationFrame(() => attributes.onshown(element));
  return element;
}

function setAttributes(element, attributes) {
  const former = attributesOf.get(element) ?? {};
  for (const name of new Set([...Object.keys(former), ...Object.keys(attributes)])) {
    const value = attributes[name];
    if (name.startsWith("on")) element[name] = value ?? null;
    else if (PROPERTIES.includes(name) && element.tagName !== "OPTION") element[name] === value || (element[name] = value);
    else if (name === "key" || value === former[name]) continue;
    else if (value == null || value === false) element.removeAttribute(name);
    else element.setAttribute(name, value === true ? "" : value);
  }
  attributesOf.set(element, attributes);
}
