// Logins, roles, requests from other sites, and text that looks like markup.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import http from "node:http";
import { after, afterEach, before, test } from "node:test";

import { KINDS, crawl } from "./crawl.js";
import { PASSWORD, Site, eventually, follow, logIn, press, section, sees } from "./site.js";

const NAME = `<img src=x onerror=alert(1) class=planted> "it's" #1?&%20 {id}`;
const TEXT = `</pre></textarea></title><script class=planted>alert(1)</script><i class="planted">`;
const TABLE = "</title><img src=x onerror=alert(1) class=planted> #1?&%20";
const WORKFLOW = {
  name: NAME,
  owner: NAME,
  description: TEXT,
  schedule: "0 1 * * *",
  tasks: {
    [NAME]: { shell: "cat hostile.txt; exit 1", description: TEXT, pool: "warehouse" },
    report: { shell: "true", needs: [NAME], reads: ["a"], writes: [TABLE], sla: { within: "12h" } },
    hold: { shell: "sleep 600" },
    quick: { shell: "true", writes: [`${TABLE}/2`], sla: { within: "12h" } },
  },
};

const site = new Site();
let run;
before(async () => {
  await site.start({ "workflows/a.yaml": JSON.stringify(WORKFLOW), "hostile.txt": TEXT });
  site.write("note.txt", TEXT);
  await eventually("a release", async () => (await site.api("GET releases")).items.length > 1);
  run = await site.trigger(NAME);
  await site.api("POST silences", { matchers: ["task=<b>"], duration: "1h", comment: TEXT });
  await site.api("POST tokens", { name: "admins", user: "admin" });
  const has = (list, count) => async () => (await site.api(`GET ${list}`)).items.length >= count;
  await eventually("alerts", has("alerts", 2));
  await eventually("a risk", has("risks", 1));
  await eventually("an outcome", has("sla-outcomes", 1));
});
afterEach(() => site.settle());
after(() => site.stop());

const formsOf = (page) =>
  page.$$eval("main form[data-url^='/api/']", (all) =>
    all.map(({ dataset }) => `${dataset.method} ${dataset.url}`),
  );

test("a login leads back to the page that was asked for, and a logout ends it", async () => {
  const page = await site.stranger();
  await page.goto(`/runs/${run}`);
  await logIn(page, "viewer", "not the password");
  await sees(page.getByRole("alert"), /password/);
  await site.expectError(/401/);
  await logIn(page, "viewer", PASSWORD);
  await page.getByRole("heading", { name: `Run ${run}` }).waitFor();
  const cookies = await page.context().cookies();
  await press(page, "Log out");
  await page.waitForURL("/login");
  await page.context().addCookies(cookies);
  await page.goto("/alerts");
  assert.equal(page.url(), `${site.url}/login?next=%2Falerts`);
});

test("on every page, hostile text stays text and nothing is wider than a phone", async () => {
  const page = await site.visitor("admin", { viewport: { width: 375, height: 700 } });
  const seen = await crawl(page, site.url, async (address, response) => {
    const policy = response.headers()["content-security-policy"];
    assert.ok(policy.startsWith("default-src 'none'") && !policy.includes("unsafe"), policy);
    assert.equal(await page.locator(".planted").count(), 0, address);
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 375, address);
  });
  assert.deepEqual(seen, KINDS);
  await page.goto(`/runs/${run}/tasks/${encodeURIComponent(NAME)}`);
  assert.equal(await page.locator("h1").textContent(), NAME);
  await sees(section(page, "log"), TEXT);
  await press(page, "Clear");
  await sees(page.getByRole("dialog").getByRole("table"), `${NAME}/report`);
  await page.goto("/edit?file=hostile.txt");
  assert.equal(await page.getByRole("textbox", { name: "hostile.txt" }).inputValue(), TEXT);

  const hasRun = await page.evaluate(() => {
    document.body.appendChild(document.createElement("script")).textContent = "window.ran = true";
    return "ran" in window;
  });
  assert.equal(hasRun, false);
  await site.expectError(/Content Security Policy/);
});

