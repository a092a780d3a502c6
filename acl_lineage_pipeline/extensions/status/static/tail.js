// The latest events sent, newest first.

import { query } from "./address.js";
import { call, poll } from "./api.js";
import { h, patch } from "./dom.js";
import { refreshStops } from "./keyboard.js";
import { chip, empty, notice, searchBox } from "./parts.js";
import { clock, counted } from "./words.js";

const MOST_ROWS = 200;
const MOST_CHARACTERS = 16 << 20;
const TONES = { RUN_COMPLETE: "good", RUN_FAIL: "bad", RUN_ABORT: "warn", DATASET: "accent" };

export function tailView(signal) {
  const list = h("div.events.card", { "data-arrows": "" });
  const [total, above, pinned] = [h("p.quiet"), h("div"), h("div.pinned")];
  const button = h("button", { click: () => setPaused(!paused) });
  let [paused, failure] = [false, null];
  // The service's `series` and `count`: as of the rows on screen, and as of its last answer.
  let [shown, latest] = [null, null];
  // New rows would move the one that the reader is about to click.
  const isPointedAt = () => matchMedia("(hover)").matches && list.matches(":hover");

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
    const isWaiting = isPointedAt() && (!isSameSeries || latest.count !== shown.count);
    const why = paused ? "Paused. " : isWaiting && "Waiting while you point at the list. ";
    patch(pinned, why && notice("warn", h("b", {}, why), since));
    patch(
      above,
      failure && h("div.behind", {}, notice("warn", `This may be out of date: ${failure}.`)),
      shown?.count === 0 && empty("Nothing has been sent yet", "Events show here as they leave."),
      shown?.count > 0 &&
        !list.children.length &&
        empty("No recent event matches", `The service keeps only the last ${MOST_ROWS}.`),
    );
  }

  function add({ series, count, events }, text) {
    if (series !== shown?.series || text !== shown.text) list.replaceChildren();
    shown = { series, count, text };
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
    const text = query().text ?? "";
    const goesOn = text === shown?.text;
    const isHeld = () => goesOn && (paused || isPointedAt());
    const countOnly = isHeld();
    const question = goesOn ? { text, series: shown.series, after: shown.count } : { text };
    try {
      const asked = countOnly ? { after: Number.MAX_SAFE_INTEGER } : question;
      latest = (await call("page/tail", asked, { signal })).body;
      failure = null;
      if (!isHeld() && !countOnly) add(latest, text);
    } catch (error) {
      failure = error.message;
    }
    describe();
  }

  describe();
  poll(step, signal);
  const filter = searchBox("Filter the events", "text");
  const heading = h("div.heading", {}, h("h2", {}, "Outgoing events"), total, filter, button);
  return [heading, above, list, pinned];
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
    h("span", {}, `→ ${event.exporter}`, event.renamed.length > 0 && [" ", chip("other name")]),
  );
  function toggle({ target }) {
    if (!target.open) return;
    body.textContent ||= event.json;
    onOpen();
  }
  const details = h("details", { toggle, "data-size": event.json.length }, summary);
  if (event.reshaped) details.append(howItWasWritten(event));
  details.append(body);
  return details;
}

function howItWasWritten({ exporter, renamed }) {
  const pair = ([ours, theirs]) => [" ", h("code", {}, ours), " is ", h("code", {}, theirs), "."];
  const sentence = `This is the fact before ${exporter} wrote it in its backend's own form.`;
  return h("p.quiet", {}, sentence, renamed.length > 0 && " There", renamed.map(pair));
}
