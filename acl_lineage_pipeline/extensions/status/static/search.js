// A searchable list beside a panel: of datasets for Lineage and Access, of roles for Roles.

import { announce, go, note, query, to } from "./address.js";
import { call } from "./api.js";
import { h } from "./dom.js";
import { follow } from "./follow.js";
import { focusContent } from "./keyboard.js";
import { chip, pager, searchBox } from "./parts.js";
import { choosing, jobLink } from "./places.js";
import { counted } from "./words.js";

// `keys` are those of the address for the text, the offset and the scroller's name.
export const DATASETS = {
  path: "page/search",
  keys: { text: "search", offset: "list", scroll: "list" },
  label: "Search datasets, fields and jobs",
  noun: "dataset",
  none: "The catalog is empty. Datasets show here once facts have been sent.",
  noMatch: "No dataset or field matches",
  hasChoice: (now) => now.name,
  isChosen: ({ namespace, name }, now) =>
    namespace === now.namespace && name === now.name && !now.life,
  choose: choosing,
  show: ({ namespace, name, field, dropped }) => [
    h("code", {}, name),
    h("small", {}, namespace),
    Boolean(field) && chip(field, "accent"),
    Boolean(dropped) && chip("dropped"),
  ],
};

const matchingJobs = ({ items, total }, text) =>
  h(
    "p.jobs",
    { "data-arrows": "" },
    h("a.link", to({ jobs: text }, "jobs"), counted(total, "job")),
    items.map((job) => jobLink(job.name, "", job.namespace)),
  );

export function withSearch(kind, panel, signal) {
  const { text, offset, scroll } = kind.keys;
  const box = searchBox(kind.label, text, offset, `scroll.${scroll}`);
  const ask = (now) => ({ text: now[text], offset: now[offset] });

  function draw(page, now) {
    const nothing = now[text] ? kind.noMatch : kind.none;
    function item(found) {
      const chosen = kind.isChosen(found, now);
      const state = { "aria-current": chosen && "true", "data-reveal": chosen };
      return h("li", {}, h("a", { ...to(kind.choose(found)), ...state }, kind.show(found)));
    }
    return [
      page.jobs?.total > 0 && matchingJobs(page.jobs, now[text]),
      h("p.quiet", { role: "status" }, page.total ? counted(page.total, kind.noun) : nothing),
      h("ul", { "data-arrows": "", "data-scroll": scroll }, page.items.map(item)),
      pager(page, offset, { [`scroll.${scroll}`]: null }),
    ];
  }

  // What opens by default goes into the address, which then means the same tomorrow.
  function after(_, { items }) {
    if (!items.length || kind.hasChoice(query())) return;
    note(kind.choose(items[0]));
    queueMicrotask(announce);
  }

  async function openBestMatch() {
    // The list may still be that of fewer letters. A failure shows there.
    const { body } = await call(kind.path, { text: box.value }, { signal }).catch(() => ({}));
    if (body?.items.length) go(kind.choose(body.items[0]));
    else if (body?.jobs?.total) go({ jobs: box.value }, "jobs");
    else return;
    focusContent();
  }

  const results = follow(kind.path, { ask, draw, after }, signal);
  box.addEventListener("keydown", (event) => {
    if (event.key === "Enter") openBestMatch();
    if (event.key !== "ArrowDown") return;
    event.preventDefault();
    results.querySelector("a")?.focus();
  });
  return h(
    "div.split",
    {},
    h("aside", {}, box, results),
    h("section.panel", { tabindex: -1 }, panel),
  );
}
