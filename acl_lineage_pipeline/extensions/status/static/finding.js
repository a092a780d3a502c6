// The findings on one field, with the ways by which the data gets there.

import { h } from "./dom.js";
import { chip, doubts } from "./parts.js";
import { idOf, placeLink, roleLinks } from "./places.js";
import { counted, fullName, how, moment } from "./words.js";

const PROTECTIONS = {
  masked: "masked for",
  hidden: "hidden from",
  ungranted: "masked for others, and not granted to",
  protected: "protected by the policy from",
};

// `exposures` has one for each role, the strongest kind first.
export function finding(exposures) {
  const [{ exposed, kind }] = exposures;
  const roles = exposures.map(({ role }) => role);
  const [since] = exposures.flatMap((each) => each.since ?? []).sort();
  const any = (doubt) => exposures.some((each) => each[doubt]);
  const ways = Map.groupBy(exposures, (e) =>
    JSON.stringify([e.origin, e.protection, e.shared_source, e.path]),
  );
  const verb = roles.length === 1 ? " sees " : " see ";
  return h(
    "article.card.finding",
    { "data-key": idOf(exposed) + exposed.field },
    h(
      "h3",
      {},
      h("span", {}, roleLinks(roles), verb, h("code", {}, fullName(exposed)), " in the clear"),
      chip(kind, kind === "aggregate" ? "warn" : "bad"),
      doubts({ approximate: any("approximate"), truncated: any("truncated") }),
      since && h("time.quiet", {}, `since ${moment(since)}`),
    ),
    [...ways.values()].map(way),
    [...new Set(exposures.map(({ note }) => note))].map((note) => note && h("p.quiet", {}, note)),
  );
}

function way(alike) {
  const [{ origin, protection, steps_left_out: leftOut, shared_source, path }] = alike;
  const kept = `${PROTECTIONS[protection]} ${alike.map(({ role }) => role).join(", ")}`;
  const stop = (place, ...more) => placeLink(place, { look: "place.stop" }, more);
  const step = (found, arrow, place) =>
    h("li", {}, h("span.step", {}, h("span", {}, how(found), doubts(found)), arrow), stop(place));
  return h(
    "ol",
    {},
    h("li", {}, stop(origin, chip(kept, "warn"))),
    leftOut > 0 && h("li.quiet", {}, `… ${counted(leftOut, "step")}`),
    shared_source.map((found) => step(found, h("i.back"), found.source)),
    path.map((found) => step(found, h("i"), found.target)),
  );
}
