// Shows a model's answer for reading, and the curl command that gets the same.

import { apiKey, root } from "./api.js";
import { all, element, one, prose } from "./dom.js";
import { bodyOf } from "./fields.js";

const MAX_ROWS = 100;

export function showCurl() {
  const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  for (const form of all(".trial form")) {
    const body = { model: one("[data-address]").dataset.address, ...bodyOf(form) };
    one(".curl", form.parentNode).textContent = [
      `curl ${quoted(location.origin + root + form.dataset.request.split(" ")[1])}`,
      ...(apiKey() ? ['-H "authorization: Bearer $FITSERVE_API_KEY"'] : []),
      "-H 'content-type: application/json'",
      `-d ${quoted(JSON.stringify(body))}`,
    ].join(" \\\n  ");
  }
}

export function clearAnswer(form) {
  const output = form.closest(".trial")?.querySelector("output");
  if (!output) return;
  output.replaceChildren();
  output.nextElementSibling.hidden = true;
}

export function showAnswer(answer, form) {
  const output = one("output", form.parentNode);
  const warnings = (answer.warnings ?? []).map((text) => element("p", { className: "warnings" }, ...prose(text)));
  output.replaceChildren(...parts(answer), ...warnings);
  output.nextElementSibling.hidden = false;
  const lines = Object.entries(answer).map(([name, value]) => `  "${name}": ${JSON.stringify(value)}`);
  one(".answer", form.parentNode).textContent = `{\n${lines.join(",\n")}\n}`;
}

/** Yields the prediction, then whatever came with it. The answer is to one row. */
function* parts(answer) {
  const { model, warnings, warning_columns, feedback, ...outputs } = answer;
  const { predictions, classes, probabilities, actions, values, marginals, states, ...rest } = outputs;
  const { recommendations, forecasts, lower, upper, ...others } = rest;
  let prediction = predictions ? predictions[0] : (recommendations ?? forecasts);
  if ("scores" in answer && "threshold" in answer) prediction = prediction ? "anomaly" : "normal";
  yield tableOf(prediction) ?? element("p", { className: "prediction" }, spelled(prediction));
  if (lower) yield fact("interval", `${spelled(lower[0])} to ${spelled(upper[0])}`);
  if (probabilities) yield likeliest("class", classes, probabilities[0]);
  if (actions && values) yield tableOf(actions.map((action, at) => ({ action, value: values[0][at] })));
  for (const [name, chances] of Object.entries(marginals?.[0] ?? {})) {
    if (chances) yield likeliest(name, values[name], chances);
  }
  if (states) yield fact("states", spelled(states));
  for (const [name, output] of Object.entries(others)) {
    const value = Array.isArray(output) ? output[0] : output;
    yield tableOf(value, name) ?? fact(name, spelled(value));
  }
}

const isRecord = (value) => value?.constructor === Object;
const fact = (name, text) => element("p", {}, element("span", { className: "note" }, name), " ", text);

function spelled(value) {
  if (typeof value === "string") return value;
  if (Array.isArray(value)) {
    return value.map((entry) => (Array.isArray(entry) ? `[${spelled(entry)}]` : spelled(entry))).join(", ") || "none";
  }
  if (typeof value !== "number" || Number.isInteger(value)) return JSON.stringify(value ?? null);
  return String(Number(Math.abs(value) < 1000 ? value.toPrecision(5) : value.toFixed(2)));
}

function likeliest(heading, labels, chances) {
  const rows = labels.map((label, at) => [label, chances[at]]).sort((a, b) => b[1] - a[1]);
  return table([heading, "probability"], rows);
}

/** Makes a table of an object or of a list of objects, and gives nothing for any other value. */
function tableOf(value, name = "prediction") {
  if (isRecord(value)) return table(["", name], Object.entries(value));
  if (!Array.isArray(value) || !isRecord(value[0])) return undefined;
  const headings = Object.keys(value[0]).filter((key) => value.some((record) => record[key] !== null));
  return table(headings, value.map((record) => headings.map((key) => record[key])));
}

function table(headings, rows) {
  const cell = (value, at) =>
    at && headings[at] === "probability"
      ? element("td", {}, element("meter", { value }), ` ${(100 * value).toFixed(1)}%`)
      : element("td", {}, spelled(value));
  const head = element("thead", {}, element("tr", {}, ...headings.map((text) => element("th", {}, text))));
  const body = rows.slice(0, MAX_ROWS).map((row) => element("tr", {}, ...row.map(cell)));
  const cut = rows.length > MAX_ROWS ? [element("caption", {}, `The first ${MAX_ROWS} of ${rows.length}`)] : [];
  return element("div", { className: "scroll" }, element("table", {}, ...cut, head, element("tbody", {}, ...body)));
}
