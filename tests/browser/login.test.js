// Logins through a real OpenID Connect provider and a real directory, and sessions that end.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import net from "node:net";
import os from "node:os";
import path from "node:path";
import { pipeline } from "node:stream";
import { text } from "node:stream/consumers";
import { after, afterEach, before, test } from "node:test";

import { seriousFaults } from "./accessibility.js";
import { PASSWORD, Site, eventually, follow, logIn, press, section, sees } from "./site.js";

const variable = (name) => process.env[`LANDFALL_TEST_${name}`];
const NAME = `browser${process.pid}`;
const BASE = `ou=${NAME},dc=example`;
const SALES = "owner: trade\ntasks:\n  total: {shell: echo summed}\n";
const ENTRIES = `dn: ${BASE}
objectClass: organizationalUnit

dn: uid=bo,${BASE}
objectClass: inetOrgPerson
cn: Bo
sn: Bo
userPassword: bo-in-ldap

dn: cn=staff,${BASE}
objectClass: groupOfNames
member: uid=bo,${BASE}
`;

const site = new Site();
const folder = fs.mkdtempSync(path.join(os.tmpdir(), "landfall-sso-"));

/** Forwards to the service, whose public address must be known before it starts. */
let servicePort;
const relay = net.createServer((client) => {
  pipeline(client, net.connect(servicePort, "127.0.0.1"), client, () => {});
});

async function setIssuer(changes) {
  const options = { method: "POST", body: JSON.stringify(changes) };
  return (await fetch(`${variable("OIDC_CONTROL")}/${NAME}`, options)).json();
}

function changeDirectory(input) {
  const login = ["-D", "cn=admin,dc=example", "-w", variable("LDAP_PASSWORD")];
  const env = { ...process.env, LDAPTLS_CACERT: variable("LDAP_CA_FILE") };
  execFileSync("ldapmodify", ["-a", "-x", "-H", variable("LDAPS_URL"), ...login], { input, env });
}

before(async () => {
  await once(relay.listen(0, "127.0.0.1"), "listening");
  const [url, secret] = [`http://127.0.0.1:${relay.address().port}`, "a-client-secret"];
  const redirects = [`${url}/tools/login`];
  const client = { client_id: "landfall", client_secret: secret, redirect_uris: redirects };
  const issuer = await setIssuer({ client, groups: { al: ["trade"], cy: [] } });
  changeDirectory(ENTRIES);
  const oidc = {
    label: "Example ID",
    issuer: issuer.url,
    ca_file: variable("OIDC_CA_FILE"),
    client_id: "landfall",
    client_secret: { file: "secret" },
    groups: { trade: ["operator:trade"], ads: ["operator:adds"] },
  };
  const ldap = {
    url: variable("LDAPS_URL"),
    ca_file: variable("LDAP_CA_FILE"),
    bind_dn: "cn=admin,dc=example",
    bind_password: { env: "LANDFALL_TEST_LDAP_PASSWORD" },
    user_base: BASE,
    group_base: BASE,
    groups: { staff: ["viewer"] },
  };
  const file = path.join(folder, "sso.yaml");
  fs.writeFileSync(file, JSON.stringify({ check_every: "1s", oidc, ldap }));
  fs.writeFileSync(path.join(folder, "secret"), secret);
  const options = ["--public-url", `${url}/tools`, "--sso", file];
  await site.start({ "workflows/sales.yaml": SALES }, options);
  [servicePort, site.url] = [new URL(site.url).port, url];
});
afterEach(() => site.settle());
after(async () => {
  await site.stop();
  relay.close();
  fs.rmSync(folder, { recursive: true });
});

const stranger = (options) => site.stranger({ ignoreHTTPSErrors: true, ...options });
const row = (page, name) => page.getByRole("row").filter({ hasText: name });

async function atProvider(page, account) {
  await page.getByLabel("Account").fill(account);
  await press(page, "Continue");
}

