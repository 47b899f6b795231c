// Starts what a page needs.

import { Editor } from "./editor.js";
import { handleForms } from "./forms.js";
import { keepPageFresh } from "./live.js";
import { handleLanguageSwitch } from "./texts.js";

handleForms();
handleLanguageSwitch();
const [editor, login] = [".editor", "#login-section form"].map((it) => document.querySelector(it));
if (editor) {
  new Editor(editor);
  document.querySelector("footer").hidden = true;
} else if (login) {
  // The demo's address fills the form in. It does not send it, or a link could log people in.
  const given = new URLSearchParams(location.hash.slice(1));
  for (const name of ["user", "password"]) login.elements[name].value ||= given.get(name) ?? "";
  history.replaceState(null, "", location.pathname + location.search);
  login.querySelector(given.has("password") ? "button" : "input").focus();
} else {
  document.querySelector(".bar [aria-current]")?.scrollIntoView({ block: "nearest" });
  keepPageFresh();
}
