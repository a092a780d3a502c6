// Whether the service answers. While it does not, the whole page is marked as stale.

import { call, poll } from "./api.js";
import { h } from "./dom.js";
import { clock, counted } from "./words.js";

// A service that is suspended still accepts connections, so only the clock can tell.
const PATIENCE_MILLISECONDS = 3000;
const GIVING_UP_SECONDS = 15;

const health = document.getElementById("health");
const banner = document.getElementById("stale");
let latest = { status: null, time: null, stale: false };

// The last status that came, when it came, and whether it is stale. "status" events tell of news.
export const lastStatus = () => latest;

export function showHealth(text, tone, warning = "", hasProblems = false) {
  // Problems are listed at the top of the pipeline view.
  const content = hasProblems ? h("a", { href: "#pipeline" }, text) : text;
  if (health.textContent !== text) health.replaceChildren(content);
  if (banner.textContent !== warning) banner.textContent = warning;
  health.className = tone;
  banner.hidden = !warning;
  document.body.classList.toggle("stale", Boolean(warning));
}

function markFresh(status) {
  latest = { status, time: Date.now(), stale: false };
  const count = status.problems.length;
  if (count) showHealth(`Running, ${counted(count, "problem")}`, "warn", "", true);
  else showHealth("Running", "good");
  dispatchEvent(new Event("status"));
}

function markStale({ status, message }) {
  latest = { ...latest, stale: true };
  const cause = status
    ? `The service answers ${status}: ${message}.`
    : "The service does not answer.";
  const age = latest.time ? ` What you see is stale: it is from ${clock(latest.time)} UTC.` : "";
  showHealth(status ? `Error ${status}` : "No answer", "bad", `${cause}${age} Trying again…`);
  dispatchEvent(new Event("status"));
}

export function watchHealth(signal) {
  async function check() {
    const late = setTimeout(() => signal.aborted || markStale({}), PATIENCE_MILLISECONDS);
    const asking = call("status", {}, { signal, seconds: GIVING_UP_SECONDS });
    const { body, error } = await asking.catch((error) => ({ error }));
    clearTimeout(late);
    if (signal.aborted) return;
    if (error) markStale(error);
    else markFresh(body);
  }
  poll(check, signal);
}
