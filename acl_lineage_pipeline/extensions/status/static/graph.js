// Datasets as cards, and column edges as wires between their rows. The service chooses both.

import { to } from "./address.js";
import { h } from "./dom.js";
import { columns } from "./layout.js";
import { chip } from "./parts.js";
import { LISTS, PICKED, choosing, cleared, idOf, standing } from "./places.js";
import { connect, sheet } from "./wires.js";
import { counted, figure, how, jobName } from "./words.js";

const LONGEST_BADGE = 20;
const MOST_JOBS = 3;
// The rows that are no field's.
const [TITLE, FOLDED] = [-1, -2];

// The first card is the chosen dataset's.
export function graph({ cards, wires }, isUnfolded) {
  const isLighting = cards.some(({ rows }) => rows.some((row) => row.picked));
  const pairs = wires.map((wire) => [wire.from[0], wire.to[0]]);
  const column = (numbers) =>
    h(
      "div.column",
      {},
      numbers.map((n) => card(cards[n], n, isLighting, isUnfolded && n === 0)),
    );
  return h(
    "div.canvas.frame",
    { "data-scroll": "graph", "data-arrows": "", "data-key": idOf(cards[0].place) },
    h(
      isLighting ? "div.graph.lighting" : "div.graph",
      {},
      sheet(),
      columns([...cards.keys()], pairs).map(column),
    ),
  );
}

export function wireUp(root, { wires }) {
  const rows = new Map(
    [...root.querySelectorAll("[data-row]")].map((row) => [row.dataset.row, row]),
  );
  const drawn = wires.map((wire) => ({
    from: rows.get(String(wire.from)),
    to: rows.get(String(wire.to)),
    look: wire.lit ? `${wire.look} lit` : wire.look,
    title: how(wire.how),
  }));
  if (rows.size) connect(root.querySelector(".wires"), drawn);
}

function card(shown, number, isLighting, isUnfolded) {
  const { place, rows, beyond } = shown;
  const isChosen = number === 0;
  const cuts = Object.entries(beyond).filter(([, count]) => count);
  return h(
    `div.card.dataset.${shown.physical ? "physical" : "virtual"}${isChosen ? ".chosen" : ""}`,
    { role: "group", "aria-label": place.name, "data-reveal": isChosen && !isLighting },
    title(shown, number),
    isUnfolded && foldAgain(),
    rows.map((row, n) => field(row, place, isChosen, [number, n])),
    isUnfolded && foldAgain(),
    shown.folded > 0 && folded(shown, number),
    cuts.map(([direction, count]) => cut(place, direction, count, isChosen)),
  );
}

function title({ place, foreign_jobs: jobs, exposed, unchecked }, number) {
  const state = {
    "data-row": [number, TITLE],
    "data-key": idOf(place),
    "aria-current": !number && "true",
  };
  return h(
    "a.title",
    { ...to(choosing(place)), ...state },
    h("small", {}, place.namespace),
    h("code", {}, place.name),
    standing(place),
    marks({ masked: [], exposed, unchecked }),
    jobs.slice(0, MOST_JOBS).map((job) => chip(`job ${jobName(...job)}`, "job")),
    jobs.length > MOST_JOBS && chip(counted(jobs.length - MOST_JOBS, "more job"), "job"),
  );
}

function field(row, place, isOfChosen, position) {
  const elsewhere = {
    in_namespace: place.namespace,
    in_name: place.name,
    in_life: place.life ?? null,
  };
  const picking = { field: row.path, ...(!isOfChosen && elsewhere) };
  const badges = marks(row);
  return h(
    row.lit ? "a.field.lit" : "a.field",
    {
      ...to({ ...cleared([...PICKED, ...LISTS]), ...(!row.picked && picking) }),
      "aria-current": row.picked && "true",
      "data-reveal": row.picked,
      "data-row": position,
      "data-key": idOf(place) + row.path,
    },
    h("code", {}, row.path),
    badges.length ? badges : h("small", { title: row.type }, row.type.toLowerCase()),
  );
}

function marks({ masked, exposed, unchecked }) {
  function badge(word, preposition, roles, tone) {
    const sentence = `${word} ${preposition} ${roles.join(", ")}`;
    return roles.length && chip(sentence.length <= LONGEST_BADGE ? sentence : word, tone, sentence);
  }
  return [
    badge("masked", "for", masked, "warn"),
    badge("exposed", "to", exposed, "bad"),
    unchecked && chip("unchecked", "plain", unchecked),
  ].filter(Boolean);
}

function folded({ place, folded: count, folded_exposed: exposed }, number) {
  const changes = { ...(number > 0 && choosing(place)), unfolded: "1" };
  return h(
    "a.more",
    { ...to(changes), "data-row": [number, FOLDED] },
    counted(count, "more field"),
    exposed > 0 && chip(`${figure(exposed)} exposed`, "bad"),
  );
}

const foldAgain = () => h("a.more", to(cleared(["unfolded", "scroll.graph"])), "Fewer fields");

// Where the depth, or the room, ends the graph before the lineage ends.
function cut(place, direction, count, isChosen) {
  const text = `${figure(count)} more ${direction}`;
  if (isChosen) return h("p.more.cut", {}, `${text}, listed below`);
  return h("a.more.cut", to(choosing(place)), direction === "upstream" ? `← ${text}` : `${text} →`);
}
