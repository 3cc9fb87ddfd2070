// Sends a form to the API, follows the job that it starts, and does what the form says comes next.

import { call, callForJson, parse } from "./api.js";
import { all, element, one, parsePage, prose, reporting } from "./dom.js";
import { bodyOf, pathOf, pointAt, queryOf } from "./fields.js";
import { adopt, show, underAddress, update } from "./navigation.js";
import { clearAnswer, showAnswer } from "./trial.js";

// Longer than a second, so that a key with a rate of 1 has room to cancel.
const JOB_WAIT_SECONDS = 1.5;
const UNFINISHED = ["queued", "running"];
const REDRAWING_FIELDS = ["target", "task", "algorithm"];

// A form whose answer was lost sends the same key again, and so starts no second job.
export const idempotencyKeys = new WeakMap();

/** Locks a form while `work` runs, and shows what went wrong beside the controls that it names. */
async function working(form, work) {
  const [fields, status, focused] = [one("fieldset", form), one(".working", form), document.activeElement];
  one(".problem", form).replaceChildren();
  [fields.disabled, status.hidden] = [true, false];
  const error = await reporting(one(".problem", form), work);
  [fields.disabled, status.hidden] = [false, true];
  if (form.contains(focused)) focused.focus({ preventScroll: true });
  if (error) pointAt(form, error.message);
}

export const submit = (form) =>
  working(form, async () => {
    clearAnswer(form);
    const { then } = form.dataset;
    const response = await send(form);
    if (then === "download") return save(response);
    let answer = parse((await response.text()) || "{}");
    idempotencyKeys.delete(form);
    if (then === "answer") return showAnswer(answer, form);
    if (then === "update") return update();
    if (response.status === 202) answer = await finished(answer, form);
    if (then === "refresh") return show();
    await show(then.replace(/{(.*?)}/g, (_, field) => field.split(".").reduce((part, key) => part[key], answer)));
    // A wrong guess about the file can then be corrected without choosing it again.
    const [chosen, again] = [one("[name=file]", form), one("[data-keeps-file] input")];
    if (chosen && again && !queryOf(form).some(([name]) => name === "append")) again.files = chosen.files;
  });

function send(form) {
  const [method, address] = form.dataset.request.split(" ");
  const [template, fixed] = address.split("?");
  const inQuery = "query" in form.dataset;
  const query = new URLSearchParams([...new URLSearchParams(fixed), ...(inQuery ? queryOf(form) : [])]);
  const fields = inQuery ? {} : bodyOf(form);
  if (form.closest(".trial")) fields.model = one("[data-asked]").dataset.asked;
  const path = template.replace(/{(\w+)}/, (_, name) => {
    const value = fields[name];
    delete fields[name];
    return encodeURIComponent(value);
  });
  let body = method === "GET" ? undefined : JSON.stringify(fields);
  for (const file of one("[name=file]", form)?.files ?? []) (body = new FormData()).append("file", file);
  if (!idempotencyKeys.has(form)) idempotencyKeys.set(form, crypto.getRandomValues(new Uint32Array(4)).join("-"));
  return call(`${path}?${query}`, { method, body, headers: { "idempotency-key": idempotencyKeys.get(form) } });
}

async function finished(job, form) {
  const [bar, status, cancel] = one(".working", form).children;
  const stop = () => call(`/jobs/${job.id}/cancel`, { method: "POST" });
  // Not `reporting`: a late success would wipe out the news that the job was cancelled.
  cancel.onclick = () => stop().catch((error) => one(".problem", form).replaceChildren(...prose(error.message)));
  cancel.hidden = false;
  await underAddress(`/jobs/${job.id}/page`, async () => {
    while (UNFINISHED.includes(job.status)) {
      bar.value = job.progress;
      status.textContent = job.status === "queued" ? "waiting for a worker" : "running";
      job = await callForJson(`/jobs/${job.id}?wait=${JOB_WAIT_SECONDS}`);
    }
  });
  [cancel.hidden, status.textContent] = [true, ""];
  if (job.status !== "succeeded") throw new Error(job.error ?? "The job was cancelled, and changed nothing.");
  return job;
}

async function save(response) {
  const download = decodeURIComponent(response.headers.get("content-disposition").split("''")[1]);
  const href = URL.createObjectURL(await response.blob());
  element("a", { href, download }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** Has the server draw the form to train again, if this control decides which fields it has. */
export function redrawFor(control) {
  const holder = control.closest("[data-redraw]");
  if (!holder || !control.matches("select") || !REDRAWING_FIELDS.includes(pathOf(control)[0])) return;
  const form = one("form", holder);
  return working(form, async () => {
    const response = await call(holder.dataset.redraw, { method: "POST", body: JSON.stringify(bodyOf(form)) });
    const fresh = one("[data-redraw]", parsePage(await response.text()));
    const opened = all("details[open] summary", form).map((title) => title.textContent);
    for (const title of all("summary", fresh)) title.parentNode.open ||= opened.includes(title.textContent);
    holder.replaceWith(fresh);
    adopt(fresh);
    all("select", fresh).find((select) => select.dataset.path === control.dataset.path)?.focus();
  });
}
