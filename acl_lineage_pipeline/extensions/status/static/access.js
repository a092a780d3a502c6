// One dataset's fields by roles.

import { get } from "./api.js";
import { chip, empty, fill, h, link, table } from "./dom.js";
import { heading, withSearch } from "./search.js";

const TONES = { visible: "good", masked: "warn", partly: "accent", hidden: "plain" };

export async function accessView(root, query, signal) {
  const { panel, chosen } = await withSearch(root, "access", query, signal);
  if (!panel) return;
  try {
    const { dataset, grants } = await get("page/access", chosen, signal);
    const none = empty("No role is granted this dataset", "Its facts carry no role tags.");
    fill(panel, heading(dataset), grants.length ? grid(dataset, grants) : none);
  } catch (error) {
    fill(panel, empty("This dataset cannot be shown", error.message));
  }
}

function grid({ namespace, name, fields }, grants) {
  const types = new Map(fields.map((field) => [field.path, field.type]));
  const sights = grants.map((grant) => new Map(Object.entries(grant.fields)));
  const paths = new Set([...types.keys(), ...sights.flatMap((of) => [...of.keys()])]);
  const role = (grant) => [
    h("span.role", {}, grant.role),
    h("small", {}, [...grant.capabilities, ...(grant.row_filter ? ["row filter"] : [])].join(", ")),
  ];
  const row = (field) => [
    h("th", { scope: "row" }, h("a", { href: link("lineage", { namespace, name, field }) }, field)),
    h("span.quiet", {}, types.get(field)),
    ...sights.map((of) => of.has(field) && chip(of.get(field), TONES[of.get(field)])),
  ];
  return table("Roles by fields", ["Field", "Type", ...grants.map(role)], [...paths].map(row));
}
