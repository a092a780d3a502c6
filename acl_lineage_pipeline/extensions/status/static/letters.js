// The dead letters, and how to give them a second try.

import { h } from "./dom.js";
import { follow } from "./follow.js";
import { copyable } from "./handing.js";
import { chip, empty, pager, table } from "./parts.js";
import { counted, moment } from "./words.js";

const retry = (...ids) =>
  ["acl-lineage dead-letters retry", ...ids, "--config config.yaml"].join(" ");

export const deadLetters = (signal) =>
  follow("page/dead-letters", { ask: ({ letters }) => ({ offset: letters }), draw }, signal);

function draw(page) {
  if (!page.total) {
    return empty("No dead letters", "An exporter with storage keeps here what it cannot deliver.");
  }
  const advice = "Once the cause is mended, retry with the service's own config file:";
  return [
    h("p.quiet.advice", {}, `${counted(page.total, "letter")}. ${advice} `, copyable(retry())),
    table("Dead letters", ["When", "Fact", "Reason"], page.items.map(row)),
    pager(page, "letters"),
  ];
}

const line = (label, value) =>
  value && h("div", {}, h("small", {}, `${label} `), h("code", {}, value));

const row = (letter) => [
  [h("time", {}, moment(letter.time)), line("for", letter.exporter), chip(letter.outcome, "bad")],
  [
    letter.event_type ?? "damaged",
    line("of", letter.dataset),
    line("reads", letter.reads),
    line("job", letter.job),
    line("run", letter.run_id),
  ],
  [h("p", {}, letter.reason), copyable(retry(letter.id))],
];
