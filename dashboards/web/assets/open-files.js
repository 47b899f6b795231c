// The editor's open files: a tab and a text area for each, and the line numbers.

import { t } from "./texts.js";

/** A text area has only LF. The service puts a file's CRLFs back. */
const withLineFeeds = (text) => text?.replace(/\r\n?/g, "\n") ?? null;

export class OpenFile {
  isDeleted = false;

  /** `published` is its text in the release, or null if it is new. */
  constructor(path, text, published) {
    [this.area, this.tab] = [document.createElement("textarea"), document.createElement("button")];
    Object.assign(this.area, { spellcheck: false, wrap: "off", autocapitalize: "off" });
    this.area.ariaLabel = this.path = path;
    this.area.addEventListener("keydown", keepIndent);
    this.load(text, published);
  }

  /** A `text` of null deletes the file. */
  load(text, published) {
    this.published = withLineFeeds(published);
    this.isDeleted = text === null && published !== null;
    this.area.value = text ?? published ?? "";
  }

  hasPublished(text) {
    return this.published === withLineFeeds(text);
  }

  /** Whether it is new and has no text, as after a mistyped path. */
  get isBlank() {
    return this.published === null && this.area.value.trim() === "";
  }

  /** What the draft has at this path: null for no file. */
  get text() {
    return this.isDeleted || this.isBlank ? null : this.area.value;
  }

  get isEdited() {
    return this.text !== this.published;
  }
}

export class OpenFiles {
  #files = new Map();
  #lastId = 0;
  shown;

  /** `onChange` is called whenever the draft may have changed. */
  constructor(root, onChange) {
    this.part = (selector) => root.querySelector(selector);
    this.onChange = onChange;
    this.part(".files").addEventListener("keydown", (event) => this.#onKey(event));
    this.part(".closing").addEventListener("click", () => this.#close(this.shown));
    this.part(".removal").addEventListener("click", () => {
      this.shown.isDeleted = !this.shown.isDeleted;
      onChange();
    });
  }

  get all() {
    return [...this.#files.values()];
  }

  get(path) {
    return this.#files.get(path);
  }

  add(file) {
    const { area, tab } = file;
    const [name, cross] = [document.createElement("span"), document.createElement("span")];
    // A tab may hold no control, so the cross is for pointers. Others have Delete, and a button.
    Object.assign(cross, { className: "cross", ariaHidden: "true", textContent: "×" });
    cross.title = t("Close this tab");
    Object.assign(tab, { type: "button", role: "tab", id: `file-tab-${++this.#lastId}` });
    tab.setAttribute("aria-controls", this.part(".sheet").id);
    tab.append(name, cross);
    tab.addEventListener("click", ({ target }) => {
      if (target === cross) this.#close(file);
      else this.show(file);
    });
    area.addEventListener("input", this.onChange);
    area.addEventListener("scroll", () => (this.part(".gutter").scrollTop = area.scrollTop));
    this.#files.set(file.path, file);
    this.part(".files").append(tab);
    this.part(".sheet").append(area);
  }

  show(file) {
    this.shown = file;
    this.draw();
  }

  /** Puts the cursor at a line and a column of the file on show. */
  goTo(line, column) {
    const { area } = this.shown;
    const lines = area.value.split("\n");
    const start = lines.slice(0, line - 1).reduce((sum, text) => sum + text.length + 1, 0);
    // Columns count characters, and a text area counts UTF-16 units.
    const at = start + [...(lines[line - 1] ?? "")].slice(0, column - 1).join("").length;
    area.focus();
    area.setSelectionRange(at, at);
    area.scrollTop = this.part(".gutter").firstChild.offsetHeight * (line - 5);
  }

  draw() {
    for (const file of this.all) {
      const isShown = file === this.shown;
      Object.assign(file.area, { hidden: !isShown, readOnly: file.isDeleted });
      file.area.classList.toggle("deleted", file.isDeleted);
      Object.assign(file.tab, { ariaSelected: String(isShown), tabIndex: isShown ? 0 : -1 });
      file.tab.firstChild.textContent = file.path + (file.isEdited ? " •" : "");
      file.tab.lastChild.hidden = this.#files.size === 1;
    }
    const { tab, isDeleted, isBlank } = this.shown;
    this.part(".sheet").setAttribute("aria-labelledby", tab.id);
    this.part(".removal").textContent = isDeleted ? t("Keep this file") : t("Delete this file");
    this.part(".closing").disabled = this.#files.size === 1;
    this.part(".blank").hidden = !isBlank;
    this.#drawGutter();
  }

  #drawGutter() {
    const [{ area, path }, gutter] = [this.shown, this.part(".gutter")];
    const lines = area.value.split("\n").length;
    while (gutter.children.length > lines) gutter.lastChild.remove();
    while (gutter.children.length < lines) {
      gutter.appendChild(document.createElement("div")).textContent = gutter.children.length;
    }
    for (const marked of gutter.querySelectorAll("[class]")) marked.removeAttribute("class");
    for (const { dataset, className } of this.part(".notes").querySelectorAll("li")) {
      if (dataset.file === path) gutter.children[dataset.line - 1]?.classList.add(className);
    }
    gutter.scrollTop = area.scrollTop;
  }

  #onKey(event) {
    const [all, at] = [this.all, this.all.indexOf(this.shown)];
    const moves = { ArrowLeft: at - 1, ArrowRight: (at + 1) % all.length, Home: 0, End: -1 };
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    if (event.key === "Delete") this.#close(this.shown);
    else if (event.key in moves) this.show(all.at(moves[event.key]));
    else return;
    event.preventDefault();
    this.shown.tab.focus();
  }

  #close(file) {
    if (this.#files.size === 1) return;
    if (file.isEdited && !confirm(t("Discard your changes to {path}?", file))) return;
    const at = this.all.indexOf(file);
    this.#files.delete(file.path);
    file.tab.remove();
    file.area.remove();
    if (file === this.shown) this.shown = this.all[at] ?? this.all.at(-1);
    this.onChange();
    this.shown.tab.focus();
  }
}

function keepIndent(event) {
  if (event.key !== "Enter" || event.isComposing) return;
  const { value, selectionStart } = event.target;
  const [indent] = value.slice(0, selectionStart).split("\n").at(-1).match(/^[ \t]*/);
  // Unlike a change of `value`, this can be undone.
  if (document.execCommand("insertText", false, `\n${indent}`)) event.preventDefault();
}
