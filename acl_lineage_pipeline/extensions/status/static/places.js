// Datasets, fields and roles as links.

import { to } from "./address.js";
import { h } from "./dom.js";
import { chip, joined } from "./parts.js";
import { jobName } from "./words.js";

export const DATASET = ["namespace", "name", "life"];
export const PICKED = ["field", "in_namespace", "in_name", "in_life"];
// The offsets of the lists below the graph.
export const LISTS = ["up", "down", "readers"];
// These say where a reader is within one dataset.
const WITHIN = [
  "unfolded",
  ...LISTS,
  "page",
  "changes",
  "scroll.graph",
  "scroll.grid",
  "scroll.page",
];

export const cleared = (keys) => Object.fromEntries(keys.map((key) => [key, null]));

export const idOf = ({ namespace, name, life }) => JSON.stringify([namespace, name, life ?? ""]);

// The changes to the address that choose a place.
export const choosing = ({ namespace, name, life, field }) => ({
  ...cleared([...PICKED, ...WITHIN]),
  ...{ namespace, name, life: life ?? null, field: field ?? null },
});

export const standing = ({ dropped, life }) =>
  (dropped && chip("dropped")) || (Boolean(life) && chip("as it was"));

export function placeLink(place, { view = "lineage", changes = {}, look = "place" } = {}, ...more) {
  const { namespace, name, field } = place;
  return h(
    `a.${look}`,
    to({ ...choosing(place), ...changes }, view),
    h("small", {}, namespace),
    h("code", {}, name, field && ".", h("b", {}, field)),
    standing(place),
    more,
  );
}

export const jobLink = (job, producer, job_namespace) =>
  h("a.link", to({ job, job_namespace, jobs: job }, "jobs"), h("code", {}, jobName(job, producer)));

// A finding under `only_in` is one for whoever reads the dataset, and has no role to link to.
export const roleLink = (role) =>
  role === "(anyone)" ? "anyone" : h("a.role", to({ role }, "roles"), role);

export const roleLinks = (roles) => joined(roles.map(roleLink), ", ");
