// The editor: a draft of a few files, checked by the service as it is typed.

import { offerResolutions } from "./conflicts.js";
import { update } from "./live.js";
import { OpenFile, OpenFiles } from "./open-files.js";
import { markup, request, tell } from "./requests.js";
import { TestRun } from "./test-runs.js";
import { t } from "./texts.js";

const CHECK_AFTER = 500;
const POLL_EVERY = 3000;

export class Editor {
  #files;
  #testRun;
  /** The release that the files are from, and the path that the editor was opened on. */
  #base;
  #opened;
  /** The latest release that has been seen. A test runs on top of it. */
  #current;
  #timer;
  /** Counts the changes, so that the check of an earlier text is not shown. */
  #revision = 0;
  #isChecking = false;
  /** The last check's verdict as it was served, and the error if it got none. */
  #served;
  #error;
  #isPublished = false;

  constructor(root) {
    this.root = root;
    this.part = (selector) => root.querySelector(selector);
    this.#current = this.#base = Number(root.dataset.base);
    this.#files = new OpenFiles(root, () => this.#changed());
    this.#testRun = new TestRun(() => [this.#draft().edits, this.#current]);
    for (const area of root.querySelectorAll("textarea")) {
      const published = "new" in area.dataset ? null : area.value;
      this.#files.add(new OpenFile(area.dataset.path, area.value, published));
      area.remove();
    }
    this.#files.show(this.#files.all[0]);
    this.#opened = this.#files.shown.path;
    this.#listen();
    this.#check();
    this.#followProject();
  }

