// The dead letters, and how to give them a second try.

import { h } from "./dom.js";
import { follow } from "./follow.js";
import { copyable } from "./handing.js";
import { chip, empty, pager, table } from "./parts.js";
import { counted, moment } from "./words.js";

export const deadLetters = (signal) =>
  follow("page/dead-letters", { ask: ({ letters }) => ({ offset: letters }), draw }, signal);

function draw(page) {
  if (!page.total) {
    return empty("No dead letters", "A stored queue keeps here what it cannot deliver.");
  }
  // The service words its own commands, with the paths that make them work from any directory.
  const { retry, discard } = page.commands;
  return [
    h(
      "p.quiet.advice",
      {},
      `${counted(page.total, "letter")}. Once the cause is mended, retry all of them on the `,
      "service's machine, as its user: ",
      copyable(retry),
    ),
    h("p.quiet.advice", {}, "Or delete all of them for good: ", copyable(`${discard} --all`)),
    table(
      "Dead letters",
      ["When", "Fact", "Reason"],
      page.items.map((letter) => row(letter, page.commands)),
    ),
    pager(page, "letters"),
  ];
}

const line = (label, value) =>
  value && h("div", {}, h("small", {}, `${label} `), h("code", {}, value));

const row = (letter, { retry, discard }) => [
  [h("time", {}, moment(letter.time)), line("for", letter.exporter), chip(letter.outcome, "bad")],
  [
    letter.event_type ?? "damaged",
    line("of", letter.dataset),
    line("reads", letter.reads),
    line("job", letter.job),
    line("run", letter.run_id),
  ],
  [
    h("p", {}, letter.reason),
    h("div", {}, copyable(`${retry} ${letter.id}`)),
    h("div", {}, copyable(`${discard} ${letter.id}`)),
  ],
];
