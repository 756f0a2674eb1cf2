// Builds elements and brings the page into line with them. A string only ever becomes a text node.

/** @typedef {Node | string | null | undefined | false | Children} Child */
/** @typedef {Child[]} Children */
/** @typedef {Record<string, string | number | null | undefined | false>} Attributes */

/** @param {string} tag @param {Attributes} attributes @param {Children} children */
export const h = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

/** @param {string} tag @param {Attributes} attributes @param {Children} children */
export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** @param {Element} element @param {Attributes} attributes @param {Children} children @returns {Element} */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false && value != null) element.setAttribute(name, String(value));
  }
  for (const child of children) {
    if (Array.isArray(child)) fill(element, {}, child);
    else if (child) element.append(child);
  }
  return element;
}

/**
 * Makes `children` those of `parent`, changing only what differs, so that focus, scrolling and selection last.
 * @param {Element} parent @param {Children} children
 */
export const show = (parent, ...children) => morph(parent, h("div", {}, children));

/** @param {Element} shown @param {Element} wanted */
function morph(shown, wanted) {
  let old = shown.firstChild;
  for (const next of [...wanted.childNodes]) {
    if (!old || old.nodeName !== next.nodeName || key(old) !== key(next)) {
      // What has a key and is wanted further on stays, with the new one before it.
      const isKept = old && key(old) && [...wanted.children].some((it) => key(it) === key(old));
      shown.insertBefore(next, old);
      if (old && !isKept) old = remove(old);
      continue;
    }
    if (old instanceof Element && next instanceof Element) {
      for (const name of old.getAttributeNames()) if (!next.hasAttribute(name)) old.removeAttribute(name);
      for (const { name, value } of next.attributes)
        if (old.getAttribute(name) !== value) old.setAttribute(name, value);
      morph(old, next);
    } else if (old.nodeValue !== next.nodeValue) {
      old.nodeValue = next.nodeValue;
    }
    old = old.nextSibling;
  }
  while (old) old = remove(old);
}

/** @param {Node | null} node */
const key = (node) => (node instanceof Element ? node.getAttribute("data-key") : null);

/** @param {ChildNode} node @returns the node after it. */
function remove(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}
