// A part of a view that shows one answer of the service, and keeps it true.

import { compact, query } from "./address.js";
import { call, poll } from "./api.js";
import { h, patch } from "./dom.js";
import { empty, notice } from "./parts.js";
import { render } from "./render.js";

const NO_CATALOG = 501;

// `ask(query)` gives the question, or nothing for an empty part. `draw(answer, query)` gives the
// content, and `after(element, answer)` runs once that is on screen. A `secondary` part leaves it
// to another to explain a question that is refused.
export function follow(path, { ask, draw, after, secondary = false }, signal) {
  const [warning, content] = [h("div.behind"), h("div")];
  const part = h("div.part", {}, warning, content);
  let [asked, answer, asking] = [null, undefined, new AbortController()];

  function questionNow() {
    const wanted = ask(query());
    return wanted && compact(wanted);
  }

  function show() {
    // An answer can arrive between a change of the address and the event that tells of it.
    if (JSON.stringify(questionNow()) !== asked) return;
    render(content, draw(answer, query()));
    after?.(content, answer);
  }

  function fail({ status, message }) {
    const mayPass = status === 0 || status >= 500;
    if (mayPass && answer !== undefined) {
      return patch(warning, notice("warn", `This may be out of date: ${message}. Trying again…`));
    }
    answer = undefined;
    patch(warning);
    const title = mayPass ? "This cannot be shown yet. Trying again…" : "This cannot be shown";
    render(content, !secondary && empty(title, message));
  }

  function keepAsking(question, stop) {
    let version;
    async function step() {
      const reply = await call(path, question, { signal: stop, version }).catch((error) => ({
        error,
      }));
      if (stop.aborted) return;
      version = reply.version;
      part.ariaBusy = null;
      if (reply.error?.status === NO_CATALOG) document.body.classList.add("no-catalog");
      if (reply.error) return fail(reply.error);
      if (part.closest(".of-catalog")) document.body.classList.remove("no-catalog");
      patch(warning);
      if (reply.body === undefined) return;
      answer = reply.body;
      show();
    }
    poll(step, stop, { costly: true });
  }

  function onAddress() {
    const question = questionNow();
    if (asked === (asked = JSON.stringify(question))) return answer !== undefined && show();
    asking.abort();
    [answer, asking] = [undefined, new AbortController()];
    part.ariaBusy = question ? "true" : null;
    if (question) return keepAsking(question, AbortSignal.any([signal, asking.signal]));
    patch(warning);
    patch(content);
  }

  addEventListener("address", onAddress, { signal });
  onAddress();
  return part;
}
