// Somebody is woken, finds the cause, and mends it.

import assert from "node:assert/strict";
import { after, afterEach, before, test } from "node:test";

import { Site, eventually, follow, press, section, sees } from "./site.js";

const site = new Site();
before(() =>
  site.start({
    "workflows/ingest.yaml": `
owner: platform
tasks:
  payments:
    shell: 'test -e $HERE/open-payments || { echo "No space left on device" >&2; exit 1; }'
    retries: 1
    retry_delay: 3h
`,
    "workflows/finance.yaml": `
owner: finance
tasks:
  reconcile: {shell: echo reconciled, needs: [ingest/payments], pool: warehouse}
  report: {shell: echo reported, needs: [reconcile], sla: {within: 1h, importance: 5}}
`,
    "workflows/stream.yaml": `
schedule: "0 0 1 1 *"
start: 2020-01-01
catch_up: none
tasks:
  talk:
    shell: echo first; until test -e $HERE/open-talk; do sleep 0.1; done; echo 第二; sleep 600
  listen: {shell: "true", needs: [talk]}
`,
  }),
);
afterEach(() => site.settle());
after(() => site.stop());

test("an SLA at risk leads to its cause, and clearing that lands it", async () => {
  const page = await site.visitor("admin");
  await sees(section(page, "verdict"), "No SLA is due");
  await site.trigger("ingest");
  const finance = await site.trigger("finance");

  await sees(section(page, "verdict"), "1 SLA likely to be late");
  await page.getByLabel("Owner").selectOption("platform");
  await sees(section(page, "verdict"), "No SLA of platform is due");
  await page.getByLabel("Owner").selectOption("finance");
  await sees(section(page, "trouble"), /Due .*\d\d:\d\d CST/);
  await follow(section(page, "trouble"), "finance/report");

  await sees(section(page, "summary"), "is being retried");
  await sees(section(page, "remedies"), "ingest/payments");
  const critical = await page.locator(".lane.critical a").allTextContents();
  assert.deepEqual(critical, ["ingest/payments", "finance/reconcile", "finance/report"]);
  await page.getByLabel("Suppose that").selectOption("skipped");
  await press(page, "Simulate");
  await sees(section(page, "comparison"), "Fewer SLAs would be missed");

  await follow(section(page, "summary"), "ingest/payments");
  await sees(section(page, "log"), "No space left on device");
  await sees(section(page, "diagnosis"), /disk/i);
  site.write("open-payments", "");
  await press(page, "Clear");
  await sees(page.getByRole("dialog"), "It reaches");
  await press(page, "Clear and run again");
  await site.awaitSuccess(finance);
  await follow(page, "Tonight");
  await sees(section(page, "landed"), "Met");
});

test("clearing downstream shows what it reaches, and then reruns just that", async () => {
  const page = await site.visitor("admin");
  const attempts = async () => {
    const { items } = await site.api("GET instances?workflow=finance");
    return items.filter((it) => it.state === "success").map((it) => it.attempts).join();
  };
  await page.goto("/workflows/ingest");
  await follow(section(page, "grid"), "Success");
  await press(page, "Clear");
  const dialog = page.getByRole("dialog");
  await dialog.getByLabel("Also clear everything downstream").uncheck();
  await sees(dialog, "It reaches 1 instance in 1 workflow.");
  await dialog.getByLabel("Also clear everything downstream").check();
  await sees(dialog, "It reaches 3 instances in 2 workflows.");
  await sees(dialog, "finance/report");
  assert.equal(await attempts(), "1,1");

  // A run that comes to need it meanwhile is shown before it is repeated.
  await site.awaitSuccess(await site.trigger("finance"));
  await press(page, "Clear and run again");
  await sees(dialog, "It reaches 5 instances in 2 workflows.");
  await site.expectError(/409/);
  assert.equal(await attempts(), "1,1,1,1");
  await press(page, "Clear and run again");
  await eventually("a rerun", async () => (await attempts()) === "2,2,2,2");
});

test("a run is triggered, its log is followed, and it is killed and marked", async () => {
  const page = await site.visitor("admin");
  await page.goto("/workflows/stream");
  await press(page, "Trigger");
  await press(page, "Start the run");
  await sees(section(page, "instances"), "Waits for stream/talk");
  await follow(section(page, "instances"), "talk");
  await sees(section(page, "log"), "first");
  site.write("open-talk", "");
  await sees(section(page, "log"), /^first\s+第二\s*$/);

  await press(page, "Kill");
  await press(page.getByRole("dialog"), "Kill");
  await sees(page.locator(".title"), "Cancelled");
  await press(page, "Mark");
  await press(page.getByRole("dialog"), "Mark");
  await follow(page.locator(".trail"), /Run \d+/);
  await sees(page.locator(".title"), "Success");
});

test("a backfill is previewed, started and cancelled", async () => {
  const page = await site.visitor("admin");
  await page.goto("/workflows/stream");
  await press(page, "Backfill");
  await page.getByLabel("First date").fill("2021-01-01");
  await page.getByLabel("Last date").fill("2023-01-01");
  await sees(page.getByRole("dialog"), "2 new runs");
  await press(page, "Start the backfill");
  await press(section(page, "backfills"), "Cancel");
  await press(page, "Cancel the backfill");
  await sees(section(page, "backfills"), "Stopped");
});

test("a page says so when it can no longer update", async () => {
  const page = await site.visitor("viewer");
  await page.context().setOffline(true);
  await sees(page.getByRole("alert"), "Not updated for");
  await page.context().setOffline(false);
  await page.locator("#stale").waitFor({ state: "hidden" });
  await site.expectError(/ERR_INTERNET_DISCONNECTED/);
});
