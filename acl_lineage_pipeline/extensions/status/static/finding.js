// The findings on one field, with the ways by which the data gets there.

import { h } from "./dom.js";
import { copyable } from "./handing.js";
import { chip, doubts } from "./parts.js";
import { idOf, jobLink, placeLink, roleLinks } from "./places.js";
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
    distinct(exposures, "note").map((note) => h("p.quiet", {}, note)),
    advice(exposures),
  );
}

const distinct = (items, key) => [...new Set(items.flatMap((item) => item[key] || []))];

// Whom to tell and what to do, about the findings on one field or about one unchecked place.
export function advice(items) {
  const entry = (term, values) => values.length > 0 && [h("dt", {}, term), h("dd", {}, values)];
  const lines = (key, draw) => distinct(items, key).map((value) => h("div", {}, draw(value)));
  return h(
    "dl.remedy",
    {},
    entry("Job", lines("job", (job) => jobLink(job))),
    entry("File", lines("file", (file) => h("code", {}, file))),
    entry("Owner", lines("owners", String)),
    entry("To clear it", lines("remedy", String)),
    entry("To accept it", lines("accept", (yaml) => copyable(`- ${yaml}`))),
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
