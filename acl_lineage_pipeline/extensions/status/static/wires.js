// Curves between elements, on an SVG sheet that lies under them.

import { patch } from "./dom.js";

function svg(name, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.append(...children);
  return element;
}

export const sheet = () => svg("svg", { class: "wires", "aria-hidden": true, "data-drawn": "" });

// Each wire runs from the right side of its `from` to the left side of its `to`.
export function connect(onSheet, wires) {
  const origin = onSheet.getBoundingClientRect();
  const path = ({ from, to, look, title }) =>
    svg("path", { d: curve(origin, from, to), class: look }, title ? svg("title", {}, title) : "");
  patch(onSheet, wires.map(path));
}

function curve(origin, from, to) {
  const [a, b] = [from, to].map((element) => element.getBoundingClientRect());
  const [y1, y2] = [a, b].map((box) => box.top + box.height / 2 - origin.top);
  const x1 = a.right - origin.left;
  if (Math.abs(a.left - b.left) < 4) {
    const spread = y1 === y2 ? 14 : 0;
    return `M${x1} ${y1}C${x1 + 34} ${y1 - spread} ${x1 + 34} ${y2 + spread} ${x1} ${y2}`;
  }
  const x2 = b.left - origin.left;
  const bend = Math.min(120, Math.max(24, Math.abs(x2 - x1) / 2));
  return `M${x1} ${y1}C${x1 + bend} ${y1} ${x2 - bend} ${y2} ${x2} ${y2}`;
}
