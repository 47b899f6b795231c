// A service on PostgreSQL whose only worker is another process, behind a TLS proxy with a prefix.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import { after, afterEach, before, test } from "node:test";

import { KINDS, crawl } from "./crawl.js";
import { Proxy } from "./proxy.js";
import { PASSWORD, Site, eventually, follow, logIn, press, section, sees } from "./site.js";

const SERVER = process.env.LANDFALL_TEST_POSTGRES_URL;
const NAME = `browser_${process.pid}`;
const DATABASE = ["--database", SERVER.replace(/\w+$/, NAME)];
const STREAM = `
owner: platform
schedule: "0 1 * * *"
tasks:
  talk:
    shell: |
      echo $$ > $HERE/open-pid; echo first
      until test -e $HERE/open-talk; do sleep 0.1; done
      printf '10%%\\r\\033[32m第二\\033[0m\\n'; exec sleep 600
  broken: {shell: exit 1, writes: [ods.events]}
  report: {shell: "true", needs: [broken], sla: {within: 12h}}
  quick: {shell: "true", sla: {within: 12h}}
`;

const [site, proxy] = [new Site(), new Proxy()];
let worker;
before(async () => {
  const psql = `${process.env.LANDFALL_TEST_POSTGRES_PROGRAMS}/psql`;
  execFileSync(psql, [SERVER, "-c", `CREATE DATABASE ${NAME}`]);
  await proxy.reserve();
  const options = [...DATABASE, "--slots", "0", "--public-url", proxy.url];
  await site.start({ "workflows/stream.yaml": STREAM }, options);
  await proxy.start(site.url);
  const words = ["worker", ...DATABASE, "--slots", "4", "--name", "far", "--drain", "1s"];
  worker = spawn(process.env.LANDFALL, words, { cwd: proxy.folder, stdio: "ignore" });
});
afterEach(() => site.settle());
after(async () => {
  if (worker?.kill("SIGTERM")) await once(worker, "exit");
  await site.stop();
  await proxy.stop();
});

async function open(path) {
  const page = await site.stranger({ ignoreHTTPSErrors: true });
  await page.goto(proxy.url + path);
  await logIn(page, "admin", PASSWORD);
  await page.waitForURL(proxy.url + path);
  return page;
}

test("a remote task's log is followed, and a kill ends its process", async () => {
  const page = await open("/workflows/stream");
  await press(page, "Trigger");
  await press(page, "Start the run");
  await follow(section(page, "instances"), /^talk$/);
  await sees(section(page, "log"), "first");
  await sees(section(page, "attempts"), "far");
  site.write("open-talk", "");
  await sees(section(page, "log"), /^first\s+10%\s+第二\s*$/);

  const folder = `/proc/${site.read("open-pid").trim()}`;
  assert.ok(fs.existsSync(folder));
  await press(page, "Kill");
  await press(page.getByRole("dialog"), "Kill");
  await sees(page.locator(".title"), "Cancelled");
  await eventually("an end of the process", () => !fs.existsSync(folder));
});

test("an edit is tested on the remote worker, and published", async () => {
  const page = await open("/edit?workflow=stream");
  const text = site.read("workflows/stream.yaml") + "  added: {shell: echo $((6 * 7))}\n";
  await page.getByRole("textbox", { name: "workflows/stream.yaml" }).fill(text);
  await sees(section(page, "changes"), "+  added:");
  await section(page, "test").getByRole("combobox").selectOption("stream/added");
  await press(page, "Run the test");
  await sees(section(page, "log"), /^42\s*$/);
  await press(page, "Publish");
  await page.waitForURL(`${proxy.url}/releases/2`);
  await sees(section(page, "changes"), "+  added:");
  assert.equal(site.read("workflows/stream.yaml"), text);
});

test("every link, cookie and redirect stays under the prefix", async () => {
  await eventually("an alert", async () => (await site.api("GET alerts")).items.length > 0);
  const page = await open("/");
  assert.deepEqual(await crawl(page, proxy.url, () => {}, 1), KINDS);
  await page.goto(`${proxy.url}/edit`);
  await page.getByLabel("Its name").fill("other");
  await press(page, "Start editing");
  await page.waitForURL(`${proxy.url}/edit?name=other`);
  await page.goto(`${proxy.url}/workflows`);
  await press(page, "中文");
  await page.getByRole("button", { name: "退出" }).waitFor();
  const cookies = await page.context().cookies();
  assert.ok(cookies.every((it) => it.path.startsWith(new URL(proxy.url).pathname)));
  assert.ok(cookies.find((it) => it.httpOnly).secure);
  await press(page, "退出");
  await page.waitForURL(`${proxy.url}/login`);
});
