// One job: what it reads and writes, who owns it, and its recent runs.

import { h } from "./dom.js";
import { follow } from "./follow.js";
import { outcomeChip, table } from "./parts.js";
import { placeLink } from "./places.js";
import { withSearch } from "./search.js";
import { moment } from "./words.js";

const JOBS = {
  path: "page/jobs",
  keys: { text: "jobs", offset: "jobs_from", scroll: "jobs" },
  label: "Search jobs",
  noun: "job",
  none: "The catalog knows no job yet.",
  noMatch: "No job matches",
  hasChoice: (now) => now.job,
  isChosen: ({ namespace, name }, now) =>
    name === now.job && namespace === (now.job_namespace ?? namespace),
  choose: ({ namespace, name }) => ({ job: name, job_namespace: namespace }),
  show: ({ namespace, name }) => [h("code", {}, name), h("small", {}, namespace)],
};

export function jobsView(signal) {
  const ask = (now) => now.job && { name: now.job, namespace: now.job_namespace };
  return withSearch(JOBS, follow("page/job", { ask, draw }, signal), signal);
}

const draw = (job) => [
  h(
    "div.heading",
    {},
    h("h2", {}, "Job ", h("code", {}, job.name)),
    h("p.quiet", {}, job.namespace),
  ),
  about(job.details ?? {}),
  h("div.sides", {}, datasets("Inputs", job.inputs), datasets("Outputs", job.outputs)),
  h("h3", {}, "Recent runs"),
  job.last_read && h("p.advice", {}, `It last read without writing at ${moment(job.last_read)}.`),
  job.runs.length
    ? table("Recent runs", ["Time", "Outcome", "Run"], job.runs.map(runRow))
    : !job.last_read && h("p.quiet", {}, "None of its runs is kept."),
];

function about({ description, owners, source }) {
  const file = source && [source.path || source.url, source.repository].filter(Boolean);
  const line = (label, text) => h("p", {}, h("span.quiet", {}, `${label} `), text || "not stated");
  return [
    h("p.advice", {}, description),
    line("Owners", owners?.map(({ name }) => name).join(", ")),
    line("Source file", file?.length > 0 && h("code", {}, file.join(" in "))),
  ];
}

const datasets = (label, places) =>
  h(
    "div",
    {},
    h("h3", {}, label),
    places.length
      ? table(
          label,
          ["Dataset"],
          places.map((place) => [placeLink(place)]),
        )
      : h("p.quiet", {}, "None is known."),
  );

const runRow = (run) => [
  h("time", {}, moment(run.time)),
  outcomeChip(run.outcome),
  h("span.quiet", {}, run.run_id),
];
