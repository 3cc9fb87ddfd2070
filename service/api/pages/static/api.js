// Calls the API with the key, and waits out restarts and rate limits.

import { one } from "./dom.js";

// Paths in the scripts and in the forms leave out the prefix that a proxy may put before them.
export const { root } = document.documentElement.dataset;

const KEY = "fitserve-key";
const OUTAGES = [502, 503, 504];
const MAX_WRITE_ATTEMPTS = 5;

export const apiKey = () => sessionStorage.getItem(KEY);
export const keepKey = (key) => sessionStorage.setItem(KEY, key);
export const forgetKey = () => sessionStorage.removeItem(KEY);
export const pause = (seconds) => new Promise((resume) => setTimeout(resume, 1000 * seconds));

/** Parses JSON, and keeps long integers, such as ids, from being rounded. */
export const parse = (text) =>
  JSON.parse(text, (_, value, context) =>
    typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER
      ? JSON.rawJSON(context.source)
      : value,
  );

export function showKeyForm(needed) {
  one("#key").hidden = !needed;
  one("main").hidden = needed;
  one("#forget").hidden = !apiKey();
  if (needed) one("#key input").focus();
}

/** Sends a request, and gives a successful response or a page that explains an error. */
export async function call(path, { method = "GET", headers = {}, body } = {}) {
  const key = apiKey();
  if (key) headers = { ...headers, authorization: `Bearer ${key}` };
  for (let attempt = 1; ; attempt++) {
    const response = await fetch(root + path, { method, headers, body }).catch(() => null);
    const isDown = !response || OUTAGES.includes(response.status);
    // Reading is always safe to repeat. Anything else is repeated only if it was turned away.
    const mayRepeat = method === "GET" || (!isDown && attempt < MAX_WRITE_ATTEMPTS);
    one("#outage").hidden = !(isDown && mayRepeat);
    if (mayRepeat && (isDown || response.status === 429)) {
      await pause(Number(response?.headers.get("retry-after")) || 1);
    } else if (response?.ok || (response?.status !== 401 && explainsItself(response))) {
      return response;
    } else {
      throw new Error(await complaint(response, key));
    }
  }
}

export const callForJson = async (...request) => parse((await (await call(...request)).text()) || "{}");

// Only the service's own pages have this header, and a proxy's error pages do not.
const explainsItself = (response) =>
  response?.headers.has("x-request-id") && response.headers.get("content-type")?.startsWith("text/html");

async function complaint(response, key) {
  if (!response) return "The service does not answer: check that it is running, then try again.";
  if (response.status === 401) {
    forgetKey();
    showKeyForm(true);
    return key ? "This API key is unknown, or has been revoked." : "";
  }
  const { detail } = await response.json().catch(() => ({}));
  return detail ?? `The answer was HTTP ${response.status}: see the log of the service or its proxy.`;
}
