// The latest events sent, newest first.

import { get, poll } from "./api.js";
import { chip, counted, empty, fill, h } from "./dom.js";

const MOST_ROWS = 200;
const TONES = { RUN_COMPLETE: "good", RUN_FAIL: "bad", RUN_ABORT: "warn", DATASET: "accent" };

export function tailView(root, _query, signal) {
  const list = h("div.events.card", { hidden: "" });
  const total = h("p.quiet");
  const nothing = empty("Nothing has been sent yet", "Events show here as they leave.");
  const pause = h("button", { click: () => setPaused(!paused) }, "Pause");
  let paused = false;
  let last = { count: 0 };

  function setPaused(value) {
    paused = value;
    pause.textContent = paused ? "Resume" : "Pause";
  }

  function row(event) {
    const body = h("pre", { tabindex: 0 }, "Loading…");
    const open = async () => {
      setPaused(true); // or the row would slide away while it is read
      try {
        const found = await get("page/event", { number: event.number }, signal);
        body.textContent = JSON.stringify(found, null, 2);
      } catch (error) {
        body.textContent = error.message;
      }
    };
    const summary = h(
      "summary",
      {},
      h("time.quiet", {}, new Date(event.time * 1000).toLocaleTimeString("en-GB")),
      h("span", {}, chip(event.event_type, TONES[event.event_type])),
      h("code", {}, event.dataset),
      h("span.quiet", {}, event.job),
      h("span", {}, `→ ${event.exporter}`),
    );
    const details = h("details", {}, summary, body);
    details.addEventListener("toggle", open, { once: true });
    return details;
  }

  fill(root, h("div.heading", {}, h("h2", {}, "Outgoing events"), total, pause), nothing, list);
  poll(async () => {
    if (paused) return;
    const news = await get("page/tail", { after: last.count }, signal);
    if (paused) return;
    if (last.count && news.started !== last.started) {
      last = { count: 0 }; // the service has restarted
      return;
    }
    if (!last.count) list.replaceChildren();
    last = news;
    list.prepend(...news.events.reverse().map(row));
    while (list.children.length > MOST_ROWS) list.lastChild.remove();
    total.textContent = `${counted(news.count, "event")} sent; open one to see it as OpenLineage`;
    list.hidden = total.hidden = !news.count;
    nothing.hidden = news.count > 0;
  }, signal);
}
