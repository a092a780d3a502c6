// The graph around one dataset, with the lists of what is upstream and downstream.

import { go, only, query } from "./address.js";
import { h } from "./dom.js";
import { follow } from "./follow.js";
import { graph, wireUp } from "./graph.js";
import { chip, choice, notice, outcomeChip, table } from "./parts.js";
import { side } from "./paths.js";
import { DATASET, LISTS, PICKED, cleared, jobLink } from "./places.js";
import { render } from "./render.js";
import { keepClickedInPlace } from "./scroll.js";
import { DATASETS, withSearch } from "./search.js";
import { unjoinedName } from "./unjoined.js";
import { moment } from "./words.js";

const DEPTHS = ["1", "2", "3", "5", "10", "all"];
const MOST_UNJOINED = 3;

export function lineageView(signal) {
  const ask = (now) => now.name && only(now, [...DATASET, ...PICKED, "depth", "unfolded"]);
  const runs = h("div.runs");
  let redrawWires = () => {};

  function after(element, found) {
    keepClickedInPlace(element);
    (redrawWires = () => wireUp(element, found))();
    render(runs, recentRuns(found.dataset.runs));
  }

  function onKey({ key, target }) {
    if (key !== "Escape" || target.matches("input") || !query().field) return;
    go(cleared([...PICKED, ...LISTS]));
  }

  addEventListener("resize", () => redrawWires(), { signal });
  addEventListener("keydown", onKey, { signal });
  const drawing = follow("page/graph", { ask, draw, after }, signal);
  const sides = h("div.sides", {}, side("upstream", signal), side("downstream", signal));
  return withSearch(DATASETS, [drawing, sides, runs], signal);
}

function draw(found, now) {
  const depths = DEPTHS.map((depth) => [depth, depth]);
  const changes = cleared([...LISTS, "scroll.graph"]);
  return [
    heading(
      found,
      h("span.quiet", {}, "Depth"),
      choice("Depth", "depth", now.depth ?? "3", depths, changes),
    ),
    h("div", {}, warnings(found)),
    graph(found, Boolean(now.unfolded)),
    legend(found),
  ];
}

function heading({ dataset, cards: [{ place }] }, ...controls) {
  const kind = `${dataset.physical ? "physical" : "virtual"} ${dataset.type}`;
  const sources = dataset.sources.map((source) => `, attached as ${source.alias}`);
  const ended = place.dropped ? "an earlier life, since dropped" : "as it was before it changed";
  return h(
    "div.heading",
    {},
    h("h2", {}, h("code", {}, dataset.name)),
    place.life ? chip(ended, "warn") : chip(kind.toLowerCase().replace("_", " ")),
    !place.life && Boolean(place.dropped) && chip("dropped", "bad"),
    h("p.quiet", {}, dataset.namespace, sources),
    controls,
  );
}

const warnings = ({ no_such_field, every_step_lit, marks, unjoined }) => [
  !every_step_lit && notice("warn", "Only the nearest steps are lit. The lists below go on."),
  no_such_field && notice("bad", h("b", {}, "No such field: "), no_such_field),
  marks === "pending" &&
    notice("warn", "Exposures are still being checked, so none is marked yet."),
  marks.error && notice("bad", `Exposures cannot be checked, so none is marked: ${marks.error}`),
  marks.behind &&
    notice("warn", "The catalog has changed since exposures were checked; marks may lag."),
  unjoined.slice(0, MOST_UNJOINED).map((pair) => notice("warn", unjoinedName(pair))),
];

function legend({ wires, every_wire }) {
  const hint = wires.length ? "Click a field to light its path." : "No lineage is known for it.";
  return h(
    "p.legend.quiet",
    {},
    h(
      "span",
      {},
      hint,
      !every_wire && " Not every edge is drawn; a field's path has all of its own.",
    ),
    h("span", {}, h("i.direct"), "data"),
    h("span", {}, h("i.masking"), "masks"),
    h("span", {}, h("i.indirect"), "join, filter or sort"),
    h("span", {}, h("i.tables"), "table-level: columns unknown"),
  );
}

function recentRuns(runs) {
  const row = (run) => [
    h("time", {}, moment(run.time)),
    outcomeChip(run.outcome),
    jobLink(run.job, run.producer, run.job_namespace),
    h("span.quiet", {}, run.run_id),
  ];
  if (!runs.length) return null;
  return [
    h("h3", {}, "Recent writes"),
    table("Recent writes", ["Time", "Outcome", "Job", "Run"], runs.map(row)),
  ];
}
