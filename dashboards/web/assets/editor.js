// The editor: a few files, checked by the service as they are typed.

import { update } from "./live.js";
import { markup, request, tell } from "./requests.js";
import { t } from "./texts.js";

const CHECK_AFTER = 500;

export class Editor {
  /** By path: its textarea, its tab, and its text in the release, or null if it is new. */
  #files = new Map();
  #shown;
  #timer;
  #isChecking = false;
  #isOutdated = false;
  #isPublished = false;

  constructor(root) {
    this.root = root;
    this.part = (selector) => root.querySelector(selector);
    for (const area of root.querySelectorAll("textarea")) {
      this.#add(area.dataset.path, area.value, "new" in area.dataset);
      area.remove();
    }
    this.#show(this.#files.keys().next().value);
    this.#listen();
    this.#check();
  }

  #listen() {
    this.part(".opener").addEventListener("submit", (event) => {
      event.preventDefault();
      this.#open(event.target);
    });
    this.part(".removal").addEventListener("click", () => {
      this.#shown.area.disabled = !this.#shown.area.disabled;
      this.#changed();
    });
    this.part(".notes").addEventListener("click", ({ target }) => {
      if (target.matches("button")) this.#goTo(target.closest("li").dataset);
    });
    const isDrafts = ({ target }) => target.dataset.url.includes("/draft");
    document.addEventListener("gather", (event) => {
      if (isDrafts(event)) Object.assign(event.detail, this.#draft());
    });
    document.addEventListener("done", ({ target }) => {
      this.#isPublished ||= target.dataset.url.endsWith("/publish");
    });
    addEventListener("beforeunload", (event) => {
      if (!this.#isPublished && this.#draft().edits.length > 0) event.preventDefault();
    });
  }

  #add(path, text, isNew) {
    const [area, tab] = [document.createElement("textarea"), document.createElement("button")];
    Object.assign(area, { value: text, spellcheck: false, wrap: "off", ariaLabel: path });
    Object.assign(area, { autocapitalize: "off", hidden: true });
    Object.assign(tab, { type: "button", role: "tab" });
    tab.addEventListener("click", () => this.#show(path));
    area.addEventListener("input", () => this.#changed());
    area.addEventListener("scroll", () => (this.part(".gutter").scrollTop = area.scrollTop));
    area.addEventListener("keydown", keepIndent);
    this.#files.set(path, { path, area, tab, original: isNew ? null : area.value });
    this.part(".files").append(tab);
    this.part(".sheet").append(area);
  }

  async #open(form) {
    const path = form.elements.path.value.trim().replace(/^\.?\//, "");
    tell(form);
    try {
      await this.#fetch(path);
      form.reset();
      this.#changed();
    } catch (error) {
      tell(form, error);
    }
  }

  async #fetch(path) {
    if (!this.#files.has(path)) {
      const query = new URLSearchParams({ path });
      const url = `/api/v1/releases/${this.root.dataset.base}/file?${query}`;
      const { text } = await (await request("GET", url)).json();
      this.#add(path, text ?? "", text === null);
    }
    this.#show(path);
  }

  #show(path) {
    this.#shown = this.#files.get(path);
    this.#draw();
  }

  #draft() {
    const all = [...this.#files.values()].filter(isEdited);
    const edits = all.map((file) => ({ path: file.path, text: textOf(file) }));
    return { base: Number(this.root.dataset.base), edits };
  }

  #changed() {
    this.#draw();
    // What was simulated is no longer what is typed.
    document.querySelector("#effect-section .reply")?.replaceChildren();
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#check(), CHECK_AFTER);
    document.querySelector("#draft-section").ariaBusy = "true";
  }

  #draw() {
    for (const file of this.#files.values()) {
      file.area.hidden = file !== this.#shown;
      file.tab.ariaSelected = String(file === this.#shown);
      file.tab.textContent = file.path + (isEdited(file) ? " •" : "");
    }
    const { area, path } = this.#shown;
    this.part(".removal").textContent = area.disabled ? t("Keep this file") : t("Delete this file");
    const gutter = this.part(".gutter");
    const lines = area.value.split("\n").length;
    while (gutter.children.length > lines) gutter.lastChild.remove();
    while (gutter.children.length < lines) {
      gutter.appendChild(document.createElement("div")).textContent = gutter.children.length;
    }
    for (const marked of gutter.querySelectorAll("[class]")) marked.removeAttribute("class");
    for (const { dataset, className } of this.root.querySelectorAll(".problems li")) {
      if (dataset.file === path) gutter.children[dataset.line - 1]?.classList.add(className);
    }
    gutter.scrollTop = area.scrollTop;
  }

  async #check() {
    // In a large project a check takes seconds, so they are not left to pile up.
    this.#isOutdated = this.#isChecking;
    if (this.#isChecking) return;
    this.#isChecking = true;
    const section = document.querySelector("#draft-section");
    const query = new URLSearchParams({ workflow: this.root.dataset.workflow });
    let [sections, refusal] = [[], null];
    try {
      sections = await markup(await request("POST", `/previews/draft?${query}`, this.#draft()));
    } catch (error) {
      refusal = error;
    }
    this.#isChecking = false;
    if (this.#isOutdated) return this.#check();
    const [problems, ...rest] = sections;
    this.part(".notes").replaceChildren(...(problems?.children ?? []));
    update(section, rest);
    section.ariaBusy = "false";
    tell(this.part(".opener"), refusal);
    this.#draw();
  }

  async #goTo({ file, line = 1, column = 1 }) {
    await this.#fetch(file).catch((error) => tell(this.part(".opener"), error));
    const { area } = this.#shown;
    const before = area.value.split("\n").slice(0, line - 1);
    const at = before.reduce((sum, text) => sum + text.length + 1, column - 1);
    area.focus();
    area.setSelectionRange(at, at);
    area.scrollTop = this.part(".gutter").firstChild.offsetHeight * (line - 5);
  }
}

const textOf = ({ area }) => (area.disabled ? null : area.value);
const isEdited = (file) => textOf(file) !== file.original;

function keepIndent(event) {
  if (event.key !== "Enter" || event.isComposing) return;
  const { value, selectionStart } = event.target;
  const [indent] = value.slice(0, selectionStart).split("\n").at(-1).match(/^[ \t]*/);
  // Unlike a change of `value`, this can be undone.
  if (document.execCommand("insertText", false, `\n${indent}`)) event.preventDefault();
}