test("logins through the provider and the directory lead to the wanted page", async () => {
  const al = await stranger();
  await al.goto("/tools/workflows/sales");
  await press(al, "Log in with Example ID");
  await atProvider(al, "");
  await sees(al, "The provider refused the login.");
  await press(al, "Log in with Example ID");
  await atProvider(al, "al");
  await al.waitForURL("/tools/workflows/sales");
  await follow(al, "Access");
  await sees(al, "You are al: operator:trade.");
  assert.equal(await al.getByRole("button", { name: "Change my password" }).count(), 0);

  const bo = await stranger();
  await bo.goto("/tools/access/tokens");
  await logIn(bo, "bo", "bo-in-ldap");
  await sees(bo, "You are bo: viewer.");

  const admin = await site.visitor("admin");
  await admin.goto("/tools/access/users");
  const origins = await section(admin, "users").locator("tbody td:nth-child(2)").allInnerTexts();
  assert.deepEqual(origins, ["Local", "OIDC", "LDAP", "Local"]);
  assert.deepEqual(await row(admin, "@ldap").getByRole("button").allInnerTexts(), ["Remove"]);

  changeDirectory(`dn: uid=bo,${BASE}\nchangetype: delete\n`);
  await bo.waitForURL(/\/login/);
  await sees(bo, "Your session has ended");
  assert.deepEqual(await seriousFaults(bo), []);
});

test("someone with no role is told so, in their language", async () => {
  const page = await stranger({ locale: "zh-CN" });
  await page.goto("/tools/");
  await press(page, "使用 Example ID 登录");
  await atProvider(page, "cy");
  await sees(page, "所在的用户组在 Landfall 中都没有角色");
  assert.equal(page.url(), `${site.url}/tools/login`);
  await site.expectError(/403/);
});

test("the command line takes the code that the page shows", async (context) => {
  const login = spawn(process.env.LANDFALL, ["login", "--url", `${site.url}/tools`]);
  context.after(() => login.kill());
  let said = "";
  login.stderr.on("data", (more) => (said += more));
  const [url] = await eventually("an address", () => said.match(/https:\S+(?=\n)/));
  const page = await stranger();
  await page.goto(url);
  await atProvider(page, "al");
  login.stdin.end(`${await section(page, "code").locator(".text + .text code").innerText()}\n`);
  const headers = { Authorization: `Bearer ${(await text(login.stdout)).trim()}` };
  assert.equal((await (await fetch(`${site.url}/api/v1/me`, { headers })).json()).name, "al");
  assert.deepEqual(await seriousFaults(page), []);
});

test("an ended session offers a login, and the editor keeps its draft", async () => {
  const page = await site.visitor("admin");
  await page.goto("/tools/workflows/sales");
  await follow(page, "Edit");
  await sees(section(page, "editor"), "Valid");
  // A browser drops the cookie when the session's time is up.
  await page.context().clearCookies();
  const draft = `${SALES}  more: {shell: echo more}\n`;
  await page.getByRole("textbox", { name: "workflows/sales.yaml", exact: true }).fill(draft);
  const dialog = page.getByRole("dialog", { name: "Your session has ended" });
  await dialog.waitFor();
  assert.deepEqual(await seriousFaults(page), []);
  const opened = page.context().waitForEvent("page");
  await follow(dialog, "Log in");
  const tab = await opened;
  await logIn(tab, "admin", PASSWORD);
  await tab.getByRole("button", { name: "Log out" }).waitFor();
  await press(dialog, "Continue");
  await sees(section(page, "changes"), "+  more:");
  await press(page, "Publish");
  await page.waitForURL(/releases/);
  assert.equal(site.read("workflows/sales.yaml"), draft);
  await site.expectError(/401/);
});

test("an ended session keeps what is typed in a dialog, and never asks for a token", async () => {
  const page = await site.visitor("viewer");
  await page.goto("/tools/access/tokens");
  await press(page, "New token");
  await page.getByLabel("What it is for").fill("kept");
  await page.context().clearCookies();
  await sees(page.locator("#stale"), "Your session has ended");
  await press(page, "Make the token");
  await press(page.getByRole("dialog", { name: "Your session has ended" }), "Close");
  await sees(page.getByRole("dialog"), "The session has ended; log in again");
  assert.equal(await page.getByLabel("What it is for").inputValue(), "kept");
  await site.expectError(/401/);
});

test("a role for an owner that does not exist is marked", async () => {
  const page = await site.visitor("admin");
  await page.goto("/tools/access/users");
  await sees(section(page, "groups"), "No such owner: adds");
  await press(page, "New user");
  const dialog = page.getByRole("dialog");
  await dialog.getByLabel("Name").fill("dee");
  await dialog.getByLabel("New password").fill(PASSWORD);
  await dialog.getByLabel("Roles").fill("operator:trade\npublisher:trde");
  await press(page, "Add the user");
  await sees(row(page, "dee"), "No such owner: trde");
  assert.equal(await page.getByText("No such owner").count(), 2);
  await site.api("POST tokens", { name: "deploy", roles: ["publisher:Trade"] });
  await page.goto("/tools/access/tokens");
  await sees(row(page, "deploy"), "No such owner: Trade");
});
