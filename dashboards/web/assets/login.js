// The login page: the way to an OpenID Connect provider and back, and the demo's filled-in form.

import { address, request, tell } from "./requests.js";
import { t } from "./texts.js";

/** Keeps the page that was asked for while the browser is at the provider. */
const NEXT = "landfall-next";

export function handleLogin() {
  const form = (section) => document.querySelector(`#${section}-section form`);
  const [login, provider] = [form("login"), form("provider")];
  const query = new URLSearchParams(location.search);
  const given = new URLSearchParams(location.hash.slice(1));
  history.replaceState(null, "", location.pathname + (query.has("state") ? "" : location.search));
  if (!login) return;

  // The demo's address fills the form in. It does not send it, or a link could log people in.
  for (const name of ["user", "password"]) login.elements[name].value ||= given.get(name) ?? "";
  const first = provider?.querySelector("button") ?? login.querySelector("input");
  (given.has("password") ? login.querySelector("button") : first).focus();
  if (given.has("ended")) tell(provider ?? login, { message: t("Your session has ended") });
  if (!provider) return;

  if (query.has("state")) {
    provider.dataset.to = login.dataset.to = sessionStorage.getItem(NEXT) ?? "/";
  }
  provider.addEventListener("submit", (event) => {
    event.preventDefault();
    event.stopPropagation();
    attempt(provider, start);
  });
  if (query.has("code")) attempt(provider, () => finish(provider, query));
}

async function attempt(form, step) {
  tell(form);
  try {
    await step(form);
  } catch (error) {
    tell(form, error);
  }
}

async function start(form) {
  const { url } = await (await request("POST", form.dataset.url, {})).json();
  sessionStorage.setItem(NEXT, form.dataset.to);
  location.assign(url);
}

async function finish(form, query) {
  const answer = { code: query.get("code"), state: query.get("state") ?? "" };
  await request("POST", "/api/v1/login/oidc/finish", answer);
  location.replace(address(form.dataset.to));
}
