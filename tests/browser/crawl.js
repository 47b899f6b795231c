// Visits every kind of page, by its links.

import assert from "node:assert/strict";

/** Each is the address of a page without what varies in it. */
export const KINDS = `/ /access/audit /access/tokens /access/users /accuracy /alerts
  /alerts/deliveries /alerts/silences /backfills /capacity /edit /incidents /incidents/*
  /releases /releases/* /review /runs /runs/* /runs/*/tasks/* /slas /slas/*/* /tables /tables/*
  /workflows /workflows/* /workflows/*/tasks/*`.split(/\s+/);

function kindOf(path) {
  const parts = path.split(/[?#]/)[0].split("/");
  const isKind = (kind) => kind.split("/").map((it, at) => (it === "*" ? parts[at] : it)).join("/");
  return KINDS.find((kind) => isKind(kind) === parts.join("/"));
}

/** Looks at up to `limit` pages of each kind below `url`. Gives the kinds that it has seen. */
export async function crawl(page, url, look, limit = 3) {
  const [addresses, counts] = [new Set([`${url}/`]), new Map()];
  for (const address of addresses) {
    const kind = address.startsWith(url) && kindOf(address.slice(url.length));
    assert.ok(kind, `a link leads to ${address}`);
    if (counts.set(kind, (counts.get(kind) ?? 0) + 1).get(kind) > limit) continue;
    const response = await page.goto(address);
    assert.equal(response.status(), 200, address);
    await page.locator(".empty", { hasText: "…" }).waitFor({ state: "detached" });
    await look(address, response);
    const links = await page.$$eval("a[href]", (all) => all.map((it) => it.getAttribute("href")));
    for (const link of links.filter((it) => !it.startsWith("#"))) {
      const target = new URL(link, address).href.split("#")[0];
      if (!target.startsWith(`${url}/api/`)) addresses.add(target);
    }
  }
  return [...counts.keys()].sort();
}
