// Where a role sees in the clear what is kept from it elsewhere, and where the facts cannot tell.

import { bound, only, to } from "./address.js";
import { h } from "./dom.js";
import { advice, finding } from "./finding.js";
import { follow } from "./follow.js";
import { download } from "./handing.js";
import { chip, choice, empty, notice, pager, searchBox, table } from "./parts.js";
import { cleared, placeLink, roleLinks } from "./places.js";
import { unjoinedName } from "./unjoined.js";
import { counted, figure } from "./words.js";

const FILTERS = ["text", "role", "kind"];
const KINDS = ["copy", "transformation", "aggregate"];
const LISTS = new Map([
  ["findings", { tab: (n) => counted(n, "exposure"), draw: findings }],
  ["unchecked", { tab: (n) => `${figure(n)} unchecked`, draw: unchecked }],
  ["accepted", { tab: (n) => `${figure(n)} accepted`, draw: accepted }],
  ["unjoined", { tab: (n) => `${counted(n, "name")} not joined`, draw: unjoined }],
]);

export function exposuresView(signal) {
  const ask = (now) => ({ ...only(now, [...FILTERS, "show"]), offset: now.page });
  return follow("page/exposures", { ask, draw }, signal);
}

function draw(found, now) {
  const show = now.show ?? "findings";
  const tabs = [...LISTS].map(([name, { tab }]) => [name, tab(found.counts[name])]);
  const isFiltered = FILTERS.some((key) => now[key]);
  const noMatch = empty(
    "Nothing here matches",
    show === "findings" && [doubt(found.counts), " "],
    h("a.link", to(cleared(FILTERS)), "Clear the filters"),
  );
  return [
    h(
      "div.heading",
      {},
      h("p.tabs", {}, choice("Lists", "show", show, tabs, { page: null })),
      searchBox("Filter by dataset or field", "text", "page"),
      select("role", "All roles", [...new Set([...found.roles, now.role].filter(Boolean))]),
      select("kind", "All kinds", KINDS),
      download("exposures", only(now, [...FILTERS, "show"])),
    ),
    h("div", {}, warnings(found)),
    h("div.list", {}, isFiltered && !found.total ? noMatch : LISTS.get(show).draw(found)),
    pager(found, "page", { "scroll.page": null }),
  ];
}

const select = (key, all, values) =>
  h(
    "select",
    { "aria-label": `Filter by ${key}`, ...bound(key, "page") },
    h("option", { value: "" }, all),
    values.map((value) => h("option", { value }, value)),
  );

const warnings = ({ behind, notices }) => [
  behind &&
    notice("warn", "The catalog has changed since this check. The next one follows by itself."),
  notices.map(({ problem, entry, field }) =>
    notice(
      "warn",
      `The policy's entry for ${field} (${entry}) ${problem === "expired" ? "has expired" : "matches nothing"}.`,
    ),
  ),
];

const doubt = ({ unchecked }) =>
  unchecked > 0 &&
  h("a.link", to({ show: "unchecked" }), `${counted(unchecked, "place")} could not be checked.`);

function findings({ items, total, roles, counts, is_blind }) {
  if (total) {
    const about = `On ${counted(total, "field")}: withheld data that the same role can read somewhere else.`;
    return [h("p.quiet.advice", {}, about), h("div", { "data-arrows": "" }, items.map(finding))];
  }
  if (is_blind) return empty("Nothing to check", "The catalog holds no role tags yet.");
  return empty(
    counts.unchecked ? "No exposure found, but the check is not complete" : "No exposure found",
    roles.length
      ? `Withheld fields were followed for ${counted(roles.length, "role")}. `
      : "The catalog holds no role tags, so only the policy was checked. ",
    doubt(counts),
  );
}

const where = (place) => (place.name ? placeLink(place) : "The whole catalog");

function unchecked({ items, total }) {
  if (!total)
    return empty(
      "Nothing is unchecked",
      "The facts tell who sees each place that withheld data reaches.",
    );
  const row = (each) => [where(each.place), roleLinks(each.roles), each.detail, advice([each])];
  return table(
    "Unchecked places",
    ["Place", "Roles", "Why", "What would settle it"],
    items.map(row),
  );
}

function accepted({ items, total }) {
  if (!total)
    return empty("Nothing is accepted", "The catalog exporter's policy file can accept findings.");
  const row = ({ place, roles, kind, reason, until }) => [
    where(place),
    roleLinks(roles),
    chip(kind),
    reason,
    until,
  ];
  return table("Accepted findings", ["Place", "Roles", "Kind", "Reason", "Until"], items.map(row));
}

function unjoined({ items, total }) {
  if (!total)
    return empty(
      "No name is left unjoined",
      "No other producer's dataset looks like one of the node's.",
    );
  return h(
    "div",
    { "data-arrows": "" },
    items.map((pair) => h("article.card.finding", {}, unjoinedName(pair))),
  );
}
