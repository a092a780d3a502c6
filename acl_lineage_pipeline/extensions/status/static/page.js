// The frame: which view shows, the token, and the health of the service.

import { accessView } from "./access.js";
import { get, hasToken, poll, setToken } from "./api.js";
import { empty, fill, h } from "./dom.js";
import { exposuresView } from "./exposures.js";
import { lineageView } from "./lineage.js";
import { pipelineView } from "./pipeline.js";
import { tailView } from "./tail.js";

const VIEWS = new Map([
  ["pipeline", pipelineView],
  ["tail", tailView],
  ["lineage", lineageView],
  ["access", accessView],
  ["exposures", exposuresView],
]);
const NO_CATALOG = 501;
const main = document.querySelector("main");
let showing = new AbortController();
let session = new AbortController();

async function show() {
  if (session.signal.aborted) return;
  showing.abort();
  const { signal } = (showing = new AbortController());
  const [wanted, query] = location.hash.slice(1).split("?");
  const name = VIEWS.has(wanted) ? wanted : "pipeline";
  for (const tab of document.querySelectorAll("nav a")) {
    tab.ariaCurrent = tab.hash === `#${name}` ? "page" : null;
  }
  const hadFocus = main.contains(document.activeElement);
  const root = h(`div.view.${name}`);
  fill(main, root);
  if (hadFocus) main.focus();
  try {
    await VIEWS.get(name)(root, Object.fromEntries(new URLSearchParams(query)), signal);
  } catch (error) {
    if (error.status !== NO_CATALOG) fill(root, empty("This view cannot be shown", error.message));
    else fill(root, noCatalog());
  }
}

const noCatalog = () =>
  empty(
    "There is no catalog",
    "To browse lineage, access and exposures, add this exporter to a pipeline:",
    h("code.sample", {}, "exporters:\n  catalog: {path: lineage.db}"),
  );

function showHealth(text, tone) {
  const health = document.getElementById("health");
  if (health.textContent !== text) health.textContent = text;
  health.className = tone;
}

async function checkHealth(signal) {
  try {
    const status = await get("status", {}, signal);
    showHealth("Running", "good");
    dispatchEvent(new CustomEvent("status", { detail: status }));
  } catch {
    if (!signal.aborted) showHealth("No answer", "bad");
  }
}

function askForToken() {
  session.abort();
  showing.abort();
  showHealth("Locked", "warn");
  const input = h("input", { id: "token", type: "password", required: "", pattern: "[ -~]+" });
  const submit = (event) => {
    event.preventDefault();
    setToken(input.value.trim());
    start();
  };
  fill(
    main,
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
  const { signal } = (session = new AbortController());
  show();
  poll(() => checkHealth(signal), signal);
}

addEventListener("hashchange", show);
addEventListener("unauthorized", askForToken);
start();
