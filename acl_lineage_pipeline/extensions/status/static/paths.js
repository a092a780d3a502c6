// One side of the lineage as a list: a field's steps, or else the datasets.

import { only, to } from "./address.js";
import { h } from "./dom.js";
import { follow } from "./follow.js";
import { download } from "./handing.js";
import { doubts, joined, pager, table } from "./parts.js";
import { DATASET, LISTS, PICKED, cleared, jobLink, placeLink } from "./places.js";
import { counted, figure, fullName, how, moment } from "./words.js";

export function side(direction, signal) {
  const downstream = direction === "downstream";
  const [label, key] = downstream ? ["Downstream", "down"] : ["Upstream", "up"];
  const question = (now) => ({ ...only(now, [...DATASET, ...PICKED, "depth"]), downstream });
  const ask = (now) =>
    now.name && { ...question(now), offset: now[key], readers: downstream && now.readers };

  function draw(page, now) {
    const subject = fullName({ name: now.in_name ?? now.name, field: now.field });
    const count = `${page.at_least ? "over " : ""}${counted(page.total, now.field ? "step" : "dataset")}`;
    const nothing = `No edge leads ${downstream ? "from" : "to"} this ${now.field ? "field" : "dataset"}.`;
    const list = now.field
      ? table(label, ["From", "To", "How"], page.items.map(stepRow))
      : table(label, ["Dataset", "Steps away", "Edges", "Made by"], page.items.map(datasetRow));
    return [
      h(
        "div.heading",
        {},
        h("h3", {}, `${label} of `, h("code", {}, subject), h("span.quiet", {}, ` ${count}`)),
        page.total + page.readers.total > 0 && download("path", question(now)),
      ),
      page.total ? list : h("p.quiet", {}, nothing),
      pager(page, key),
      page.beyond_depth > 0 && goesOn(page.beyond_depth),
      readers(page.readers),
    ];
  }

  return follow("page/path", { ask, draw, secondary: true }, signal);
}

const goesOn = (places) =>
  h(
    "p.quiet.cut",
    {},
    `The path goes on past this depth at ${counted(places, "place")}. `,
    h("a.link", to({ ...cleared(LISTS), depth: "all" }), "Follow it to its end"),
  );

const stepRow = (step) => [
  placeLink(step.source),
  placeLink(step.target),
  [how(step), " ", doubts(step)],
];

const datasetRow = ({ place, distance, edges, jobs }) => [
  placeLink(place),
  figure(distance),
  figure(edges),
  jobs.length
    ? joined(
        jobs.map((job) => h("span", {}, "job ", jobLink(...job))),
        ", ",
      )
    : "definition",
];

function readers(page) {
  if (!page.total) return null;
  const label = "Jobs that only read";
  const row = (reader) => [
    jobLink(reader.job, "", reader.job_namespace),
    placeLink(reader.place),
    h("time", {}, moment(reader.time)),
  ];
  return [
    h("h4", {}, label),
    table(label, ["Job", "Reads", "Last read"], page.items.map(row)),
    pager(page, "readers"),
  ];
}
