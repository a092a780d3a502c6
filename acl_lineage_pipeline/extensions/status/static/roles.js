// One role across datasets.

import { to } from "./address.js";
import { h } from "./dom.js";
import { follow } from "./follow.js";
import { download } from "./handing.js";
import { empty, pager, searchBox, sightChip, table } from "./parts.js";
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
  choose: (role) => ({ role, ...cleared(["page", "scroll.page"]) }),
  show: (role) => h("code", {}, role),
};

export function rolesView(signal) {
  const ask = ({ role, text, page }) => role && { role, text, offset: page };
  return withSearch(
    ROLES,
    [fromAddress(heading, signal), follow("page/role", { ask, draw }, signal)],
    signal,
  );
}

const heading = ({ role }) =>
  Boolean(role) &&
  h(
    "div.heading",
    {},
    h("h2", {}, "Role ", h("code", {}, role)),
    h(
      "p",
      {},
      h("a.link", to({ role }, "exposures"), "Its exposures"),
      " · ",
      h("a.link", to({ role }, "changes"), "Its changes"),
    ),
    searchBox("Filter its datasets", "text", "page"),
    download("role", { role }),
  );

function draw(page) {
  if (!page.total) return empty("No dataset of this role matches");
  return [
    h("p.quiet.advice", {}, counted(page.total, "dataset")),
    table(
      "Datasets of the role",
      ["Dataset", "Rights", "Fields", "Not in the clear"],
      page.items.map(row),
    ),
    pager(page, "page", { "scroll.page": null }),
  ];
}

const row = (grant) => [
  placeLink(grant, { view: "access" }),
  rights(grant),
  Object.entries(grant.counts).map(([sight, count]) =>
    sightChip(sight, `${figure(count)} ${sight}`),
  ),
  [
    grant.kept.map(([field, sight]) => sightChip(sight, `${field}: ${sight}`)),
    grant.more_kept > 0 && h("span.quiet", {}, `and ${figure(grant.more_kept)} more`),
  ],
];
