// Builds elements, and brings the page in line with them. No string is ever parsed as markup.

/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: never) => unknown)>} Attributes */

/** The names of each element's handlers, such as "onclick". @type {WeakMap<Element, string[]>} */
const handlers = new WeakMap();

/** @param {Child} child @returns {Node[]} */
function nodesOf(child) {
  if (Array.isArray(child)) return child.flatMap(nodesOf);
  if (child instanceof Node) return [child];
  return child || child === 0 ? [new Text(String(child))] : [];
}

/** @template {Element} E @param {E} element @param {Attributes} attributes @param {Child[]} children */
function fill(element, attributes, children) {
  const names = [];
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") {
      Reflect.set(element, name, value);
      names.push(name);
    } else if (value !== false && value !== null && value !== undefined) {
      element.setAttribute(name, value === true ? "" : String(value));
    }
  }
  handlers.set(element, names);
  for (const node of nodesOf(children)) element.append(node);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} T
 * @param {T} tag @param {Attributes} attributes @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/** @param {string} tag @param {Attributes} attributes @param {Child[]} children */
export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** @param {Node} node */
const keyOf = (node) => (node instanceof Element ? node.getAttribute("data-key") : null);

/** @param {Node} node @param {Node} wanted */
function update(node, wanted) {
  if (!(node instanceof Element && wanted instanceof Element)) {
    if (node.nodeValue !== wanted.nodeValue) node.nodeValue = wanted.nodeValue;
    return;
  }
  for (const name of node.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  const names = handlers.get(wanted) ?? [];
  for (const name of [...(handlers.get(node) ?? []), ...names]) Reflect.set(node, name, Reflect.get(wanted, name));
  handlers.set(node, names);
  render(node, [...wanted.childNodes]);
}

/**
 * Gives an element these children. What is there already is changed in place, so that focus, selection and scrolling
 * outlast a redraw. Children that come, go or move need a "data-key".
 * @param {Element} parent @param {Child[]} children
 */
export function render(parent, ...children) {
  const keyed = new Map([...parent.children].map((node) => [keyOf(node), node]));
  const unkeyed = [...parent.childNodes].filter((node) => keyOf(node) === null);
  const nodes = nodesOf(children).map((wanted) => {
    const key = keyOf(wanted);
    const node = key === null ? unkeyed.shift() : keyed.get(key);
    keyed.delete(key);
    if (node?.nodeName !== wanted.nodeName || node === wanted) return wanted;
    update(node, wanted);
    return node;
  });

  const kept = new Set(nodes);
  for (const node of [...parent.childNodes]) {
    if (!kept.has(node)) node.remove();
  }
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}
