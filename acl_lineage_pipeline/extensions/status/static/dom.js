// Building the page. Strings only ever become text nodes, so no name can turn into markup.

// `h("a.quiet", {href}, "text")`. A function among the attributes listens to that event.
export function h(tag, attributes = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  if (classes.length) element.className = classes.join(" ");
  for (const [key, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(key, value);
    else if (value !== false && value != null) element.setAttribute(key, value);
  }
  for (const node of nodes(children)) element.appendChild(node);
  return element;
}

// A child that is left out keeps its place as empty text, so `patch` finds the rest where they were.
const nodes = (children) =>
  children
    .flat(Infinity)
    .map((child) =>
      child instanceof Node ? child : new Text(child === false ? "" : (child ?? "")),
    );

// Makes `parent` hold these children by changing only what differs, which leaves a selection, the
// focus and scroll positions alone. Listeners are not carried over, so patched content has none.
// An element with another `data-key` is replaced; one with `data-drawn` keeps its children.
export function patch(parent, ...children) {
  const [existing, wanted] = [[...parent.childNodes], nodes(children)];
  wanted.forEach((node, n) => {
    const old = existing[n];
    if (!old) parent.append(node);
    else if (old.nodeName !== node.nodeName || old.dataset?.key !== node.dataset?.key) {
      old.replaceWith(node);
    } else if (!old.isEqualNode(node)) update(old, node);
  });
  for (const old of existing.slice(wanted.length)) old.remove();
}

function update(old, node) {
  if (old instanceof Text) {
    old.data = node.data;
    return;
  }
  for (const name of old.getAttributeNames())
    if (!node.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of node.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  if (!("drawn" in old.dataset)) patch(old, [...node.childNodes]);
}

// Listens for all elements that match `selector`, also those that come later.
export function on(type, selector, listener) {
  document.addEventListener(type, (event) => {
    const element = event.target.closest?.(selector);
    if (element) listener(element, event);
  });
}
