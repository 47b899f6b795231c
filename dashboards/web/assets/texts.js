// The scripts' texts in the page's language, and the switch between languages.

const texts = JSON.parse(document.querySelector("meta[name=texts]")?.content ?? "{}");
const YEAR = 365 * 24 * 3600;

/** Translates a text from `locales/zh/scripts.json`, and fills each `{name}` in from `values`. */
export function t(english, values = {}) {
  return (texts[english] ?? english).replace(/\{(\w+)\}/g, (all, name) => values[name] ?? all);
}

export function handleLanguageSwitch() {
  const button = document.querySelector("[data-language]");
  button.addEventListener("click", () => {
    const where = `path=${document.body.dataset.basePath || "/"}; max-age=${YEAR}; samesite=lax`;
    document.cookie = `landfall_language=${button.dataset.language}; ${where}`;
    location.reload();
  });
}
