// Asking the server.

const PATIENCE_MS = 60_000;
// By path: the answers since the server last told of a change.
const answers = new Map();

/** What all pages know from the last look at the server. `main.js` keeps it current. */
export const session = {
  now: null,
  isSignedOut: false,
  /** Describe the page again. */
  redraw() {},
  /** Call the page again, which fetches only what it has not yet. */
  async load() {},
  /** Fetch all of it again. */
  async reload() {},
};

export function query(values) {
  const given = Object.entries(values).filter(([, value]) => value != null && value !== "" && value !== false);
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

/** Gives the answer's `body`, and the `total` of a list that is shown in pages. A refusal has its `status`. */
export async function request(path, body) {
  const stop = new AbortController(), timer = body ? null : setTimeout(() => stop.abort(), PATIENCE_MS);
  // This header keeps the browser from asking for a password in a box of its own.
  const headers = { "X-Requested-With": "fetch", "Content-Type": "application/json" };
  // A login in the page's own address would make fetch refuse a relative one.
  const url = new URL(`api/${path}`, location.origin + location.pathname);
  const reply = await fetch(url, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body), signal: stop.signal }).catch(() => null);
  const answer = await reply?.json().catch(() => null);
  clearTimeout(timer);
  if (reply?.ok && answer) return { body: answer, total: Number(reply.headers.get("X-Total-Count")) };
  const silence = `The console's server does not answer${reply ? ` (${reply.status})` : ""}.`;
  throw Object.assign(new Error(answer?.detail ?? silence), { status: answer?.detail ? reply.status : null });
}

/** It asks again only after `forget`. */
export function getPage(path, values = {}) {
  const address = path + query(values);
  if (!answers.has(address)) answers.set(address, request(address));
  return answers.get(address);
}

export const get = async (path, values) => (await getPage(path, values)).body;
export const post = async (path, body) => (await request(path, body)).body;
export const forget = () => answers.clear();
