// Fetches pages with the key, and keeps the open one up to date.

import { call, callForJson, pause, root, showKeyForm } from "./api.js";
import { all, one, parsePage, prose, reporting } from "./dom.js";
import { showCurl } from "./trial.js";

const POLL_SECONDS = 2;
const addressBar = () => location.pathname.slice(encodeURI(root).length) + location.search || "/";

let current = addressBar();
// Each live part as the server last sent it. A part is left alone until that changes.
const served = new Map();

/** Finishes a part of a page that has come from the server. */
export function adopt(part) {
  for (const live of [part, ...all("[data-live]", part)]) {
    if (live.dataset.live) served.set(live.dataset.live, live.outerHTML);
  }
  for (const sentence of all(".prose", part)) sentence.replaceChildren(...prose(sentence.textContent));
  showCurl();
}

async function fetchPage(path) {
  const headers = { accept: "text/html, application/xhtml+xml" };
  return parsePage(await (await call(path === "/" ? "/overview" : path, { headers })).text());
}

/** Replaces the whole page: with the one at `path`, or else with a fresh copy of itself. */
export async function show(path = current) {
  const fresh = await fetchPage(path);
  document.title = fresh.title;
  one("main").replaceWith(one("main", fresh));
  adopt(one("main"));
  showKeyForm(false);
  if (path === current) return;
  history.pushState(null, "", root + path);
  current = addressBar();
  scrollTo(0, 0);
}

/** Replaces the live parts that have changed, and leaves what was typed elsewhere. */
export async function update() {
  const main = one("main");
  const fresh = one("main", await fetchPage(current));
  if (!main.isConnected) return;
  if (!fresh.dataset.stamp) return show(); // What the page showed has been deleted.
  main.dataset.stamp = fresh.dataset.stamp;
  for (const part of all("[data-live]", fresh)) {
    if (served.get(part.dataset.live) === part.outerHTML) continue;
    one(`[data-live=${part.dataset.live}]`, main)?.replaceWith(part);
    adopt(part);
  }
}

/** Runs `work` under another address, which is where a reload then leads. */
export async function underAddress(path, work) {
  history.replaceState(null, "", root + path);
  try {
    return await work();
  } finally {
    history.replaceState(null, "", root + current);
  }
}

export async function watch() {
  for (;;) {
    await pause(POLL_SECONDS);
    const main = one("main:not([hidden]):has([data-live])");
    // A form at work gets all of a key's rate.
    if (!main || document.hidden || one(".working:not([hidden])")) continue;
    await reporting(one("#problem"), async () => {
      const { stamp, progress } = await callForJson("/overview/changes");
      if (stamp !== main.dataset.stamp) await update();
      for (const bar of all("[data-job]")) bar.value = progress[bar.dataset.job] ?? bar.value;
    });
  }
}

addEventListener("popstate", () => location.reload());
