// Reads a form's controls as a request. The server's `Control` says what each attribute means.

import { parse } from "./api.js";
import { all, one } from "./dom.js";

const JSON_WORD = /^(true|false|-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?)$/;

const controlsOf = (form) => all("[data-path]", form);
export const pathOf = (control) => JSON.parse(control.dataset.path);

/** Gives a control's value, or undefined if it is empty. */
function valueOf(control) {
  const { value, dataset } = control;
  if (control.matches(".checks")) {
    const checked = all(":checked", control).map((box) => box.value);
    return checked.length ? checked : undefined;
  }
  if (value === "") return undefined;
  if (dataset.kind === "list") return value.split(",").map((entry) => entry.trim());
  if (dataset.kind === "cell" && JSON_WORD.test(value)) return JSON.rawJSON(value);
  try {
    return dataset.kind === "json" ? parse(value) : value;
  } catch {
    return value; // It is a word such as f1, or else the API says what it expected.
  }
}

function put(target, [key, ...rest], value) {
  if (rest.length) {
    const inner = Object.hasOwn(target, key) && target[key];
    const empty = rest[0] === 0 ? [] : {};
    value = put(inner && typeof inner === "object" ? inner : empty, rest, value);
  }
  // An assignment would lose a column that is named __proto__.
  const rules = { enumerable: true, writable: true, configurable: true };
  return Object.defineProperty(target, key, { value, ...rules });
}

export function bodyOf(form) {
  const body = parse(form.dataset.body);
  for (const control of controlsOf(form)) {
    const [path, value] = [pathOf(control), valueOf(control)];
    const isCell = path[0] === "rows" && path[1] === 0;
    if (value !== undefined || isCell) put(body, path, value ?? null);
  }
  return body;
}

/** Only changed controls are sent, since an upload keeps the earlier value of the others. */
export function queryOf(form) {
  const query = new Map();
  for (const control of controlsOf(form)) {
    const initial = control.defaultValue ?? (one("[selected]", control) ?? control.options[0]).value;
    if (control.value === initial) continue;
    const [[name, column], value] = [pathOf(control), valueOf(control) ?? ""];
    query.set(name, [...(query.get(name) ?? []), column ? `${column}:${value}` : value]);
  }
  return [...query].map(([name, values]) => [name, values.join(",")]);
}

/** Unfolds and marks the controls that an error names, as `ignore` or day_first=true does. */
export function pointAt(form, message) {
  const mentions = message.matchAll(/`([\w.]+)[^`]*`|(\w+)=|"(\w+)":|\bset (\w+)/g);
  const names = [...mentions].map((match) => match.slice(1).find(Boolean));
  const named = controlsOf(form).filter((control) =>
    names.some((name) => `${pathOf(control).join(".")}.`.startsWith(`${name}.`)),
  );
  for (const control of all(".advised", form)) control.classList.remove("advised");
  for (const control of named) {
    control.classList.add("advised");
    control.closest("details")?.setAttribute("open", "");
  }
  named[0]?.focus();
}
