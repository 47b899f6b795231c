// Starts what a page needs.

import { Editor } from "./editor.js";
import { handleForms } from "./forms.js";
import { keepPageFresh } from "./live.js";
import { handleLogin } from "./login.js";
import { handleLanguageSwitch } from "./texts.js";

handleForms();
handleLanguageSwitch();
const editor = document.querySelector(".editor");
if (editor) {
  new Editor(editor);
  document.querySelector("footer").hidden = true;
} else if (document.querySelector("#login-section, #code-section")) {
  handleLogin();
} else {
  document.querySelector(".bar [aria-current]")?.scrollIntoView({ block: "nearest" });
  keepPageFresh();
}
