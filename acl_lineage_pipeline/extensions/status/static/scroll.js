// Scroll positions in the address: the page's, and that of each element with `data-scroll`.

import { note, query } from "./address.js";
import { on } from "./dom.js";

const SETTLING_MILLISECONDS = 200;
// Where we last saw or put each. Content that is still loading may keep it short of the address.
const known = new WeakMap();

const scrollers = () => [
  ["scroll.page", document.scrollingElement],
  ...[...document.querySelectorAll("[data-scroll]")].map((e) => [`scroll.${e.dataset.scroll}`, e]),
];

const position = (element) => `${Math.round(element.scrollLeft)}_${Math.round(element.scrollTop)}`;

function wasScrolled(element) {
  if (!known.has(element) || known.get(element) === position(element)) return false;
  // Higher than before and yet at the end: the content has shrunk, and the reader did nothing.
  const isAtEnd = element.scrollTop + element.clientHeight >= element.scrollHeight - 1;
  return !(isAtEnd && element.scrollTop + 1 < Number(known.get(element).split("_")[1]));
}

// Notes what the reader has scrolled.
export function recordScroll() {
  const moved = scrollers().filter(([, element]) => wasScrolled(element));
  for (const [, element] of moved) known.set(element, position(element));
  if (moved.length) note(Object.fromEntries(moved.map(([key, e]) => [key, position(e)])));
}

export function restoreScroll() {
  const now = query();
  for (const [key, element] of scrollers()) {
    const subject = element.dataset.scroll && element.querySelector("[data-reveal]");
    const [left, top] = (now[key] ?? "0_0").split("_").map(Number);
    if (subject && !now[key]) reveal(subject, element);
    else if (`${left}_${top}` !== position(element)) element.scrollTo({ left, top });
    known.set(element, position(element));
  }
}

// Brings `subject` to the middle, on each axis on which it is not in view.
function reveal(subject, scroller) {
  const [inner, outer] = [subject, scroller].map((element) => element.getBoundingClientRect());
  const shift = (start, end, size) =>
    inner[start] >= outer[start] && inner[end] <= outer[end] - 16
      ? 0
      : inner[start] - outer[start] - Math.max(0, (outer[size] - inner[size]) / 2);
  scroller.scrollBy(shift("left", "right", "width"), shift("top", "bottom", "height"));
}

// A click on a field unfolds and adds cards, so the old scroll position would show another place.
let clicked = null;
on("click", "[data-scroll] .field", (element) => {
  clicked = { key: element.dataset.key, box: element.getBoundingClientRect() };
});

// Scrolls the element that was last clicked back to where it stood on screen. Only the first
// drawing after the click does so; from then on the address decides again.
export function keepClickedInPlace(root) {
  if (!clicked) return;
  const { key, box } = clicked;
  clicked = null;
  const element = root.querySelector(`[data-scroll] [data-key="${CSS.escape(key)}"]`);
  if (!element) return;
  const [scroller, now] = [element.closest("[data-scroll]"), element.getBoundingClientRect()];
  scroller.scrollBy(now.left - box.left, now.top - box.top);
  known.set(scroller, position(scroller));
  note({ [`scroll.${scroller.dataset.scroll}`]: position(scroller) });
}

history.scrollRestoration = "manual";
let settling;
const whenSettled = () => {
  clearTimeout(settling);
  settling = setTimeout(recordScroll, SETTLING_MILLISECONDS);
};
addEventListener("scroll", whenSettled, { capture: true });
// A link must have the latest position before it is followed.
for (const type of ["click", "keydown"]) addEventListener(type, recordScroll, { capture: true });
