// A list, table or graph with `data-arrows` is one stop for Tab, and arrows move within it.

import { on } from "./dom.js";

const DIRECTIONS = { ArrowUp: [0, -1], ArrowDown: [0, 1], ArrowLeft: [-1, 0], ArrowRight: [1, 0] };

const items = (group) => [...group.querySelectorAll("a[href], button, summary")];

export function refreshStops(root = document) {
  for (const group of root.querySelectorAll("[data-arrows]")) setStop(group);
}

function setStop(group) {
  const all = items(group);
  const stop =
    all.find((item) => item === document.activeElement) ??
    all.findLast((item) => item.hasAttribute("aria-current")) ??
    all[0];
  for (const item of all) item.tabIndex = item === stop ? 0 : -1;
}

// The nearest item that way. One that is in line with `item` wins over one that is not.
function nextTo(item, all, [dx, dy]) {
  const here = item.getBoundingClientRect();
  const gap = (a, b, start, end) => Math.max(0, a[start] - b[end] + 1, b[start] - a[end] + 1);
  const [start, end, ...across] = dx
    ? ["left", "right", "top", "bottom"]
    : ["top", "bottom", "left", "right"];
  let [best, least] = [null, Infinity];
  for (const other of all) {
    const box = other.getBoundingClientRect();
    const ahead = dx + dy > 0 ? box[start] - here[end] : here[start] - box[end];
    const cost = ahead + (dx ? 1 : 100) * gap(here, box, ...across);
    if (other !== item && ahead > -2 && cost < least) [best, least] = [other, cost];
  }
  return best;
}

on("keydown", "[data-arrows]", (group, event) => {
  const [all, { key, target }] = [items(group), event];
  if (event.altKey || event.ctrlKey || event.metaKey || !all.includes(target)) return;
  if (!Object.hasOwn(DIRECTIONS, key) && key !== "Home" && key !== "End") return;
  const next = { Home: all[0], End: all.at(-1) }[key] ?? nextTo(target, all, DIRECTIONS[key]);
  if (!next) return; // the key then scrolls, as it would without us
  event.preventDefault();
  next.focus();
});

on("focusin", "[data-arrows]", setStop);

export function focusContent() {
  (document.querySelector(".panel") ?? document.querySelector("main")).focus({
    preventScroll: true,
  });
}

on("click", ".skip", focusContent);

// Not every browser empties a search box on Escape by itself.
on("keydown", "[type=search]", (box, { key }) => {
  if (key !== "Escape") return;
  box.value = "";
  box.dispatchEvent(new Event("input", { bubbles: true }));
});
