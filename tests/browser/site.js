// A project under `landfall serve`, and headless Chromium to look at it.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";

import { chromium } from "playwright-core";

export const PASSWORD = "a password for tests";
const ADMIN_TOKEN = "an-admin-token-for-tests";
const TIMEOUT = 60_000;

const SETTINGS = `
timezone: Asia/Shanghai
pools: {warehouse: 2}
connections:
  mart: {url: "sqlite:mart.db"}
test_connections:
  mart: {url: "sqlite:scratch.db"}
`;

export async function eventually(what, look) {
  for (const deadline = Date.now() + TIMEOUT; Date.now() < deadline; ) {
    const found = await look();
    if (found) return found;
    await new Promise((resolve) => setTimeout(resolve, 50));
  }
  assert.fail(`there was never ${what}`);
}

export function launchBrowser() {
  const places = process.env.PATH.split(path.delimiter).map((it) => path.join(it, "chromium"));
  const executablePath = places.find((place) => fs.existsSync(place));
  assert.ok(executablePath, "chromium is not on PATH");
  const off = ["gpu", "quic", "background-networking", "component-update", "sync"];
  const args = ["--no-first-run", ...off.map((it) => `--disable-${it}`)];
  return chromium.launch({ executablePath, args });
}

export class Site {
  /** What browsers have complained of. A test that causes a complaint takes it out. */
  errors = [];
  folder = fs.mkdtempSync(path.join(os.tmpdir(), "landfall-browser-"));

  /** `$HERE` in a file stands for the project's folder. The users are named after their roles. */
  async start(files, options = []) {
    const fixed = { "landfall.yaml": SETTINGS, ".landfallignore": "open*", "scratch.db": "" };
    for (const [name, text] of Object.entries({ ...fixed, ...files })) this.write(name, text);
    const env = { ...process.env, LANDFALL_ADMIN_TOKEN: ADMIN_TOKEN };
    const words = ["serve", this.folder, "--listen", "127.0.0.1:0", "--drain", "1s", ...options];
    this.service = spawn(process.env.LANDFALL, words, { env, stdio: ["ignore", "ignore", "pipe"] });
    this.log = "";
    this.service.stderr.on("data", (text) => (this.log += text));
    await eventually("advice on a first login", () => this.log.includes("landfall users add"));
    [, this.url] = this.log.match(/listening on (\S+)/);
    for (const name of ["admin", "viewer"]) {
      await this.api("POST users", { name, password: PASSWORD, roles: [name] });
    }
    this.browser = await launchBrowser();
  }

  async stop() {
    await this.browser?.close();
    if (this.service?.kill("SIGTERM")) await once(this.service, "exit");
    fs.rmSync(this.folder, { recursive: true });
  }

  write(name, text) {
    const file = path.join(this.folder, name);
    fs.mkdirSync(path.dirname(file), { recursive: true });
    fs.writeFileSync(file, text.replaceAll("$HERE", this.folder));
  }

  read(name) {
    return fs.readFileSync(path.join(this.folder, name), "utf8");
  }

  /** As an admin, from a line such as `GET runs/1`. */
  async api(line, body) {
    const [method, route] = line.split(" ");
    const headers = { Authorization: `Bearer ${ADMIN_TOKEN}` };
    const options = { method, headers, body: body && JSON.stringify(body) };
    const response = await fetch(`${this.url}/api/v1/${route}`, options);
    const reply = await response.json();
    assert.ok(response.ok, `${line}: ${JSON.stringify(reply)}`);
    return reply;
  }

  async trigger(workflow) {
    return (await this.api(`POST workflows/${encodeURIComponent(workflow)}/runs`, {})).id;
  }

  async awaitSuccess(run) {
    const state = async () => (await this.api(`GET runs/${run}`)).state;
    await eventually(`a success of run ${run}`, async () => (await state()) === "success");
  }

  /** A page in a browser of its own, in which nobody has logged in. */
  async stranger(options = {}) {
    const context = await this.browser.newContext({ baseURL: this.url, ...options });
    context.setDefaultTimeout(TIMEOUT);
    context.on("console", (it) => it.type() === "error" && this.errors.push(it.text()));
    context.on("weberror", (it) => this.errors.push(it.error().message));
    context.on("request", (it) => {
      if (new URL(it.url()).hostname !== "127.0.0.1") this.errors.push(`fetched ${it.url()}`);
    });
    return context.newPage();
  }

  async visitor(user, options) {
    const page = await this.stranger(options);
    await page.goto("/");
    await logIn(page, user, PASSWORD);
    await page.getByRole("button", { name: "Log out" }).waitFor();
    return page;
  }

  /** As `visitor`, but it logs in only once for all tests, which saves each a second or two. */
  async returning(user, options) {
    this.sessions ??= {};
    this.sessions[user] ??= await (await this.visitor(user)).context().storageState();
    return this.stranger({ storageState: this.sessions[user], ...options });
  }

  /** Closes every page, and fails if any has complained. */
  async settle() {
    await Promise.all(this.browser.contexts().map((context) => context.close()));
    assert.deepEqual(this.errors.splice(0), []);
  }

  async expectError(pattern) {
    await eventually(`an error like ${pattern}`, () => this.errors.some((it) => pattern.test(it)));
    this.errors = this.errors.filter((error) => !pattern.test(error));
  }
}

export async function logIn(page, user, password) {
  await page.getByLabel("User").fill(user);
  await page.getByLabel("Password").fill(password);
  await press(page, "Log in");
}

export const press = (within, name) => within.getByRole("button", { name, exact: true }).click();
export const follow = (within, name) => within.getByRole("link", { name }).first().click();
export const section = (page, id) => page.locator(`#${id}-section`);
export const sees = (within, text) => within.getByText(text).first().waitFor();
