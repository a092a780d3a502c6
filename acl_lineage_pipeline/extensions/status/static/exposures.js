// Where a role sees in the clear what is kept from it elsewhere.

import { get } from "./api.js";
import { chip, counted, doubts, empty, figure, fill, h, how, link } from "./dom.js";

export async function exposuresView(root, _query, signal) {
  fill(root, h("p.quiet", {}, "Following the lineage…"));
  const { count, exposures, roles } = await get("page/exposures", {}, signal);
  if (!roles) {
    return fill(root, empty("Nothing to check", "The catalog holds no role tags yet."));
  }
  if (!count) {
    const explanation = `Masked and hidden fields were followed for ${counted(roles, "role")}.`;
    return fill(root, empty("No exposure found", explanation));
  }
  const note =
    count > exposures.length
      ? `The first ${figure(exposures.length)}; acl-lineage exposure lists them all.`
      : "Masked or hidden data that the same role can read somewhere else";
  fill(
    root,
    h("div.heading", {}, h("h2", {}, counted(count, "exposure")), h("p.quiet", {}, note)),
    exposures.map(finding),
  );
}

const named = ({ name, field }) => (field ? `${name}.${field}` : name);

function finding(exposure) {
  const { role, origin, exposed } = exposure;
  const kept = `${exposure.protection === "masked" ? "masked for" : "hidden from"} ${role}`;
  const step = (found, arrow, place) =>
    h("li", {}, h("span.step", {}, h("span", {}, how(found), doubts(found)), arrow), stop(place));
  return h(
    "article.card.finding",
    {},
    h(
      "h3",
      {},
      h("span", {}, h("b", {}, role), " sees ", h("code", {}, named(exposed)), " in the clear"),
      chip(exposure.kind, exposure.kind === "aggregate" ? "warn" : "bad"),
      doubts(exposure),
    ),
    h(
      "ol",
      {},
      h("li", {}, stop(origin, chip(kept, "warn"))),
      exposure.steps_left_out > 0 && h("li.quiet", {}, `… ${exposure.steps_left_out} steps`),
      exposure.shared_source.map((found) => step(found, h("i.back"), found.source)),
      exposure.path.map((found) => step(found, h("i"), found.target)),
    ),
  );
}

function stop({ namespace, name, field, dropped }, ...more) {
  return h(
    "a.stop",
    { href: link("lineage", { namespace, name, field }) },
    h("small", {}, namespace),
    h("code", {}, name, field && ".", h("b", {}, field)),
    dropped && chip("dropped"),
    more,
  );
}
