// One side of the lineage as a list: a field's path, or else the dataset's neighbours.

import { only } from "./address.js";
import { h } from "./dom.js";
import { follow } from "./follow.js";
import { doubts, pager, table } from "./parts.js";
import { DATASET, PICKED, placeLink } from "./places.js";
import { counted, figure, fullName, how, jobName, moment } from "./words.js";

export function side(direction, signal) {
  const downstream = direction === "downstream";
  const [label, key] = downstream ? ["Downstream", "down"] : ["Upstream", "up"];
  const ask = (now) =>
    now.name && { ...only(now, [...DATASET, ...PICKED, "depth"]), offset: now[key], downstream };

  function draw(page, now) {
    const subject = fullName({ name: now.in_name ?? now.name, field: now.field });
    const count = `${page.at_least ? "over " : ""}${counted(page.total, now.field ? "step" : "dataset")}`;
    const nothing = `No edge leads ${downstream ? "from" : "to"} this ${now.field ? "field" : "dataset"}.`;
    const list = now.field
      ? table(label, ["From", "To", "How"], page.items.map(stepRow))
      : table(label, ["Dataset", "Edges", "Made by"], page.items.map(neighbourRow));
    return [
      h("h3", {}, `${label} of `, h("code", {}, subject), h("span.quiet", {}, ` ${count}`)),
      page.total ? list : h("p.quiet", {}, nothing),
      pager(page, key),
      page.beyond_depth > 0 &&
        h(
          "p.quiet.cut",
          {},
          `The path goes on past this depth at ${counted(page.beyond_depth, "place")}.`,
        ),
      readers(page),
    ];
  }

  return follow("page/path", { ask, draw, secondary: true }, signal);
}

const stepRow = (step) => [
  placeLink(step.source),
  placeLink(step.target),
  [how(step), " ", doubts(step)],
];

const neighbourRow = ({ place, edges, jobs }) => [
  placeLink(place),
  figure(edges),
  jobs.map((job) => `job ${jobName(...job)}`).join(", ") || "definition",
];

function readers({ readers: latest, more_readers: more }) {
  if (!latest.length) return null;
  const label = "Jobs that only read the dataset";
  const row = (reader) => [
    h("code", {}, reader.job),
    reader.job_namespace,
    h("time", {}, moment(reader.time)),
  ];
  return [
    h("h4", {}, label),
    table(label, ["Job", "Namespace", "Last read"], latest.map(row)),
    more > 0 &&
      h("p.quiet", {}, `${figure(more)} earlier ones are in acl-lineage lineage --downstream.`),
  ];
}
