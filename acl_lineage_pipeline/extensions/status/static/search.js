// The list of datasets beside the lineage and access views.

import { get } from "./api.js";
import { chip, counted, empty, fill, h, link } from "./dom.js";

const TYPING_MILLISECONDS = 150;
let text = "";
let chosenLast = {};

// Puts the search and a panel into `root`. Returns the panel and the dataset to show in it.
export async function withSearch(root, view, query, signal) {
  const ask = (words) => get("page/search", { text: words }, signal);
  const first = await ask(text);
  const { namespace, name } = [query, chosenLast, first.datasets[0] ?? {}].find((d) => d.name) ?? {};
  if (!name && !text) {
    fill(root, empty("The catalog is empty", "Datasets show here once facts have been sent."));
    return {};
  }
  if (query.name) chosenLast = { namespace, name };
  const results = h("ul");
  const note = h("p.quiet", { role: "status" });

  function list({ datasets, more }) {
    fill(results, datasets.map((dataset) => h("li", {}, result(dataset))));
    note.textContent = datasets.length
      ? `${more ? "The first " : ""}${counted(datasets.length, "dataset")}`
      : "No dataset or field matches";
  }

  function result(dataset) {
    const place = { namespace: dataset.namespace, name: dataset.name };
    const current = place.namespace === namespace && place.name === name;
    return h(
      "a",
      { href: link(view, { ...place, field: dataset.field }), "aria-current": current && "true" },
      h("code", {}, dataset.name),
      h("small", {}, dataset.namespace),
      dataset.field ? chip(dataset.field, "accent") : null,
    );
  }

  let timer;
  const input = (event) => {
    const words = (text = event.target.value);
    clearTimeout(timer);
    timer = setTimeout(
      () =>
        ask(words).then(
          (found) => words === text && list(found),
          (error) => (note.textContent = error.message),
        ),
      TYPING_MILLISECONDS,
    );
  };
  const label = "Search datasets and fields";
  const box = h("input", { type: "search", value: text, placeholder: label, "aria-label": label, input });
  const panel = h("section.panel", { tabindex: -1 });
  list(first);
  root.classList.add("split");
  fill(root, h("aside", {}, box, note, results), panel);
  if (document.activeElement.tagName === "MAIN") panel.focus();
  return name ? { panel, chosen: { namespace, name } } : {};
}

export function heading(dataset, ...controls) {
  const kind = `${dataset.physical ? "physical" : "virtual"} ${dataset.type}`;
  const sources = dataset.sources.map((source) => `, attached as ${source.alias}`);
  return h(
    "div.heading",
    {},
    h("h2", {}, h("code", {}, dataset.name)),
    chip(kind.toLowerCase().replace("_", " ")),
    dataset.dropped ? chip("dropped", "bad") : null,
    h("p.quiet", {}, dataset.namespace, sources),
    controls,
  );
}
