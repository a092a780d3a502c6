// Each pipeline as a picture, with its live counts, then errors and dead letters.

import { get, poll } from "./api.js";
import { chip, curve, empty, figure, fill, h, svg, table } from "./dom.js";

const RATE_SAMPLES = 5;
const TROUBLE = /^(lost_|rejected$|invalid$|refused$|failed$|dead_letters$)/;
const COUNTS = /^(ignored|dropped|skipped|retried)$/;

export function pipelineView(root, _query, signal) {
  const pictures = h("div", {}, h("p.quiet", {}, "Waiting for the service…"));
  const letters = h("div");
  fill(root, pictures, h("h2", {}, "Dead letters"), letters);
  const history = [];
  const draw = ({ detail: status }) => {
    history.push({ status, time: performance.now() });
    if (history.length > RATE_SAMPLES) history.shift();
    const rate = (kind, id, name) => {
      const seconds = (history.at(-1).time - history[0].time) / 1000;
      const [now, then] = [status, history[0].status].map((of) => of[kind]?.[id]?.[name] ?? 0);
      return seconds ? Math.max(0, (now - then) / seconds) : 0;
    };
    if (getSelection().isCollapsed) drawPipelines(pictures, status, rate);
  };
  addEventListener("status", draw, { signal });
  get("status", {}, signal).then((detail) => draw({ detail }), console.warn);
  let shown;
  poll(async () => {
    const found = await get("page/dead-letters", {}, signal);
    if (shown !== (shown = JSON.stringify(found))) fill(letters, deadLetters(found));
  }, signal);
}

function drawPipelines(root, status, rate) {
  const pictures = Object.entries(status.pipelines).map(([id, pipeline]) =>
    picture(id, pipeline, status, rate),
  );
  const error = status.config.error;
  fill(
    root,
    error && h("p.notice.bad", {}, `The last reload failed, so the old config runs on: ${error}`),
    pictures.length ? pictures.map(({ element }) => element) : empty("There is no pipeline"),
  );
  for (const { connect } of pictures) connect();
}

function picture(id, pipeline, status, rate) {
  // What a program submits itself is counted as a receiver that feeds every pipeline.
  const named = Object.values(status.pipelines).flatMap((each) => each.receivers);
  const direct = Object.keys(status.receivers).filter((name) => !named.includes(name));
  const members = { ...pipeline, receivers: [...pipeline.receivers, ...direct] };
  const cards = (kind, build) =>
    members[kind].map((name) =>
      build(name, status[kind]?.[name] ?? {}, (counter) => rate(kind, name, counter)),
    );
  const receivers = cards("receivers", receiver);
  if (!receivers.length) receivers.push(h("p.quiet.card", {}, "None"));
  const processors = cards("processors", processor);
  if (!processors.length) processors.push(h("p.quiet.card", {}, "None: facts leave as they came"));
  const exporters = cards("exporters", exporter);
  const chain = h("div.chain", {}, processors);
  const wires = svg("svg", { class: "wires", "aria-hidden": true });
  const stage = (title, content) => h("div.stage", {}, h("h3", {}, title), h("div", {}, content));
  const element = h(
    "section",
    {},
    h("h2", {}, "Pipeline ", h("code", {}, id)),
    h(
      "div.picture.canvas",
      {},
      wires,
      stage("Receivers", receivers),
      stage("Processors", chain),
      stage("Exporters", exporters),
    ),
  );
  const wire = (from, to, end) =>
    svg("path", { d: curve(wires, from, to), class: end.dataset.state ?? "" });
  const connect = () =>
    wires.append(
      ...receivers.map((from) => wire(from, chain, from)),
      ...exporters.map((to) => wire(chain, to, to)),
    );
  return { element, connect };
}

function card(name, books, ...content) {
  const counts = Object.entries(books)
    .filter(([key, count]) => count > 0 && (TROUBLE.test(key) || COUNTS.test(key)))
    .map(([key, count]) =>
      chip(`${figure(count)} ${key.replaceAll("_", " ")}`, TROUBLE.test(key) ? "bad" : "plain"),
    );
  return h(
    "article.card",
    { "aria-label": name },
    h("h4", {}, name),
    content,
    counts.length > 0 && h("p.chips", {}, counts),
    books.last_error ? h("p.error", {}, h("b", {}, "Last error "), books.last_error) : null,
  );
}

function counter(name, books, label, perSecond, ...content) {
  const rate = perSecond.toLocaleString("en", { maximumFractionDigits: perSecond < 10 ? 1 : 0 });
  const element = card(
    name,
    books,
    books.url ? h("p.quiet.address", {}, books.url) : null,
    h(
      "p.count",
      {},
      h("b", {}, figure(books[label])),
      ` ${label}`,
      h("span.rate", {}, `${rate}/s`),
    ),
    content,
  );
  if (perSecond > 0) element.dataset.state = "flowing";
  else if (books.queue_fill > 0 && books.last_error) element.dataset.state = "stuck";
  return element;
}

const receiver = (name, books, rate) => counter(name, books, "accepted", rate("accepted"));

const processor = (name, books) =>
  card(name, books, h("p.quiet", {}, `${figure(books.incoming)} in`));

function exporter(name, books, rate) {
  const [value, max] = [books.queue_fill ?? 0, books.queue_capacity ?? 1];
  const age = value && books.queue_age >= 1 ? `, oldest ${Math.round(books.queue_age)} s` : "";
  return counter(
    name,
    books,
    "sent",
    rate("sent"),
    h("progress", { value, max, "aria-label": "Queue fill" }),
    h("p.quiet", {}, `${figure(value)} of ${figure(max)} queued${age}`),
  );
}

function deadLetters(letters) {
  if (!letters.length) {
    return empty("No dead letters", "An exporter with storage keeps here what it cannot deliver.");
  }
  return table(
    "Dead letters",
    ["Id", "Time", "Exporter", "Outcome", "Fact", "Dataset", "Reason"],
    letters.map((letter) => [
      letter.id,
      letter.time,
      letter.exporter,
      chip(letter.outcome, "bad"),
      letter.event_type,
      h("code", {}, letter.dataset),
      letter.reason,
    ]),
  );
}
