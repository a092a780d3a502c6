// The pieces that several views share.

import { bound, to } from "./address.js";
import { h } from "./dom.js";
import { figure, isDay } from "./words.js";

const SIGHT_TONES = { visible: "good", masked: "warn", partly: "accent", unknown: "bad" };
const OUTCOME_TONES = { COMPLETE: "good", FAIL: "bad", ABORT: "warn" };

export const empty = (title, ...explanation) =>
  h("div.empty", {}, h("strong", {}, title), h("p", {}, explanation));

export const notice = (tone, ...content) => h(`div.notice.${tone}`, {}, content);

export const chip = (text, tone = "plain", title) => h(`span.chip.${tone}`, { title }, text);

export const sightChip = (sight, text = sight) => chip(text, SIGHT_TONES[sight]);

export const outcomeChip = (outcome) => chip(outcome, OUTCOME_TONES[outcome]);

export const doubts = (marked) =>
  ["approximate", "truncated"].filter((doubt) => marked[doubt]).map((text) => chip(text, "warn"));

export const joined = (items, separator) =>
  items.flatMap((item, n) => (n ? [separator, item] : item));

// A word that long may break anywhere, or it would push the other columns out of sight.
const hasLongWord = (node) =>
  node instanceof Text ? /\S{25}/.test(node.data) : [...node.childNodes].some(hasLongWord);

// On a narrow screen each row becomes a block whose cells carry their headings, unless it is a `grid`.
export function table(label, headings, rows, { grid } = {}) {
  function cell(content, n) {
    if (content?.tagName === "TH") return content;
    const element = h("td", { "data-label": !grid && headings[n] }, content);
    if (hasLongWord(element)) element.className = "long";
    return element;
  }
  return h(
    grid ? "div.table.grid" : "div.table.rows",
    { role: "region", "aria-label": label, "data-arrows": "", "data-scroll": grid },
    h(
      "table",
      {},
      h(
        "thead",
        {},
        h(
          "tr",
          {},
          headings.map((heading) => h("th", { scope: "col" }, heading)),
        ),
      ),
      h(
        "tbody",
        {},
        rows.map((cells) => h("tr", {}, cells.map(cell))),
      ),
    ),
  );
}

// Where a page stands in its list, and the way to the others. `key` holds the offset in the address.
export function pager({ items, total, offset, size, at_least }, key, changes = {}) {
  if (!offset && items.length === total) return null;
  const last = Math.max(0, Math.ceil(total / size) - 1) * size;
  function step(label, sign, start) {
    const state = { "aria-label": label, "aria-disabled": start === offset && "true" };
    return h("a", { ...to({ ...changes, [key]: String(start) }), ...state }, sign);
  }
  const shown = items.length ? `${figure(offset + 1)}–${figure(offset + items.length)}` : "None";
  return h(
    "div.pager",
    { role: "group", "aria-label": "Pages", "data-arrows": "" },
    h("span.quiet", {}, `${shown} of ${at_least ? "over " : ""}${figure(total)}`),
    step("First page", "«", 0),
    step("Previous page", "‹", Math.min(last, Math.max(0, offset - size))),
    step("Next page", "›", Math.min(last, offset + size)),
    step("Last page", "»", last),
  );
}

// One of a few values of a key of the address. `options` are pairs of a value and its label.
export function choice(label, key, current, options, changes = {}) {
  const option = ([value, text]) =>
    h(
      "a",
      { ...to({ ...changes, [key]: value }), "aria-current": value === current && "true" },
      text,
    );
  return h(
    "span.choice",
    { role: "group", "aria-label": label, "data-arrows": "" },
    options.map(option),
  );
}

export const searchBox = (label, ...binding) =>
  h("input", { type: "search", placeholder: label, "aria-label": label, ...bound(...binding) });

export const dayBox = (label, ...binding) =>
  h(
    "label.quiet",
    {},
    label,
    h("input", { type: "date", max: "2261-12-31", ...bound(...binding) }),
  );

// Says which past moment a view shows, if `on` names one.
export function asItWas(on) {
  const time = isDay(on) ? `${on} 00:00 UTC` : on;
  const back = h("a.link", to({ on: null }), "Show it now");
  return time && notice("accent", `As it was at ${time}. `, back);
}
