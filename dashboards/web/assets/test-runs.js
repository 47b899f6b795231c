// The editor's test run: it outlasts the checks of a draft, and says when it is out of date.

import { t } from "./texts.js";

const find = (selector = "") => document.querySelector(`#test-section ${selector}`);

export class TestRun {
  /** What was last sent to be tested, as text, and what the result on show is of. */
  #sent;
  #tested;
  #isTaskChosen = false;

  /** `describeDraft` returns a value that differs whenever the draft or its project does. */
  constructor(describeDraft) {
    const inputs = () => (find() ? [...new FormData(find("form")).values()] : []);
    this.describe = () => JSON.stringify([describeDraft(), inputs()]);
    const listen = (type, act) =>
      document.addEventListener(type, ({ target }) => target.closest("#test-section") && act());
    listen("change", () => (this.#isTaskChosen = true));
    listen("gather", () => (this.#sent = this.describe()));
    listen("input", () => this.draw());
    listen("done", () => {
      [this.#tested, this.#isTaskChosen] = [this.#sent, true];
      this.draw();
    });
  }

  /** Takes the tasks from a check's sections, and returns those with the test's own kept. */
  keepAmong(sections) {
    if (!find()) return sections;
    const fresh = sections.find((section) => section.id === find().id);
    if (!fresh) return [...sections, find()];
    const [select, { options }] = [find("select"), fresh.querySelector("select")];
    const [chosen, names] = [select.value, [...options].map((option) => option.value)];
    if (String(names) !== String([...select.options].map((option) => option.value))) {
      select.replaceChildren(...options);
      select.value = this.#isTaskChosen && names.includes(chosen) ? chosen : names[0];
    }
    return sections;
  }

  draw() {
    const isOutdated = this.#tested !== undefined && this.#tested !== this.describe();
    if (!find() || isOutdated === Boolean(find(".outdated"))) return;
    if (!isOutdated) return find(".outdated").remove();
    const note = document.createElement("div");
    Object.assign(note, { className: "outdated warning", role: "status" });
    note.textContent = t("Out of date: the text, the project or the inputs have changed since.");
    find(".reply").before(note);
  }
}
