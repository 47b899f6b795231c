// Buttons that resolve the conflicts which a merge has left in the editor's files.

import { t } from "./texts.js";

const CONFLICT = /^(<{7} .*\n)((?:.*\n)*?)={7}\n((?:.*\n)*?)(>{7} .*\n?)/;
const MARKER = /^(<{7}|={7}$|\|{7})/m;

/** Adds the buttons to each listed problem that is at the start of a conflict. */
export function offerResolutions(problems, files) {
  for (const problem of problems) {
    const file = files.get(problem.dataset.file);
    const conflict = file && conflictAt(file.area.value, Number(problem.dataset.line));
    if (!conflict || problem.querySelector(".resolutions")) continue;
    const { mine, theirs } = conflict;
    const choices = [
      [t("Keep mine"), mine],
      [t("Keep theirs"), theirs],
    ];
    if (mine !== null && theirs !== null) choices.push([t("Keep both"), mine + theirs]);
    const group = document.createElement("div");
    Object.assign(group, { className: "resolutions", role: "group" });
    group.ariaLabel = problem.querySelector("button").textContent;
    for (const [textContent, text] of choices) {
      const button = Object.assign(document.createElement("button"), { textContent });
      button.addEventListener("click", () => resolve(files, file, conflict, text));
      group.append(button);
    }
    problem.lastElementChild.append(group);
  }
}

/** Returns the conflict that starts on a line. A side that has deleted the file is null. */
function conflictAt(text, line) {
  const start = text.split("\n", line - 1).reduce((sum, own) => sum + own.length + 1, 0);
  const [whole, opening, mine, theirs, closing] = text.slice(start).match(CONFLICT) ?? [];
  // With more markers inside, only a person can tell where a side ends.
  if (!whole || MARKER.test(mine + theirs)) return null;
  const side = (marker, own) => (marker.trimEnd().endsWith("(deleted)") && !own ? null : own);
  const end = start + whole.length;
  return { start, end, mine: side(opening, mine), theirs: side(closing, theirs) };
}

function resolve(files, file, { start, end, mine, theirs }, text) {
  file.isDeleted = false;
  files.show(file);
  file.area.focus();
  file.area.setSelectionRange(start, end);
  // A deleted file shows the other side's text, so that it can still be kept.
  const shown = text ?? mine ?? theirs;
  // Unlike a change of `value`, this can be undone.
  if (!document.execCommand(shown ? "insertText" : "delete", false, shown)) {
    file.area.setRangeText(shown, start, end);
  }
  file.isDeleted = text === null;
  files.onChange();
}
