// Datasets as cards and column edges as wires between their rows.

import { chip, counted, curve, h, how, link, svg } from "./dom.js";
import { columns } from "./layout.js";

const LONGEST_BADGE = 20;
const MOST_ROWS = 12;
const MOST_ROWS_CHOSEN = 300;

const idOf = ({ namespace, name, dropped }) => JSON.stringify([namespace, name, Boolean(dropped)]);
const keyOf = (path) => path.toLowerCase().replace(/\[\d*\]|"/g, "");
const holds = (whole, part) => `${keyOf(part)}.`.startsWith(`${keyOf(whole)}.`);

export class Graph {
  #cards = new Map();
  #wires = [];
  #canvas = svg("svg", { class: "wires", "aria-hidden": true });

  // The first of `datasets` is the chosen one. `pick(place)` is called for a click on a field.
  constructor({ datasets, steps }, pick) {
    // A source with no schema lists its fields in the order of their targets: fewer wires cross.
    const paths = new Map(datasets.map((of) => [idOf(of), of.fields.map((field) => field.path)]));
    const position = ({ target }) => paths.get(idOf(target)).indexOf(target.field);
    const ordered = [...steps].sort((a, b) => position(a) - position(b));
    const linked = new Map(datasets.map((dataset) => [idOf(dataset), new Set()]));
    for (const place of ordered.flatMap((step) => [step.source, step.target])) {
      if (place.field) linked.get(idOf(place)).add(place.field);
    }
    for (const dataset of datasets) {
      const id = idOf(dataset);
      this.#cards.set(id, card(dataset, linked.get(id), dataset === datasets[0], pick));
    }
    this.#wires = steps.map((step) => ({ step, path: wire(step) }));
    this.#canvas.append(...this.#wires.map(({ path }) => path));
    const pairs = steps.map((step) => [idOf(step.source), idOf(step.target)]);
    const column = (ids) => h("div.column", {}, ids.map((id) => this.#cards.get(id).element));
    const laidOut = columns([...this.#cards.keys()], pairs);
    this.element = h("div.graph", {}, this.#canvas, laidOut.map(column));
    new ResizeObserver(() => this.#connect()).observe(this.element);
  }

  // Lights `steps` and the rows at their ends; with no `start`, nothing.
  light(start, steps = []) {
    const places = steps.flatMap((step) => [step.source, step.target]);
    const rows = new Set(places.map((place) => this.#row(place)));
    const pressed = start && this.#row(start);
    for (const row of this.element.querySelectorAll("button.field")) {
      row.classList.toggle("lit", rows.has(row) || row === pressed);
      row.ariaPressed = row === pressed;
    }
    const byDatasets = new Map();
    const ends = (step) => idOf(step.source) + idOf(step.target) + step.type + step.subtype;
    for (const step of steps) {
      if (!byDatasets.has(ends(step))) byDatasets.set(ends(step), []);
      byDatasets.get(ends(step)).push(step);
    }
    for (const { step, path } of this.#wires) {
      const lit = (byDatasets.get(ends(step)) ?? []).some((other) =>
        ["source", "target"].every((end) => holds(step[end].field, other[end].field)),
      );
      if (path.classList.toggle("lit", lit)) this.#canvas.append(path);
    }
    this.element.classList.toggle("lighting", Boolean(start));
  }

  markExposed(exposures) {
    const roles = new Map();
    for (const { exposed, role } of exposures) {
      const row = this.#row(exposed);
      if (row) roles.set(row, new Set(roles.get(row)).add(role));
    }
    for (const [row, seenBy] of roles) row.append(badge("exposed", "to", [...seenBy], "bad"));
  }

  // A field's own row, or else that of the nearest struct around it.
  #row(place) {
    const rows = this.#cards.get(idOf(place))?.rows;
    let key = keyOf(place.field);
    while (key && !rows?.has(key)) key = key.slice(0, Math.max(0, key.lastIndexOf(".")));
    return rows?.get(key);
  }

  #connect() {
    const anchor = (place) => this.#row(place) ?? this.#cards.get(idOf(place)).title;
    const curves = this.#wires.map(({ step }) =>
      curve(this.#canvas, anchor(step.source), anchor(step.target)),
    );
    this.#wires.forEach(({ path }, n) => path.setAttribute("d", curves[n]));
  }
}

function wire(step) {
  const kind = step.masking ? "masking" : step.type === "DIRECT" ? "direct" : "indirect";
  const path = svg("path", { class: kind });
  path.appendChild(svg("title")).textContent = how(step);
  return path;
}

function badge(word, preposition, roles, tone) {
  const sentence = `${word} ${preposition} ${roles.join(", ")}`;
  const element = chip(sentence.length <= LONGEST_BADGE ? sentence : word, tone);
  element.title = sentence;
  return element;
}

function card(dataset, linked, chosen, pick) {
  const { namespace, name, dropped } = dataset;
  const linkedKeys = new Set([...linked].map(keyOf));
  const fields = new Map();
  for (const field of [...dataset.fields, ...[...linked].map((path) => ({ path, type: "" }))]) {
    if (!fields.has(keyOf(field.path))) fields.set(keyOf(field.path), field);
  }
  let spare = (chosen ? MOST_ROWS_CHOSEN : MOST_ROWS) - linkedKeys.size;
  const rows = new Map();
  for (const [key, { path, type }] of fields) {
    if (!linkedKeys.has(key) && spare-- <= 0) continue;
    const masked = dataset.grants.filter((grant) => grant.fields[path] === "masked");
    const click = () => pick({ namespace, name, dropped, field: path });
    const row = h(
      "button.field",
      { click, "aria-pressed": "false" },
      h("code", { title: path }, path),
      h("small", {}, type.toLowerCase()),
      masked.length > 0 && badge("masked", "for", masked.map((grant) => grant.role), "warn"),
    );
    rows.set(key, row);
  }
  const title = h(
    "a.title",
    { href: link("lineage", { namespace, name }) },
    h("small", {}, namespace),
    h("code", {}, name),
    dropped && chip("dropped"),
  );
  const more = fields.size - rows.size;
  const element = h(
    `div.card.dataset.${dataset.physical ? "physical" : "virtual"}`,
    { role: "group", "aria-label": name, "aria-current": chosen && "true" },
    title,
    [...rows.values()],
    more > 0 && h("p.quiet", {}, counted(more, "more field")),
  );
  return { element, title, rows };
}
