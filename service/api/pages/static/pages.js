// Sends the pages' forms to the API, with the key. All markup comes from the server's templates.

const KEY = "fitserve-key";
const JSON_WORD = /^(true|false|-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?)$/;
const one = (selector, within = document) => within.querySelector(selector);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
// Paths in this script and in the forms leave out the prefix that a proxy may put before them.
const { root } = document.documentElement.dataset;
const source = one("main").dataset.source || location.pathname.slice(encodeURI(root).length);

// Long integers, such as ids, would otherwise be rounded.
const parse = (text) =>
  JSON.parse(text, (_, value, context) =>
    typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER
      ? JSON.rawJSON(context.source)
      : value,
  );

async function call(path, options = {}) {
  const key = sessionStorage.getItem(KEY);
  const headers = key ? { authorization: `Bearer ${key}` } : {};
  const response = await fetch(root + path, { ...options, headers }).catch(() => {
    throw new Error("The service does not answer: check that it is running, then try again.");
  });
  if (response.ok) return response.text();
  if (response.status === 401) {
    sessionStorage.removeItem(KEY);
    showKeyForm(true);
    if (!key) throw new Error("");
  }
  const unexplained = `The answer was HTTP ${response.status}: see the log of the service or its proxy.`;
  const { detail } = await response.json().catch(() => ({}));
  throw new Error(detail ?? unexplained);
}

function showKeyForm(needed) {
  one("#key").hidden = !needed;
  one("main").hidden = needed;
  one("#forget").hidden = !sessionStorage.getItem(KEY);
  if (needed) one("#key input").focus();
}

async function reporting(place, work) {
  try {
    await work();
    place.textContent = "";
  } catch (error) {
    place.textContent = error.message;
  }
}

async function refresh(selector = "main") {
  const fresh = new DOMParser().parseFromString(await call(source), "text/html");
  document.title = fresh.title;
  one(selector).replaceWith(one(selector, fresh));
  showKeyForm(false);
  all(".trial").forEach(showCurl);
}

function cellOf({ value, dataset }) {
  if (value === "") return null;
  if (dataset.kind === "plain" && JSON_WORD.test(value)) return JSON.rawJSON(value);
  if (dataset.kind !== "json") return value;
  try {
    return parse(value);
  } catch {
    return value; // The API says what it expected.
  }
}

function bodyOf(form) {
  const body = parse(form.dataset.body);
  const given = all("[data-key]", form).filter((field) => field.value || !("optional" in field.dataset));
  const cells = Object.fromEntries(given.map((field) => [parse(field.dataset.key), cellOf(field)]));
  return JSON.stringify(body.rows ? { ...body, rows: [cells] } : { ...body, ...cells });
}

function showCurl(trial) {
  const form = one("form", trial);
  const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  one(".curl", trial).textContent = [
    `curl ${quoted(location.origin + root + form.dataset.request.split(" ")[1])}`,
    ...(sessionStorage.getItem(KEY) ? ['-H "authorization: Bearer $FITSERVE_API_KEY"'] : []),
    "-H 'content-type: application/json'",
    `-d ${quoted(bodyOf(form))}`,
  ].join(" \\\n  ");
}

function showAnswer(answer, form) {
  const values = [answer.recommendations ?? answer.predictions[0]].flat();
  const words = values.map((value) => value?.item ?? value?.entity ?? value);
  const spelled = (word) => (typeof word === "string" ? word : JSON.stringify(word));
  one("output", form).textContent = words.map(spelled).join(", ") || "none";
  const lines = Object.entries(answer).map(([name, value]) => `  "${name}": ${JSON.stringify(value)}`);
  one(".answer", form.parentNode).textContent = `{\n${lines.join(",\n")}\n}`;
}

const AFTERWARDS = {
  answer: showAnswer,
  dataset: ({ ref }) => location.assign(`${root}/datasets/${ref}/page`),
  report: ({ model }) => location.assign(`${root}/models/${model}/report`),
  refresh: () => refresh(),
  lists: () => refresh("#lists"),
};

async function finished(job, form) {
  const [bar, status, cancel] = one(".working", form).children;
  const stop = () => call(`/jobs/${job.id}/cancel`, { method: "POST" });
  // Not `reporting`: a late success would wipe out the news that the job was cancelled.
  cancel.onclick = () => stop().catch((error) => (one(".problem", form).textContent = error.message));
  cancel.hidden = false;
  while (job.status === "queued" || job.status === "running") {
    bar.value = job.progress;
    status.textContent = job.status === "queued" ? "waiting for a worker" : "running";
    job = parse(await call(`/jobs/${job.id}?wait=0.5`));
  }
  if (job.status !== "succeeded") throw new Error(job.error ?? "The job was cancelled, and changed nothing.");
  return job;
}

async function send(form) {
  const [method, path] = form.dataset.request.split(" ");
  const options = all("[data-query]", form).filter((field) => field.value);
  const query = new URLSearchParams(options.map((field) => [field.dataset.query, field.value]));
  const body = one("[name=file]", form) ? new FormData(form) : bodyOf(form);
  const answer = parse(await call(`${path}?${query}`, { method, body }));
  const started = answer.status === "queued" || answer.status === "running";
  await AFTERWARDS[form.dataset.then](started ? await finished(answer, form) : answer, form);
}

async function watchJobs() {
  const path = one("[data-watch]")?.dataset.watch;
  if (path && !document.hidden && !one("main").hidden) {
    await reporting(one("#problem"), async () => {
      const jobs = parse(await call(path)).items;
      const shown = all("[data-job]").map(({ dataset }) => dataset.job + dataset.status);
      if (`${shown}` !== `${jobs.map((job) => job.id + job.status)}`) await refresh("#lists");
      for (const job of jobs) one(`[data-job="${job.id}"] progress`)?.setAttribute("value", job.progress);
    });
  }
  setTimeout(watchJobs, one("[data-status=running], [data-status=queued]") ? 500 : 3000);
}

document.addEventListener("submit", async (event) => {
  event.preventDefault();
  const form = event.target;
  if (form.id === "key") {
    sessionStorage.setItem(KEY, one("input", form).value.trim());
    form.reset();
    return reporting(one("#problem"), refresh);
  }
  const [button, working] = [one("button", form), one(".working", form)];
  for (const stale of all(".problem, output, .answer", form.closest(".trial") ?? form)) stale.textContent = "";
  [button.disabled, working.hidden] = [true, false];
  await reporting(one(".problem", form), () => send(form));
  [button.disabled, working.hidden] = [false, true];
});

document.addEventListener("input", async ({ target }) => {
  if ("fills" in target.dataset && target.files.length) {
    const reader = new FileReader();
    reader.readAsDataURL(target.files[0]);
    await new Promise((loaded) => (reader.onload = loaded));
    target.nextElementSibling.value = reader.result.split(",")[1];
  }
  all(".trial").forEach(showCurl);
});

one("#forget").onclick = () => {
  sessionStorage.removeItem(KEY);
  location.reload();
};

if ("source" in one("main").dataset) await reporting(one("#problem"), refresh);
all(".trial").forEach(showCurl);
watchJobs();