test("a viewer is offered no change, and is refused each of an admin's forms", async () => {
  const [admins, viewers] = [new Set(), new Set()];
  for (const [user, forms] of [["admin", admins], ["viewer", viewers]]) {
    const page = await site.visitor(user);
    const gather = async () => (await formsOf(page)).forEach((form) => forms.add(form));
    await crawl(page, site.url, gather);
  }
  assert.deepEqual([...viewers], ["POST /api/v1/tokens", "PUT /api/v1/users/viewer/password"]);
  const refused = [...admins].filter((form) => !viewers.has(form));
  const verbs = "acknowledge backfills boost clear drain kill mark pause publish rollback runs";
  for (const verb of verbs.split(" ")) assert.ok(refused.some((it) => it.endsWith(verb)), verb);

  const page = await site.visitor("viewer");
  const token = await page.locator("meta[name=csrf-token]").getAttribute("content");
  for (const form of [...refused, "POST /previews/clear", "POST /previews/draft", "GET /edit"]) {
    const [method, url] = form.split(" ");
    const data = url.endsWith("password") ? { password: PASSWORD } : {};
    const headers = { "X-CSRF-Token": token };
    assert.equal((await page.request.fetch(url, { method, headers, data })).status(), 403, form);
  }
});

test("a form on another site changes nothing, although the cookie goes with it", async (t) => {
  const pause = `${site.url}/api/v1/workflows/${encodeURIComponent(NAME)}/pause`;
  const other = http.createServer((_, response) => {
    response.setHeader("Content-Type", "text/html");
    response.end(`<form method="post" action="${pause}"><button>Win</button></form>`);
  });
  await once(other.listen(0, "127.0.0.1"), "listening");
  t.after(() => other.close().closeAllConnections?.());
  const page = await site.visitor("admin");
  await page.goto(`http://127.0.0.1:${other.address().port}`);
  await press(page, "Win");
  await sees(page, "needs its `csrf_token`");
  await site.expectError(/403/);
  assert.deepEqual((await site.api("GET status")).paused, []);
  assert.equal((await page.request.post("/previews/clear", { data: { run } })).status(), 403);
});

test("an alert is acknowledged and silenced", async () => {
  const page = await site.visitor("admin");
  await follow(page, "Alerts");
  const row = page.getByRole("row").filter({ hasText: "TaskFailed" });
  await press(row, "Acknowledge");
  await page.getByRole("dialog").getByLabel("Comment").fill("On it");
  await press(page.getByRole("dialog"), "Acknowledge");
  await sees(row, "Acknowledged by admin: On it");
  await press(row, "Silence");
  await press(page.getByRole("dialog"), "Silence");
  await follow(row, "Silenced");
  await sees(section(page, "silences"), "root_cause");
});

test("a user and a token are made, and the audit log tells of it", async () => {
  const page = await site.visitor("admin");
  await page.goto("/access/users");
  await press(page, "New user");
  await page.getByRole("dialog").getByLabel("Name").fill("night-shift");
  await page.getByRole("dialog").getByLabel("New password").fill(PASSWORD);
  await press(page, "Add the user");
  await sees(section(page, "users"), "night-shift");
  await follow(page, "Tokens");
  await press(page, "New token");
  await page.getByLabel("What it is for").fill("prometheus");
  await press(page, "Make the token");
  const headers = { Authorization: `Bearer ${await page.locator(".secret code").textContent()}` };
  const repeat = page.waitForResponse((response) => response.url().endsWith("/api/v1/tokens"));
  await press(page, "Make the token");
  assert.equal(`Bearer ${(await (await repeat).json()).secret}`, headers.Authorization);
  const identity = await (await fetch(`${site.url}/api/v1/me`, { headers })).json();
  assert.deepEqual(identity.roles, ["viewer"]);
  await page.goto("/access/audit?actor=admin");
  await sees(section(page, "audit"), "night-shift, with viewer");
});

test("the address that the demo prints logs in with one press", async (t) => {
  const words = ["demo", "--listen", "127.0.0.1:0"];
  const demo = spawn(process.env.LANDFALL, words, { stdio: ["ignore", "ignore", "pipe"] });
  t.after(() => demo.kill("SIGINT") && once(demo, "exit"));
  let said = "";
  demo.stderr.on("data", (text) => (said += text));
  const [address] = await eventually("an address", () => said.match(/http\S+#\S+(?=\n)/));
  const page = await site.stranger();
  await page.goto(address);
  await press(page, "Log in");
  await follow(page, "finance/revenue_report");
  await sees(section(page, "record"), "of its last 60 runs");
  await follow(page, "Tables");
  await follow(section(page, "tables"), "dwd.orders");
  await sees(section(page, "impact"), "mart.revenue");
  await follow(section(page, "graph"), /^daily_sales/);
  await follow(section(page, "writers"), "warehouse/daily_sales");
  await sees(section(page, "tables"), "dwd.orders");
  await page.close();
});
