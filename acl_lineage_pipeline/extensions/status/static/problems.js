// What the status says is wrong now, and what went wrong in one component.

import { to } from "./address.js";
import { h } from "./dom.js";
import { notice } from "./parts.js";

export const cardKey = (kind, id) => `${kind}:${id}`;

// A component's errors, each as `{label, text, time, over}`. Not all have a time.
export function errorsOf(component) {
  const { last_error: text, last_error_time: time, last_error_over: over } = component;
  const { last_refusal: refusal, queue_full: full } = component;
  const nodes = Object.entries(component.nodes ?? {});
  const sender = refusal?.sender ? ` from ${refusal.sender}` : "";
  return [
    { label: "Queue full", text: full?.text },
    { label: over ? "Over" : "Error", text, time, over },
    { ...refusal, label: `${refusal?.over ? "Was refused" : "Refused"}${sender}`, text: refusal?.reason },
    ...nodes.map(([name, node]) => ({ label: `Error at ${name}`, text: node.last_error })),
    { label: "Reconcile failed", text: component.reconcile_error },
    { label: "Exposure is not checked", text: component.exposure_error },
    { label: "No status", text: component.status_error },
  ].filter((error) => error.text);
}

// Each problem, with a link to its component's card or to the dead letters.
export function problemList(status) {
  const inPictures = Object.values(status.pipelines).flatMap((pipeline) => pipeline.exporters);
  const hasCard = ({ kind, id }) =>
    kind === "exporters" ? inPictures.includes(id) : ["receivers", "processors"].includes(kind);
  const link = (key, text) => h("a", { ...to({}), "data-leads-to": key }, text);
  return h(
    "div",
    { role: "group", "aria-label": "Problems" },
    status.problems.map((problem) =>
      notice(
        "bad",
        problem.id && [`The ${problem.kind.slice(0, -1)} `, hasCard(problem) ? link(cardKey(problem.kind, problem.id), problem.id) : problem.id, ": "],
        problem.text,
        problem.code === "dead_letters" && [" ", link("dead-letters", "Show them")],
      ),
    ),
  );
}

addEventListener(
  "click",
  (event) => {
    const key = event.target.closest?.("[data-leads-to]")?.dataset.leadsTo;
    const place = key && document.querySelector(`[data-place="${CSS.escape(key)}"]`);
    if (!place) return;
    event.preventDefault();
    place.scrollIntoView({ block: "center" });
    place.focus({ preventScroll: true });
  },
);
