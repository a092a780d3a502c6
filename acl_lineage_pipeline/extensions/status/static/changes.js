// What began and ended in the catalog, newest first.

import { bound, only, to } from "./address.js";
import { h } from "./dom.js";
import { follow } from "./follow.js";
import { download } from "./handing.js";
import { chip, dayBox, empty, notice, pager, searchBox, table } from "./parts.js";
import { choosing, placeLink, roleLink } from "./places.js";
import { fromAddress } from "./render.js";
import { counted, isDay, moment } from "./words.js";

const TONES = {
  granted: "accent",
  shown: "accent",
  masked: "warn",
  hidden: "warn",
  revoked: "bad",
  dropped: "bad",
};

// The catalog takes a date for its start, but who picks a last day means all of it.
const question = (now) => ({
  ...only(now, ["since", "text", "role", "edges"]),
  until: isDay(now.until) ? `${now.until}T23:59:59.999999Z` : now.until,
});

export function changesView(signal) {
  const ask = (now) => ({ ...question(now), offset: now.page });
  return [fromAddress(heading, signal), follow("page/changes", { ask, draw }, signal)];
}

const heading = (now) =>
  h(
    "div.heading",
    {},
    h("h2", {}, "Changes"),
    h(
      "p",
      {},
      now.role && [
        "of ",
        roleLink(now.role),
        " · ",
        h("a.link", to({ role: null, page: null }), "All roles"),
      ],
    ),
    searchBox("Filter by dataset or field", "text", "page"),
    dayBox("Since", "since", "page"),
    dayBox("Until", "until", "page"),
    h("label.quiet", {}, h("input", { type: "checkbox", ...bound("edges", "page") }), "Edges too"),
    download("changes", question(now)),
  );

const draw = (page, now) => [
  // Without a start, it is no news that the catalog has one.
  h(
    "div",
    {},
    page.gaps.slice(now.since ? 0 : 1).map((gap) => notice("warn", gap)),
  ),
  h(
    "p.quiet.advice",
    {},
    `${counted(page.total, "change")}. Days are in UTC, and both are included. `,
    !now.since && page.gaps[0],
  ),
  page.unknown > 0 &&
    notice(
      "warn",
      `${counted(page.unknown, "dataset has", "datasets have")} unknown grants, so this role may have gained more. `,
      h("a.link", to(only(now, ["role", "text"]), "roles"), "See which"),
    ),
  page.total ? changeTable(page, { datasets: true }) : empty("No recorded change matches"),
  pager(page, "page", { "scroll.page": null }),
];

function detail({ change, before, after }) {
  if (before) return after ? `${before} → ${after}` : `was ${before}`;
  return after !== change && after;
}

export function changeTable({ items }, { datasets }) {
  function row(change) {
    const { time, field, role } = change;
    const then = to({ ...choosing(change), on: time }, "access");
    return [
      h("a.link", { ...then, title: "Access at that time" }, h("time", {}, moment(time))),
      chip(change.change.replace("_", " "), TONES[change.change]),
      datasets ? placeLink(change, { view: "access" }) : field && h("code", {}, field),
      role && roleLink(role),
      detail(change),
    ];
  }
  return table(
    "Changes",
    ["Time", "Change", datasets ? "Of" : "Field", "Role", "Detail"],
    items.map(row),
  );
}
