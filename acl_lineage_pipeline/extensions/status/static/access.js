// One dataset's fields by roles, now or on a date, and how that has changed.

import { only, to } from "./address.js";
import { changeTable } from "./changes.js";
import { h } from "./dom.js";
import { follow } from "./follow.js";
import { download } from "./handing.js";
import { asItWas, chip, dayBox, empty, notice, pager, sightChip, table } from "./parts.js";
import { choosing, roleLink } from "./places.js";
import { fromAddress } from "./render.js";
import { DATASETS, withSearch } from "./search.js";
import { rights } from "./words.js";

const NAME = ["namespace", "name"];

// A field that was picked on another card of the graph is not this dataset's.
const ownField = (now) => (now.in_name ? null : now.field);

export function accessView(signal) {
  const ask = (now) =>
    now.name && { ...only(now, [...NAME, "on"]), field: ownField(now), offset: now.page };
  const askChanges = (now) => now.name && { ...only(now, NAME), offset: now.changes };
  const panel = [
    fromAddress(heading, signal),
    follow("page/access", { ask, draw }, signal),
    follow("page/changes", { ask: askChanges, draw: history, secondary: true }, signal),
  ];
  return withSearch(DATASETS, panel, signal);
}

const heading = (now) =>
  Boolean(now.name) &&
  h(
    "div.heading",
    {},
    h("h2", {}, h("code", {}, now.name)),
    h("p.quiet", {}, now.namespace),
    dayBox("On", "on", "page"),
    download("access", only(now, [...NAME, "on"])),
  );

function draw(found, now) {
  return [
    asItWas(now.on),
    now.life &&
      !now.on &&
      notice("warn", "An earlier life keeps no grants. These are the name's today."),
    h(
      "div",
      {},
      found.gaps.map((gap) => notice("warn", gap)),
    ),
    found.grants.length
      ? [grid(found, now), pager(found, "page", { "scroll.grid": null })]
      : noGrants(found),
  ];
}

function noGrants({ dataset, unknown, gaps }) {
  if (!dataset && gaps.length)
    return empty("Unknown", "The catalog cannot tell who could see it then.");
  if (!dataset)
    return empty("It did not exist then", "The catalog had no fact on it at that time.");
  if (dataset.dropped) return empty("No role is granted this dataset", chip("dropped", "bad"));
  if (unknown) return empty("Its grants are unknown", "No fact has said which roles may see it.");
  const why = dataset.physical
    ? "Roles are granted virtual datasets only."
    : "Its definition has no role tags.";
  return empty("No role is granted this dataset", why);
}

function grid({ dataset: { namespace, name }, grants, items }, now) {
  // A reader who came from a role's view finds that role's column lit and in sight.
  const ofRole = (name, attributes, ...content) =>
    name === now.role ? h("span.marked", attributes, content) : content;
  const role = (grant) =>
    ofRole(grant.role, { "data-reveal": "" }, roleLink(grant.role), h("small", {}, rights(grant)));
  function row([field, type, sights]) {
    const state = field === ownField(now) && { "aria-current": "true", "data-reveal": "" };
    const link = h(
      "a",
      { ...to(choosing({ namespace, name, field }), "lineage"), ...state },
      field,
    );
    return [
      h("th", { scope: "row" }, link),
      h("span.quiet", {}, type),
      ...sights.map((sight, n) => ofRole(grants[n].role, {}, sight && sightChip(sight))),
    ];
  }
  return table("Roles by fields", ["Field", "Type", ...grants.map(role)], items.map(row), {
    grid: "grid",
  });
}

const history = (page) =>
  page.total > 0 && [
    h("h3", {}, "Changes"),
    changeTable(page, { datasets: false }),
    pager(page, "changes"),
  ];
