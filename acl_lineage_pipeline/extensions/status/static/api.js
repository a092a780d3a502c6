const TOKEN = "acl-lineage-token";
const POLL_MILLISECONDS = 1000;

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;

export const setToken = (token) => sessionStorage.setItem(TOKEN, token);

export async function get(path, query, signal) {
  const headers = hasToken() ? { Authorization: `Bearer ${sessionStorage.getItem(TOKEN)}` } : {};
  const response = await fetch(`${path}?${new URLSearchParams(query)}`, { headers, signal });
  if (response.status === 401) dispatchEvent(new Event("unauthorized"));
  if (!response.ok) throw new Refusal(response.status, (await response.text()).trim());
  return response.json();
}

// Runs `step` until `signal` ends it, never two at once. A failure is tried again.
export async function poll(step, signal) {
  while (!signal.aborted) {
    try {
      await step();
    } catch (error) {
      if (!signal.aborted) console.warn(error);
    }
    await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
  }
}
