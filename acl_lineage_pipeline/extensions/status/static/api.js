// Calls to the service.

const TOKEN = "acl-lineage-token";
const POLL_MILLISECONDS = 1000;
const REST_FOR_EACH_MILLISECOND = 4;
const LONGEST_REST_MILLISECONDS = 10_000;
const LONGEST_MESSAGE = 500;

// `status` is the HTTP status, or 0 where nothing answered.
export class Failure extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;

export const setToken = (token) => sessionStorage.setItem(TOKEN, token);

// Resolves to `{body, version}`; the body is undefined if `version` still holds.
export async function call(path, query, { signal, version, seconds = 60, as = "json" }) {
  const headers = {
    ...(hasToken() && { Authorization: `Bearer ${sessionStorage.getItem(TOKEN)}` }),
    ...(version && { "If-None-Match": version }),
  };
  const limited = AbortSignal.any([
    AbortSignal.timeout(1000 * seconds),
    ...(signal ? [signal] : []),
  ]);
  try {
    const response = await fetch(`${path}?${new URLSearchParams(query)}`, {
      headers,
      signal: limited,
    });
    if (response.status === 304) return { version };
    if (response.status === 401) dispatchEvent(new Event("unauthorized"));
    if (!response.ok) throw new Failure(response.status, await messageOf(response));
    return { body: await response[as](), version: response.headers.get("ETag") };
  } catch (error) {
    throw error instanceof Failure ? error : new Failure(0, "No answer");
  }
}

// A proxy in front of the service may answer with a whole web page.
async function messageOf(response) {
  const isPage = response.headers.get("Content-Type")?.includes("html");
  const text = isPage ? "" : (await response.text()).trim().slice(0, LONGEST_MESSAGE);
  return text || `HTTP ${response.status} ${response.statusText}`.trim();
}

// Runs `step` until `signal` ends it, never two at once, and not while the tab is out of sight.
// A step that is `costly` for the service rests for longer, the longer it took.
export async function poll(step, signal, { costly = false } = {}) {
  for (let first = true; !signal.aborted; first = false) {
    const began = performance.now();
    if (first || !document.hidden) await step().catch(reportError);
    const rest = costly ? REST_FOR_EACH_MILLISECOND * (performance.now() - began) : 0;
    const pause = Math.max(POLL_MILLISECONDS, Math.min(rest, LONGEST_REST_MILLISECONDS));
    await new Promise((resolve) => setTimeout(resolve, pause));
  }
}
