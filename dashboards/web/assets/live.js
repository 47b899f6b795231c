// Keeps a page, and the fragments and logs in it, up to date.

import { markup, request } from "./requests.js";
import { t } from "./texts.js";

const LEAST_PAUSE = 3000;
/** A pause is this many times what the last request took, so a tab costs the service little. */
const REST = 20;
const LONGEST_LOG = 2_000_000;

/** Each section's HTML as it was served, before any script or person changed it. */
const served = new WeakMap();
const main = document.querySelector("main");
let updatedAt = new Date();

const pause = (length) => new Promise((resolve) => setTimeout(resolve, length));

async function visible() {
  while (document.hidden) {
    await new Promise((resolve) => {
      document.addEventListener("visibilitychange", resolve, { once: true });
    });
  }
}

export async function keepPageFresh() {
  for (const section of main.children) served.set(section, section.outerHTML);
  wake(main);
  for (let took = 0; ; ) {
    await pause(Math.max(LEAST_PAUSE, took * REST));
    await visible();
    const began = performance.now();
    await refresh();
    took = Math.min(performance.now() - began, LEAST_PAUSE);
  }
}

export async function refresh() {
  const warning = document.querySelector("#stale");
  const warn = (cause) => {
    const seconds = Math.round((Date.now() - updatedAt) / 1000);
    const minutes = Math.round(seconds / 60);
    warning.textContent =
      seconds < 120
        ? t("Not updated for {seconds} seconds. {cause}.", { seconds, cause })
        : t("Not updated for {minutes} minutes. {cause}.", { minutes, cause });
    warning.hidden = false;
  };
  const slow = setTimeout(warn, 15_000, t("The service is slow to answer"));
  try {
    const response = await request("GET", location.href);
    if (response.redirected) {
      // What is typed in a dialog is kept. Sending it offers a login.
      if (document.querySelector("dialog[open]")) return warn(t("Your session has ended"));
      return location.assign(`${response.url}#ended`);
    }
    update(main, await markup(response));
    updatedAt = new Date();
    warning.hidden = true;
  } catch (error) {
    if (!main.querySelector("#refusal-section")) warn(error.message);
  } finally {
    clearTimeout(slow);
  }
}

/** Fills `container` from `url` for as long as it is in the page and is given no other. */
export async function watch(container, url) {
  container.dataset.source = url;
  const isCurrent = () =>
    container.isConnected &&
    container.dataset.source === url &&
    !container.querySelector("[data-settled]");
  while (isCurrent()) {
    const began = performance.now();
    try {
      const response = await request("GET", url);
      if (isCurrent()) update(container, await markup(response));
    } catch (error) {
      const place = container.querySelector(".empty");
      if (place) place.textContent = `${error.message}.`;
      if (error.status === 401) return;
    }
    await pause(Math.max(LEAST_PAUSE / 2, (performance.now() - began) * REST));
    await visible();
  }
}

/** Replaces the sections that have changed, but for one that somebody is using. */
export function update(container, sections) {
  const old = new Map([...container.children].map((section) => [section.id, section]));
  let previous = null;
  for (const fresh of sections) {
    const section = old.get(fresh.id);
    old.delete(fresh.id);
    if (section && (isSame(section, fresh) || isInUse(section))) {
      previous = section;
      continue;
    }
    served.set(fresh, fresh.outerHTML);
    if (section) replace(section, fresh);
    else if (previous) previous.after(fresh);
    else container.prepend(fresh);
    wake(fresh, section);
    previous = fresh;
  }
  for (const gone of old.values()) if (!isInUse(gone)) gone.remove();
}

function isSame(section, fresh) {
  const { version } = fresh.dataset;
  return version ? version === section.dataset.version : served.get(section) === fresh.outerHTML;
}

function isInUse(section) {
  const selection = getSelection();
  return (
    section.querySelector("dialog[open], :is(input, select, textarea):focus") ||
    (!selection.isCollapsed && section.contains(selection.anchorNode))
  );
}

function replace(section, fresh) {
  const all = (within, selector) => [...within.querySelectorAll(selector)];
  const focus = all(section, "a, button").indexOf(document.activeElement);
  const scrolls = all(section, ".scroll, pre").map((it) => [it.scrollLeft, it.scrollTop]);
  section.replaceWith(fresh);
  all(fresh, ".scroll, pre").forEach((it, index) => it.scrollTo(...(scrolls[index] ?? [0, 0])));
  all(fresh, "a, button")[focus]?.focus({ preventScroll: true });
}

/** Starts what new elements need. `earlier` is what they replace. */
function wake(within, earlier) {
  for (const later of within.querySelectorAll("[data-source]")) watch(later, later.dataset.source);
  for (const log of within.querySelectorAll(".log")) {
    log.scrollTop = log.scrollHeight;
    if (log.dataset.follow) follow(log);
  }
  const focus = !earlier && within.querySelector(".node.focus");
  if (focus) {
    const frame = focus.closest(".scroll");
    const [node, view] = [focus, frame].map((it) => it.getBoundingClientRect());
    frame.scrollLeft += node.left + node.width / 2 - view.left - view.width / 2;
  }
}

/** Polls, since a reply that stayed open would take one of the browser's few connections. */
async function follow(log) {
  let offset = Number(log.dataset.offset);
  while (offset !== null) {
    await pause(1000);
    await visible();
    if (!log.isConnected) return;
    const part = await request("GET", `${log.dataset.follow}?offset=${offset}`)
      .then((response) => response.json())
      .catch(() => null);
    if (part) {
      extend(log, part);
      offset = part.next;
    }
  }
}

/** The service cleans the text, and sends an unfinished line again until it is complete. */
function extend(log, { text, unfinished }) {
  const earlier = log.querySelector(".unfinished");
  if (!text && unfinished === (earlier?.textContent ?? "")) return;
  const isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 30;
  earlier?.remove();
  log.append(text);
  if (log.textContent.length > LONGEST_LOG) {
    // The cut must not leave the second half of a surrogate pair.
    log.textContent = log.textContent.slice(-LONGEST_LOG / 2).replace(/^[\udc00-\udfff]/, "");
  }
  if (unfinished) {
    const line = document.createElement("span");
    log.append(Object.assign(line, { className: "unfinished", textContent: unfinished }));
  }
  if (isAtEnd) log.scrollTop = log.scrollHeight;
}
