// Putting content on screen, so that the reader keeps their place.

import { query, refreshControls, refreshLinks } from "./address.js";
import { h, patch } from "./dom.js";
import { focusContent, refreshStops } from "./keyboard.js";
import { recordScroll, restoreScroll } from "./scroll.js";

export function render(element, ...children) {
  recordScroll();
  const focused = document.activeElement;
  patch(element, ...children);
  if (!focused.isConnected) {
    const key = focused.dataset.key;
    const successor = key && element.querySelector(`[data-key="${CSS.escape(key)}"]`);
    if (successor) successor.focus({ preventScroll: true });
    else focusContent();
  }
  refreshLinks(element);
  refreshControls();
  refreshStops(element);
  restoreScroll();
}

// An element that shows `draw(query)`, again whenever the address changes.
export function fromAddress(draw, signal) {
  const element = h("div", {}, draw(query()));
  addEventListener("address", () => render(element, draw(query())), { signal });
  return element;
}
