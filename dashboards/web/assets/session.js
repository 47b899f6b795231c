// Offers a new login when the session has ended, without leaving the page and its unsaved work.

import { t } from "./texts.js";

/** The answer to the dialog that is open, which all refused requests share. */
let answer;

/** Resolves to whether the user wants to try again. */
export function offerLogin(loginAddress) {
  answer ??= ask(loginAddress).finally(() => (answer = undefined));
  return answer;
}

function element(name, properties, ...children) {
  const made = Object.assign(document.createElement(name), properties);
  made.append(...children);
  return made;
}

async function ask(href) {
  const title = t("Your session has ended");
  const advice = t("Log in again in a new tab, then continue here. Nothing on this page is lost.");
  const buttons = [
    element("a", { className: "button", href, target: "_blank" }, t("Log in")),
    element("button", { value: "continue" }, t("Continue")),
    element("button", {}, t("Close")),
  ];
  const form = element(
    "form",
    { method: "dialog" },
    element("div", { className: "muted" }, advice),
    element("div", { className: "buttons" }, ...buttons),
  );
  const dialog = element("dialog", { ariaLabel: title }, element("h2", {}, title), form);
  document.body.append(dialog);
  dialog.showModal();
  await new Promise((resolve) => dialog.addEventListener("close", resolve));
  dialog.remove();
  return dialog.returnValue === "continue";
}
