// Each pipeline as a picture with its live counts, then the dead letters.

import { h } from "./dom.js";
import { lastStatus } from "./health.js";
import { deadLetters } from "./letters.js";
import { chip, empty } from "./parts.js";
import { cardKey, errorsOf, problemList } from "./problems.js";
import { render } from "./render.js";
import { connect, sheet } from "./wires.js";
import { counted, figure, moment } from "./words.js";

const RATE_SAMPLES = 5;
// The counters that a card shows, each with the words that follow its number.
const TROUBLE = {
  invalid: "invalid",
  unauthorized: "with a wrong token",
  refused: "refused, to be sent again",
  failed: "withheld after an error",
  rejected: "rejected by the backend",
  lost_queue: "dropped at a full queue",
  lost_retries: "given up after retries",
  lost_key: "given up for want of a key",
  lost_stopped: "lost at a stop",
  dead_letters: "dead letters",
};
const HARMLESS = {
  ignored: "ignored, not lineage",
  dropped: "filtered out",
  skipped: "skipped by design",
  retried: "retried",
};

export function pipelineView(signal) {
  const pictures = h("div", {}, h("p.quiet", {}, "Waiting for the service…"));
  let samples = [];

  function draw() {
    const { status, time, stale } = lastStatus();
    if (!status) return;
    if (stale || status.uptime < samples.at(-1)?.status.uptime) samples = [];
    if (!stale) samples = [...samples, { status, time }].slice(-RATE_SAMPLES);
    const each = Object.keys(status.pipelines).map((id) => picture(id, status, samples));
    render(
      pictures,
      problemList(status),
      h("p.quiet.since", {}, `Counted since the start, at ${moment(status.started)}.`),
      each.length ? each : empty("There is no pipeline"),
    );
    pictures.querySelectorAll(".picture").forEach(wireUp);
  }

  addEventListener("status", draw, { signal });
  queueMicrotask(draw); // wires need the view to be on screen
  return [pictures, h("h2", { "data-place": "dead-letters", tabindex: "-1" }, "Dead letters"), deadLetters(signal)];
}

// Per second, or null until there are two fresh samples.
function rateOf(samples, kind, name, counter) {
  if (samples.length < 2) return null;
  const ends = [samples[0], samples.at(-1)];
  const [then, now] = ends.map(({ status }) => status[kind][name]?.[counter] ?? 0);
  return Math.max(0, (1000 * (now - then)) / (ends[1].time - ends[0].time || 1));
}

function picture(id, status, samples) {
  const pipeline = status.pipelines[id];
  // What a program submits itself is counted as a receiver that feeds every pipeline.
  const named = Object.values(status.pipelines).flatMap((each) => each.receivers);
  const direct = Object.keys(status.receivers).filter((name) => !named.includes(name));
  const receivers = [...pipeline.receivers, ...direct].map((name) =>
    counting(
      "receivers",
      name,
      status.receivers[name] ?? {},
      "accepted",
      rateOf(samples, "receivers", name, "accepted"),
    ),
  );
  const processors = pipeline.processors.map((name) => {
    const own = pipeline.processor_counts[name];
    return card("processors", name, own, null, h("p.quiet", {}, `${figure(own.incoming)} in`));
  });
  const exporters = pipeline.exporters.map((name) =>
    exporter(name, status.exporters[name], rateOf(samples, "exporters", name, "sent")),
  );
  const orElse = (cards, text) => (cards.length ? cards : h("p.quiet.card", {}, text));
  const stage = (title, content) => h("div.stage", {}, h("h3", {}, title), h("div", {}, content));
  return h(
    "section",
    { "aria-label": `Pipeline ${id}`, "data-key": id },
    h("h2", {}, "Pipeline ", h("code", {}, id)),
    h(
      "div.picture.canvas",
      {},
      sheet(),
      stage("Receivers", orElse(receivers, "None")),
      stage("Processors", h("div.chain", {}, orElse(processors, "None: facts leave as they came"))),
      stage("Exporters", exporters),
    ),
  );
}

function wireUp(element) {
  const [receivers, [chain], exporters] = [...element.querySelectorAll(".stage > div")].map(
    (stage) => [...stage.children],
  );
  connect(element.querySelector(".wires"), [
    ...receivers.map((from) => ({ from, to: chain, look: from.dataset.state ?? "" })),
    ...exporters.map((to) => ({ from: chain, to, look: to.dataset.state ?? "" })),
  ]);
}

const inWords = (counter, count) =>
  counter === "dead_letters"
    ? counted(count, "dead letter")
    : `${figure(count)} ${TROUBLE[counter] ?? HARMLESS[counter] ?? "lost at the source"}`;

function card(kind, name, component, state, ...content) {
  const isTrouble = (key) => key in TROUBLE || key.startsWith("lost_");
  const counts = Object.entries(component)
    .filter(([key, count]) => count > 0 && (isTrouble(key) || key in HARMLESS))
    .map(([key, count]) => chip(inWords(key, count), isTrouble(key) ? "bad" : "plain", key));
  return h(
    "article.card",
    { "aria-label": name, "data-key": name, "data-state": state, "data-place": cardKey(kind, name), tabindex: "-1" },
    h("h4", {}, name),
    content,
    counts.length > 0 && h("p.chips", {}, counts),
    errorsOf(component).map(error),
  );
}

const error = ({ label, text, time, over }) =>
  h(
    over ? "p.error.over" : "p.error",
    {},
    chip(label, over ? "good" : "bad"),
    time && h("time", {}, ` ${over ? "last failed" : "at"} ${moment(time)}`),
    h("span", {}, text),
  );

function counting(kind, name, component, counter, perSecond, ...content) {
  const rate = perSecond?.toLocaleString("en", { maximumFractionDigits: perSecond < 10 ? 1 : 0 });
  const isStuck = component.queue_fill > 0 && component.last_error && !component.last_error_over;
  return card(
    kind,
    name,
    component,
    (perSecond > 0 && "flowing") || (isStuck && "stuck") || null,
    component.url && h("p.quiet.address", {}, component.url),
    h(
      "p.count",
      {},
      h("b", {}, figure(component[counter])),
      ` ${counter}`,
      h("span.rate", {}, rate && `${rate}/s`),
    ),
    content,
  );
}

const size = (bytes) =>
  bytes < 2 ** 20 ? `${figure(Math.round(bytes / 1024))} KiB` : `${figure(Math.round(bytes / 2 ** 20))} MiB`;

function exporter(name, component, perSecond) {
  const [value, max] = [component.queue_fill, component.queue_capacity];
  // Large facts fill a queue by their bytes long before their count does.
  const byBytes = (max * component.queue_bytes) / component.queue_max_bytes;
  const bytes =
    byBytes > value && byBytes > max / 100
      ? `, ${size(component.queue_bytes)} of ${size(component.queue_max_bytes)}`
      : "";
  const age =
    value && component.queue_age >= 1 ? `, oldest ${Math.round(component.queue_age)} s` : "";
  return counting(
    "exporters",
    name,
    component,
    "sent",
    perSecond,
    h("progress", { value: Math.max(value, byBytes), max, "aria-label": "Queue fill" }),
    h("p.quiet", {}, `${figure(value)} of ${figure(max)} queued${bytes}${age}`),
    drift(component),
  );
}

function drift({ drift: count, last_reconcile: time }) {
  if (!time) return h("p.quiet.drift", {}, "Not reconciled since the start");
  const found = count
    ? chip(`drift: ${counted(count, "dataset")}`, "warn")
    : chip("no drift", "good");
  return h("p.quiet.drift", {}, found, ` at the last reconcile, ${moment(time)}`);
}
