// One role across datasets.

import { only, to } from "./address.js";
import { h } from "./dom.js";
import { follow } from "./follow.js";
import { download } from "./handing.js";
import { asItWas, dayBox, empty, notice, pager, searchBox, sightChip, table } from "./parts.js";
import { cleared, placeLink } from "./places.js";
import { fromAddress } from "./render.js";
import { withSearch } from "./search.js";
import { counted, figure, rights } from "./words.js";

const ROLES = {
  path: "page/roles",
  keys: { text: "roles", offset: "roles_from", scroll: "roles" },
  label: "Search roles",
  noun: "role",
  none: "The catalog holds no role tags yet.",
  noMatch: "No role matches",
  hasChoice: (now) => now.role,
  isChosen: (role, now) => role === now.role,
  choose: (role) => ({ role, ...cleared(["page", "unknown", "scroll.page"]) }),
  show: (role) => h("code", {}, role),
};

const question = (now) => only(now, ["role", "text", "on"]);

export function rolesView(signal) {
  const ask = (now) => now.role && { ...question(now), offset: now.page, unknown: now.unknown };
  return withSearch(
    ROLES,
    [fromAddress(heading, signal), follow("page/role", { ask, draw }, signal)],
    signal,
  );
}

const heading = (now) =>
  Boolean(now.role) &&
  h(
    "div.heading",
    {},
    h("h2", {}, "Role ", h("code", {}, now.role)),
    h(
      "p",
      {},
      h("a.link", to({ role: now.role }, "exposures"), "Its exposures"),
      " · ",
      h("a.link", to({ role: now.role }, "changes"), "Its changes"),
    ),
    searchBox("Filter by dataset or field", "text", "page", "unknown"),
    dayBox("On", "on", "page", "unknown"),
    download("role", question(now)),
  );

function draw(page, now) {
  const inAccess = { view: "access", changes: only(now, ["role", "on"]) };
  const row = (grant) => [
    placeLink(grant, inAccess),
    rights(grant),
    fields(grant.clear, ([field]) => field),
    fields(grant.withheld, ([field, sight]) => `${field}: ${sight}`),
  ];
  const headings = ["Dataset", "Rights", "In the clear", "Not in the clear"];
  return [
    asItWas(now.on),
    h(
      "div",
      {},
      page.gaps.map((gap) => notice("warn", gap)),
    ),
    page.total ? h("p.quiet.advice", {}, counted(page.total, "dataset")) : noGrant(page, now),
    page.total > 0 && table("Datasets of the role", headings, page.items.map(row)),
    pager(page, "page", { "scroll.page": null }),
    page.unknown.total > 0 && unknown(page.unknown, inAccess),
  ];
}

function noGrant({ gaps }, now) {
  if (gaps.length) return empty("Unknown", "The catalog cannot tell what this role was granted.");
  if (now.text) return empty("No dataset of this role matches");
  return empty(
    now.on ? "This role had no grant then" : "This role has no grant now",
    h("a.link", to({ role: now.role }, "changes"), "See what it was granted, and until when"),
  );
}

const fields = ({ items, total }, label) => [
  items.map((field) => sightChip(field[1], label(field))),
  total > items.length && h("span.quiet", {}, `and ${figure(total - items.length)} more`),
];

function unknown(page, inAccess) {
  const label = "Datasets whose grants are unknown";
  return [
    h("h3", {}, label),
    h("p.quiet.advice", {}, "No fact says who may see these, so this role may."),
    table(
      label,
      ["Dataset", "Rights"],
      page.items.map((place) => [placeLink(place, inAccess), sightChip("unknown")]),
    ),
    pager(page, "unknown"),
  ];
}
