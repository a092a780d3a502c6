// The latest events sent, newest first.

import { call, poll } from "./api.js";
import { h, patch } from "./dom.js";
import { refreshStops } from "./keyboard.js";
import { chip, empty, notice } from "./parts.js";
import { clock, counted } from "./words.js";

const MOST_ROWS = 200;
const MOST_CHARACTERS = 16 << 20;
const TONES = { RUN_COMPLETE: "good", RUN_FAIL: "bad", RUN_ABORT: "warn", DATASET: "accent" };

export function tailView(signal) {
  const list = h("div.events.card", { "data-arrows": "" });
  const [total, above] = [h("p.quiet"), h("div.pinned")];
  const button = h("button", { click: () => setPaused(!paused) });
  let [paused, failure] = [false, null];
  // The service's `series` and `count`: as of the rows on screen, and as of its last answer.
  let [shown, latest] = [null, null];

  function setPaused(value) {
    paused = value;
    describe();
  }

  function describe() {
    const isSameSeries = latest?.series === shown?.series;
    const since = isSameSeries
      ? `${counted((latest?.count ?? 0) - (shown?.count ?? 0), "event")} sent since.`
      : "The service has restarted since.";
    patch(button, paused ? "Resume" : "Pause");
    patch(
      total,
      shown?.count > 0 &&
        `${counted(shown.count, "event")} sent; open one to see it as OpenLineage`,
    );
    patch(
      above,
      paused && notice("warn", h("b", {}, "Paused. "), since),
      failure && h("div.behind", {}, notice("warn", `This may be out of date: ${failure}.`)),
      shown?.count === 0 && empty("Nothing has been sent yet", "Events show here as they leave."),
    );
  }

  function add({ series, count, events }) {
    if (series !== shown?.series) list.replaceChildren();
    shown = { series, count };
    // An open row would slide away while it is read.
    list.prepend(...events.reverse().map((event) => row(event, () => setPaused(true))));
    let characters = 0;
    [...list.children].forEach((each, n) => {
      characters += Number(each.dataset.size);
      if (n >= MOST_ROWS || (n && characters > MOST_CHARACTERS)) each.remove();
    });
    refreshStops(list.parentElement);
  }

  async function step() {
    const countOnly = paused;
    const question = shown ? { series: shown.series, after: shown.count } : {};
    try {
      const asked = countOnly ? { after: Number.MAX_SAFE_INTEGER } : question;
      latest = (await call("page/tail", asked, { signal })).body;
      failure = null;
      if (!paused && !countOnly) add(latest);
    } catch (error) {
      failure = error.message;
    }
    describe();
  }

  describe();
  poll(step, signal);
  return [h("div.heading", {}, h("h2", {}, "Outgoing events"), total, button), above, list];
}

function row(event, onOpen) {
  const body = h("pre");
  const summary = h(
    "summary",
    {},
    h("time.quiet", { title: "UTC" }, clock(event.time * 1000)),
    h("span", {}, chip(event.event_type, TONES[event.event_type])),
    h("code", {}, event.dataset),
    h("span.quiet", {}, event.job),
    h("span", {}, `→ ${event.exporter}`),
  );
  function toggle({ target }) {
    if (!target.open) return;
    body.textContent ||= JSON.stringify(JSON.parse(event.json), null, 2);
    onOpen();
  }
  return h("details", { toggle, "data-size": event.json.length }, summary, body);
}
