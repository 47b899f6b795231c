// Requests to the service, with the session's CSRF token and errors that can be shown.

import { offerLogin } from "./session.js";
import { t } from "./texts.js";

export class Refusal extends Error {
  constructor(message, status, code) {
    super(message);
    this.code = code;
    this.status = status;
  }
}

const token = document.querySelector("meta[name=csrf-token]");

/** Where the browser finds a path of this service, which a proxy may serve under a prefix. */
export const address = (url) => (url.startsWith("/") ? document.body.dataset.basePath + url : url);

/** Gives the response, or throws a `Refusal`. `body` is sent as JSON. */
export async function request(method, url, body, idempotencyKey) {
  const attempt = () => send(method, url, body, idempotencyKey);
  const sentWith = token?.content;
  let response = await attempt();
  if (response.status === 401 && url === "/api/v1/logout") return response;
  if (token && [401, 403].includes(response.status)) {
    // A reading in the background must not interrupt.
    await renewToken(method !== "GET");
    if (token.content !== sentWith) response = await attempt();
  }
  if (response.ok) return response;
  const reply = await response.json().catch(() => null);
  const message = reply?.error?.message ?? t("the service answered {status}", response);
  const sentence = message[0].toUpperCase() + message.slice(1);
  throw new Refusal(sentence, response.status, reply?.error?.code);
}

async function send(method, url, body, idempotencyKey) {
  const headers = { "Content-Type": "application/json", "X-CSRF-Token": token?.content ?? "" };
  // The cookie may have changed in another tab, and a page must not mix languages.
  headers["X-Landfall-Language"] = document.documentElement.lang;
  if (idempotencyKey) headers["Idempotency-Key"] = idempotencyKey;
  // A reading that hangs must not pass for a page that is up to date.
  const signal = method === "GET" ? AbortSignal.timeout(120_000) : undefined;
  try {
    const options = { method, headers, signal, body: body && JSON.stringify(body) };
    return await fetch(address(url), options);
  } catch {
    throw new Refusal(t("The service does not answer"), 0);
  }
}

/** After a login in another tab, this one's token is out of date, but its unsaved work is not. */
async function renewToken(mayAsk) {
  let reply;
  do reply = await send("GET", "/api/v1/me");
  while (reply.status === 401 && mayAsk && (await offerLogin(address("/login"))));
  if (reply.ok) token.content = (await reply.json()).csrf_token ?? token.content;
}

/** The elements of a page or a fragment that the service has made. */
export async function markup(response) {
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  return [...(page.querySelector("main") ?? page.body).children];
}

/** Shows or, without an error, hides why something within `container` was refused. */
export function tell(container, error) {
  const place = container.querySelector(":scope > .refusal");
  if (!place) return;
  place.textContent = error?.message ?? "";
  place.hidden = !error;
}
