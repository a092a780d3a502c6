// Building the page. Strings only ever become text nodes, so no name can turn into markup.

export function h(tag, attributes = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  element.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(key, value);
    else if (value !== false && value != null) element.setAttribute(key, value);
  }
  fill(element, ...children);
  return element;
}

export function fill(element, ...children) {
  const shown = children.flat(Infinity).filter((child) => child !== false && child != null);
  element.replaceChildren(...shown);
}

export function svg(name, attributes = {}) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  return element;
}

// A curve from the right side of one element to the left side of another.
export function curve(canvas, from, to) {
  const origin = canvas.getBoundingClientRect();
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

export function table(label, headings, rows) {
  return h(
    "div.table",
    { tabindex: 0, role: "region", "aria-label": label },
    h(
      "table",
      {},
      h("thead", {}, h("tr", {}, headings.map((heading) => h("th", { scope: "col" }, heading)))),
      h("tbody", {}, rows.map((cells) => h("tr", {}, cells.map(cell)))),
    ),
  );
}

const cell = (content) => (content?.tagName === "TH" ? content : h("td", {}, content));

export const empty = (title, ...explanation) =>
  h("div.empty", {}, h("strong", {}, title), h("p", {}, explanation));

export const chip = (text, tone = "plain") => h(`span.chip.${tone}`, {}, text);

export const figure = (number) => Number(number ?? 0).toLocaleString("en");

export const counted = (number, noun) => `${figure(number)} ${noun}${number === 1 ? "" : "s"}`;

export const link = (view, query) => `#${view}?${new URLSearchParams(query)}`;

export function how(step) {
  const words = { IDENTITY: "copy", AGGREGATION: "aggregate", GROUP_BY: "grouping" };
  const word = Object.hasOwn(words, step.subtype)
    ? words[step.subtype]
    : (step.subtype || step.type || "read").toLowerCase();
  const maker = step.job === null ? "definition" : `job ${step.job}`;
  return `${word}${step.masking ? " (masks)" : ""} by ${maker}`;
}

export const doubts = (marked) =>
  ["approximate", "truncated"].filter((doubt) => marked[doubt]).map((text) => chip(text, "warn"));
