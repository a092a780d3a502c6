// The address, `#view?key=value`, holds all that is on screen. Views are drawn from it alone.

import { on } from "./dom.js";

// What a reader has chosen stays chosen in another view.
const SHARED = [
  ...["namespace", "name", "life", "field", "in_namespace", "in_name", "in_life"],
  ...["depth", "search", "list", "scroll.list"],
];
const TYPING_MILLISECONDS = 150;

export const viewName = () => location.hash.slice(1).split("?")[0];

export const query = () =>
  Object.fromEntries(new URLSearchParams(location.hash.replace(/^[^?]*/, "")));

// Without the members that say nothing.
export const compact = (values) =>
  Object.fromEntries(Object.entries(values).filter(([, value]) => value));

export const only = (values, keys) => compact(Object.fromEntries(keys.map((k) => [k, values[k]])));

// Today's address with these changes. With a `view`, it starts from what views share.
function changed(changes, view, now = query()) {
  const values = compact({ ...(view ? only(now, SHARED) : now), ...changes });
  const search = String(new URLSearchParams(values));
  return `#${view ?? viewName()}${search && "?"}${search}`;
}

// The attributes of a link. `refreshLinks` gives it its `href`, and keeps that up with the address.
export const to = (changes, view) => ({ href: "#", "data-to": JSON.stringify([changes, view]) });

export function refreshLinks(root = document) {
  const now = query();
  for (const link of root.querySelectorAll("a[data-to]")) {
    link.setAttribute("href", changed(...JSON.parse(link.dataset.to), now));
  }
}

export function go(changes, view) {
  location.hash = changed(changes, view);
}

// Changes the address without a step in the history, and without drawing anything.
export function note(changes) {
  history.replaceState(null, "", changed(changes));
  refreshLinks();
}

export const announce = () => dispatchEvent(new Event("address"));

// The attributes of a control that shows one key of the address. A new value clears `resets`.
export const bound = (key, ...resets) => ({ "data-bound": key, "data-resets": resets.join(" ") });

export function refreshControls() {
  const now = query();
  for (const control of document.querySelectorAll("[data-bound]")) {
    const value = now[control.dataset.bound] ?? "";
    // The address may have a time where the control has only a day.
    const shown = control.type === "date" ? value.slice(0, 10) : value;
    if (control.type === "checkbox") control.checked = Boolean(value);
    else if (control.value !== shown) control.value = shown;
  }
}

let typing;
on("input", "[data-bound]", ({ dataset, type, checked, value }) => {
  const cleared = Object.fromEntries(dataset.resets.split(" ").map((key) => [key, null]));
  note({ ...cleared, [dataset.bound]: type === "checkbox" ? checked && "1" : value });
  clearTimeout(typing);
  typing = setTimeout(announce, TYPING_MILLISECONDS);
});
