// The frame: which view shows, and the token.

import { accessView } from "./access.js";
import { announce, refreshControls, refreshLinks, to, viewName } from "./address.js";
import { hasToken, setToken } from "./api.js";
import { changesView } from "./changes.js";
import { h, patch } from "./dom.js";
import { exposuresView } from "./exposures.js";
import { showHealth, watchHealth } from "./health.js";
import { jobsView } from "./jobs.js";
import { focusContent, refreshStops } from "./keyboard.js";
import { lineageView } from "./lineage.js";
import { empty } from "./parts.js";
import { pipelineView } from "./pipeline.js";
import { rolesView } from "./roles.js";
import { restoreScroll } from "./scroll.js";
import { tailView } from "./tail.js";

// `build(signal)` gives a view's content, which follows the address and the service by itself.
const VIEWS = new Map([
  ["pipeline", { title: "Pipeline", build: pipelineView }],
  ["tail", { title: "Live tail", build: tailView }],
  ["lineage", { title: "Lineage", build: lineageView, ofCatalog: true }],
  ["jobs", { title: "Jobs", build: jobsView, ofCatalog: true }],
  ["access", { title: "Access", build: accessView, ofCatalog: true }],
  ["roles", { title: "Roles", build: rolesView, ofCatalog: true }],
  ["exposures", { title: "Exposures", build: exposuresView, ofCatalog: true }],
  ["changes", { title: "Changes", build: changesView, ofCatalog: true }],
]);
const main = document.querySelector("main");
let session = new AbortController();
let showing = { name: null, ending: new AbortController() };

function onAddress() {
  if (session.signal.aborted) return;
  const name = VIEWS.has(viewName()) ? viewName() : "pipeline";
  if (name !== showing.name) open(name);
  refreshLinks();
  refreshControls();
  refreshStops();
  restoreScroll();
  announce();
}

function open(name) {
  showing.ending.abort();
  showing = { name, ending: new AbortController() };
  const { title, build, ofCatalog } = VIEWS.get(name);
  const tab = ([view, each]) =>
    h("a", { ...to({}, view), "aria-current": view === name && "page" }, each.title);
  patch(document.querySelector("nav"), [...VIEWS].map(tab));
  document.title = `${title} · acl-lineage`;
  document.body.classList.remove("no-catalog");
  const hadFocus = main.contains(document.activeElement);
  const content = h(`div.view.${name}`, {}, build(showing.ending.signal));
  content.classList.toggle("of-catalog", Boolean(ofCatalog));
  main.replaceChildren(content, noCatalog());
  if (hadFocus) focusContent();
}

const noCatalog = () =>
  h(
    "div.view.instead",
    {},
    empty(
      "There is no catalog",
      "To browse lineage, access and exposures, add this exporter to a pipeline:",
      h("code.sample", {}, "exporters:\n  catalog: {path: lineage.db}"),
    ),
  );

function askForToken() {
  if (session.signal.aborted) return;
  session.abort();
  showing.ending.abort();
  showing.name = null;
  showHealth("Locked", "warn");
  const input = h("input", { id: "token", type: "password", required: "", pattern: "[ -~]+" });
  const submit = (event) => {
    event.preventDefault();
    setToken(input.value.trim());
    start();
  };
  main.replaceChildren(
    h(
      "form.token.card",
      { submit },
      h("h1", {}, "This service asks for its token"),
      h("label", { for: "token" }, "Bearer token"),
      input,
      hasToken() && h("p.bad", { role: "alert" }, "That token was refused."),
      h("button.primary", {}, "Open"),
      h("p.quiet", {}, "It is kept in this tab only, until the tab is closed."),
    ),
  );
  input.focus();
}

function start() {
  session = new AbortController();
  onAddress();
  watchHealth(session.signal);
}

addEventListener("hashchange", onAddress);
addEventListener("unauthorized", askForToken);
start();
