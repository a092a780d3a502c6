// The graph around one dataset, and the path of the field that was clicked.

import { get } from "./api.js";
import { chip, counted, doubts, empty, fill, h, how, link, table } from "./dom.js";
import { Graph } from "./graph.js";
import { heading, withSearch } from "./search.js";

const DEPTHS = ["1", "2", "3", "5", "10"];
const MOST_STEPS_LISTED = 100;
const OUTCOMES = { COMPLETE: "good", FAIL: "bad", ABORT: "warn" };

export async function lineageView(root, query, signal) {
  const { panel, chosen } = await withSearch(root, "lineage", query, signal);
  if (!panel) return;
  const depth = DEPTHS.includes(query.depth) ? query.depth : "3";
  let found;
  try {
    found = await get("page/graph", { ...chosen, depth }, signal);
  } catch (error) {
    return fill(panel, empty("This dataset cannot be shown", error.message));
  }
  const [dataset] = found.datasets;
  const details = h("div.details", { "aria-live": "polite" }, recentRuns(dataset));
  const graph = new Graph(found, pick);
  let picked;

  async function pick(place) {
    const wanted = (picked = JSON.stringify(place) === JSON.stringify(picked) ? undefined : place);
    if (!wanted) {
      graph.light();
      return fill(details, recentRuns(dataset));
    }
    const { namespace, name, field } = place;
    try {
      const steps = await get("page/path", { namespace, name, field }, signal);
      if (picked !== wanted) return;
      graph.light(place, steps);
      fill(details, path(place, steps));
    } catch (error) {
      fill(details, empty("This path cannot be shown", error.message));
    }
  }

  const keydown = (event) => event.key === "Escape" && picked && pick(picked);
  fill(
    panel,
    heading(dataset, depthChoice(chosen, depth)),
    h("div.canvas.scroll", { keydown }, graph.element),
    legend(found),
    details,
  );
  const own = graph.element.querySelector("[aria-current]");
  const frame = graph.element.parentElement;
  frame.scrollTo(
    own.offsetLeft - (frame.clientWidth - own.offsetWidth) / 2,
    own.offsetTop - Math.max(20, (frame.clientHeight - own.offsetHeight) / 2),
  );
  if (query.field) pick({ ...chosen, dropped: dataset.dropped, field: query.field });
  get("page/exposures", {}, signal).then((all) => graph.markExposed(all.exposures), console.warn);
}

function depthChoice(chosen, depth) {
  const option = (value) =>
    h(
      "a",
      { href: link("lineage", { ...chosen, depth: value }), "aria-current": value === depth && "true" },
      value,
    );
  return h("span.choice", { role: "group", "aria-label": "Depth" }, "Depth", DEPTHS.map(option));
}

function legend({ steps, complete }) {
  const hint = steps.length ? "Click a field to light its path." : "No lineage is known for it.";
  return h(
    "p.legend.quiet",
    {},
    h("span", {}, hint, !complete && " Only the nearest datasets and edges are drawn."),
    h("span", {}, h("i.direct"), "data"),
    h("span", {}, h("i.masking"), "masks"),
    h("span", {}, h("i.indirect"), "join, filter or sort"),
  );
}

function path(start, steps) {
  const named = ({ name, field }) => h("code", {}, name, field && ".", h("b", {}, field));
  const title = h("h3", {}, "Path of ", named(start));
  if (!steps.length) return [title, h("p.quiet", {}, "No edge leads to this field or from it.")];
  const rows = steps
    .slice(0, MOST_STEPS_LISTED)
    .map((step) => [named(step.source), named(step.target), [how(step), doubts(step)]]);
  const more = steps.length - rows.length;
  return [
    title,
    table("Path", ["From", "To", "How"], rows),
    more > 0 && h("p.quiet", {}, `${counted(more, "more step")} not listed`),
  ];
}

function recentRuns({ runs }) {
  const row = (run) => [
    run.time.slice(0, 19).replace("T", " "),
    chip(run.outcome, OUTCOMES[run.outcome]),
    h("code", {}, run.job),
    h("span.quiet", {}, run.run_id),
  ];
  if (!runs.length) return null;
  return [
    h("h3", {}, "Recent writes"),
    table("Recent writes", ["Time (UTC)", "Outcome", "Job", "Run"], runs.map(row)),
  ];
}
