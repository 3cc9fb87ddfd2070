// Starts a page, and hands each event to the module whose job it is.

import { apiKey, forgetKey, keepKey } from "./api.js";
import { one, reporting } from "./dom.js";
import { idempotencyKeys, redrawFor, submit } from "./forms.js";
import { adopt, show, watch } from "./navigation.js";
import { clearAnswer, showCurl } from "./trial.js";

document.addEventListener("submit", (event) => {
  event.preventDefault();
  const form = event.target;
  if (form.id !== "key") return submit(form);
  keepKey(one("input", form).value.trim());
  form.reset();
  reporting(one("#problem"), show);
});

document.addEventListener("input", async ({ target }) => {
  idempotencyKeys.delete(target.form);
  clearAnswer(target.form);
  if ("fills" in target.dataset && target.files.length) {
    const reader = new FileReader();
    reader.readAsDataURL(target.files[0]);
    await new Promise((loaded) => (reader.onload = loaded));
    target.nextElementSibling.value = reader.result.split(",")[1];
  }
  showCurl();
});

document.addEventListener("change", ({ target }) => redrawFor(target));

document.addEventListener("click", ({ target }) => {
  if (target.matches("[data-opens]")) target.nextElementSibling.showModal();
  if (target.matches("[data-closes]")) target.closest("dialog").close();
  if (target.matches("#forget")) {
    forgetKey();
    location.reload();
  }
});

one("#forget").hidden = !apiKey();
if (one("#shell")) await reporting(one("#problem"), show);
else adopt(one("main"));
watch();