  #listen() {
    this.part(".opener").addEventListener("submit", (event) => {
      event.preventDefault();
      this.#open(event.target);
    });
    this.part(".notes").addEventListener("click", ({ target }) => {
      if (target.matches(".place")) this.#goTo(target.closest("li").dataset);
      if (target.matches(".merge")) this.#merge();
    });
    document.addEventListener("gather", ({ target: { dataset }, detail }) => {
      if (dataset.url.endsWith("/draft/test")) Object.assign(detail, this.#draft());
      else if (dataset.url.includes("/draft/")) Object.assign(detail, this.#draftToPublish());
    });
    document.addEventListener("done", ({ target }) => {
      this.#isPublished ||= target.dataset.url.endsWith("/publish");
    });
    addEventListener("beforeunload", (event) => {
      if (!this.#isPublished && this.#draft().edits.length > 0) event.preventDefault();
    });
  }

  #draft(files = this.#files.all.filter((file) => file.isEdited)) {
    const edits = files.map(({ path, text }) => ({ path, text }));
    return { base: this.#base, edits: edits.sort((a, b) => (a.path < b.path ? -1 : 1)) };
  }

  #draftToPublish() {
    return { ...this.#draft(), opened: this.#files.get(this.#opened)?.path };
  }

  async #open(form) {
    const path = form.elements.path.value.trim().replace(/^\.?\//, "");
    if (await this.#show(path)) {
      form.reset();
      this.#files.shown.area.focus();
    }
  }

  async #goTo({ file, line = 1, column = 1 }) {
    if (await this.#show(file)) this.#files.goTo(Number(line), Number(column));
  }

  /** Shows a file, opening it if need be, and returns whether that worked. */
  async #show(path) {
    tell(this.part(".opener"));
    try {
      while (!this.#files.get(path)) {
        const [base, query] = [this.#base, new URLSearchParams({ path })];
        const response = await request("GET", `/api/v1/releases/${base}/file?${query}`);
        const { text } = await response.json();
        // A merge may have moved the base meanwhile, or a second press have opened the file.
        if (base !== this.#base || this.#files.get(path)) continue;
        this.#files.add(new OpenFile(path, text, text));
      }
      this.#files.show(this.#files.get(path));
      return true;
    } catch (error) {
      tell(this.part(".opener"), error);
      return false;
    }
  }

  /** Files that are open but not edited are merged too, since the base moves for all. */
  async #merged() {
    const describe = () => JSON.stringify(this.#draft(this.#files.all));
    const sent = describe();
    const reply = await (await request("POST", "/api/v1/draft/merge", JSON.parse(sent))).json();
    // What was typed meanwhile is not in the reply.
    return sent === describe() ? reply : this.#merged();
  }

  #moveTo(base, files) {
    for (const { path, text, published } of files) this.#files.get(path).load(text, published);
    this.#base = base;
    const link = document.querySelector("#heading a[href*='/releases/']");
    for (const key of ["href", "textContent"]) link[key] = link[key].replace(/\d+$/, base);
  }

  /** Shows what others have published in files that are not edited. Edited ones await Merge. */
  async #reloadUnedited() {
    const { base, files } = await this.#merged();
    const isStale = ({ path, published }) => !this.#files.get(path).hasPublished(published);
    const stale = files.filter(isStale);
    if (stale.some(({ path }) => this.#files.get(path).isEdited)) return;
    this.#moveTo(base, stale);
    this.#files.draw();
  }

  async #merge() {
    try {
      const { base, files } = await this.#merged();
      this.#moveTo(base, files);
      const conflicted = files.find((file) => file.has_conflicts);
      this.#files.show(conflicted ? this.#files.get(conflicted.path) : this.#files.shown);
      const lines = conflicted?.text.split("\n") ?? [];
      this.#files.goTo(lines.findIndex((line) => line.startsWith("<<<<<<< ")) + 1 || 1, 1);
      this.#changed();
    } catch (error) {
      tell(this.root, error);
    }
  }

  #changed() {
    this.#revision += 1;
    this.#files.draw();
    this.#testRun.draw();
    // Whatever was said of the draft is no longer about what is typed.
    if (this.#served !== null) this.part(".notes .judgement")?.replaceChildren(t("Checking…"));
    this.#served = null;
    this.root.querySelectorAll(".resolutions").forEach((buttons) => buttons.remove());
    document.querySelector("#effect-section .reply")?.replaceChildren();
    const publishing = document.querySelector("#publish-section form");
    if (publishing) tell(publishing);
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#check(), CHECK_AFTER);
    document.querySelector("#draft-section").ariaBusy = "true";
  }

  async #check() {
    // In a large project a check takes seconds, so they are not left to pile up.
    if (this.#isChecking) return;
    this.#isChecking = true;
    const url = `/previews/draft?${new URLSearchParams({ workflow: this.root.dataset.workflow })}`;
    const revision = this.#revision;
    let [sections, error] = [[], null];
    try {
      sections = await markup(await request("POST", url, this.#draftToPublish()));
    } catch (refusal) {
      error = refusal;
    }
    this.#isChecking = false;
    if (revision !== this.#revision) return this.#check();
    clearTimeout(this.#timer);
    const [verdict, ...rest] = sections;
    if (verdict?.outerHTML !== this.#served) {
      this.#served = verdict?.outerHTML;
      this.part(".notes").replaceChildren(...(verdict?.children ?? []));
    }
    offerResolutions(this.part(".notes").querySelectorAll("li"), this.#files);
    const section = document.querySelector("#draft-section");
    update(section, this.#testRun.keepAmong(rest));
    section.ariaBusy = "false";
    this.#error = error;
    tell(this.root, error);
    this.#files.draw();
  }

  /** Checks again when the project changes under the draft, or a refusal may have passed. */
  async #followProject() {
    for (let seen = JSON.stringify([this.#base, null]); !this.#isPublished; ) {
      await new Promise((resolve) => setTimeout(resolve, POLL_EVERY));
      // After a 401, asking again would only fill the audit log.
      if (document.hidden || this.#isChecking || this.#error?.status === 401) continue;
      let state = seen;
      try {
        const { release, unpublished } = await (await request("GET", "/api/v1/status")).json();
        if (release && release.id !== this.#current) {
          this.#current = release.id;
          this.#testRun.draw();
        }
        state = JSON.stringify([release?.id, unpublished]);
        if (state !== seen) await this.#reloadUnedited();
      } catch (error) {
        // A check shows the error.
        if (error.status === 401) state = null;
      }
      const hasFailed = this.#error?.status === 0 || this.#error?.status >= 500;
      if (this.#isChecking || this.#isPublished) continue;
      if (state !== seen || hasFailed || this.part("[data-passing]")) await this.#check();
      seen = state;
    }
  }
}
