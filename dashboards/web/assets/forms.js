// Sends forms as JSON, and shows their previews, replies and refusals.

import { change, forgetFinishedChanges } from "./changes.js";
import { refresh, update, watch } from "./live.js";
import { address, markup, request, tell } from "./requests.js";
import { t } from "./texts.js";

/** The latest preview asked for by each form. An earlier one may be answered later. */
const previews = new WeakMap();
/** How long a preview waits for the next key. */
const TYPING_PAUSE = 400;

export function handleForms() {
  addEventListener("pageshow", ({ persisted }) => {
    forgetFinishedChanges();
    // After Back, a filter would still hold the choices that led away from this list.
    if (persisted) for (const filter of document.querySelectorAll(".filter")) filter.reset();
  });
  document.addEventListener("click", ({ target }) => {
    if (target.matches("[data-closes]")) target.closest("dialog").close();
    if (!target.matches("[data-opens]")) return;
    const form = target.nextElementSibling.querySelector("form");
    form.querySelector(".reply").replaceChildren();
    tell(form);
    forgetFinishedChanges();
    target.nextElementSibling.showModal();
    if (form.dataset.preview) preview(form);
  });
  // A text's `change` comes only with the click that leaves it, and would swallow that click.
  document.addEventListener("input", ({ target }) => {
    const isTyped = !target.matches("select, [type=checkbox]");
    if (target.form?.dataset.preview) preview(target.form, isTyped ? TYPING_PAUSE : 0);
  });
  // Each arrow key changes a select, so with a keyboard the filter waits for its button.
  let isKeyboard = false;
  document.addEventListener("keydown", () => (isKeyboard = true));
  document.addEventListener("pointerdown", () => (isKeyboard = false));
  document.addEventListener("change", ({ target }) => {
    if (!target.matches(".filter select")) return;
    if (isKeyboard) target.form.classList.add("changed");
    else target.form.submit();
  });
  document.addEventListener("submit", (event) => {
    if (!event.target.dataset.url) return;
    event.preventDefault();
    submit(event.target);
  });
}

function body(form) {
  const values = JSON.parse(form.dataset.fixed ?? "{}");
  for (const field of form.querySelectorAll(":scope > .fields [name]")) {
    const value = valueOf(field);
    if (value !== "") values[field.name] = value;
  }
  // The editor adds its draft.
  form.dispatchEvent(new CustomEvent("gather", { bubbles: true, detail: values }));
  return values;
}

/** Names the preview on show, so that the service does that or nothing. */
function confirmedBody(form) {
  const shown = form.querySelector(".preview [data-version]");
  return shown ? { ...body(form), preview: shown.dataset.version } : body(form);
}

function valueOf(field) {
  const lines = field.value.split("\n").map((line) => line.trim()).filter(Boolean);
  if (field.type === "checkbox") return field.checked;
  if (field.type === "password") return field.value;
  if (field.type === "number" && field.value !== "") return field.valueAsNumber;
  if (field.dataset.as === "lines") return lines;
  if (field.dataset.as === "pairs") return Object.fromEntries(lines.map(pair));
  return field.value.trim();
}

function pair(line) {
  const at = line.indexOf("=");
  if (at < 1) throw new Error(t("Write “{line}” as name=value", { line }));
  return [line.slice(0, at).trim(), line.slice(at + 1).trim()];
}

/** A form with a preview can be sent only while that is of its present values, and allows it. */
async function preview(form, wait = 0) {
  const [place, button] = [form.querySelector(".preview"), form.querySelector(".buttons button")];
  const turn = {};
  previews.set(form, turn);
  button.disabled = true;
  place.ariaBusy = "true";
  if (wait) await new Promise((resolve) => setTimeout(resolve, wait));
  if (previews.get(form) !== turn) return;
  let [sections, refusal] = [[], null];
  try {
    if (form.checkValidity()) {
      sections = await markup(await request("POST", form.dataset.preview, body(form)));
    }
  } catch (error) {
    refusal = error;
  }
  if (previews.get(form) !== turn) return;
  place.replaceChildren(...sections);
  place.ariaBusy = "false";
  tell(form, refusal);
  button.disabled = !canBeSent(form);
}

function canBeSent(form) {
  const place = form.querySelector(":scope > .preview");
  if (!place) return true;
  const isShown = place.ariaBusy === "false" && place.childElementCount > 0;
  return isShown && !place.querySelector("[data-bars-submit]");
}

async function submit(form) {
  const button = form.querySelector("button");
  button.disabled = true;
  tell(form);
  try {
    const response = await change(form.dataset.method, form.dataset.url, confirmedBody(form));
    form.dispatchEvent(new CustomEvent("done", { bubbles: true }));
    await THEN[form.dataset.then](form, response);
    // After these the form can still be pressed, while the next page loads or the secret is shown.
    if (!["go", "reveal"].includes(form.dataset.then)) forgetFinishedChanges();
  } catch (error) {
    if (error.code === "preview_outdated") await preview(form);
    // An earlier answer would pass for the answer to what was refused.
    if (["show", "watch"].includes(form.dataset.then)) {
      form.querySelector(".reply").replaceChildren();
      delete form.querySelector(".reply").dataset.source;
    }
    tell(form, error);
  } finally {
    button.disabled = !canBeSent(form);
  }
}

async function destination(form, response) {
  const reply = await response.json().catch(() => ({}));
  const value = (path) => path.split(".").reduce((within, key) => within?.[key], reply);
  return form.dataset.to.replace(/\{([\w.]+)\}/g, (_, path) => encodeURIComponent(value(path)));
}

const THEN = {
  async refresh(form) {
    form.closest("dialog")?.close();
    form.reset();
    await refresh();
  },
  async go(form, response) {
    location.assign(address(await destination(form, response)));
  },
  async show(form, response) {
    update(form.querySelector(".reply"), await markup(response));
  },
  async watch(form, response) {
    form.querySelector(".reply").replaceChildren();
    watch(form.querySelector(".reply"), await destination(form, response));
  },
  async reveal(form, response) {
    const [note, secret] = [document.createElement("div"), document.createElement("code")];
    secret.textContent = (await response.json()).secret;
    note.className = "secret";
    note.append(t("Copy it now. It is not shown again."), secret);
    form.querySelector(".reply").replaceChildren(note);
    form.closest("dialog").addEventListener("close", () => note.remove(), { once: true });
  },
};
