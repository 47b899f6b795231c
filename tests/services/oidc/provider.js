// Serves oidc-provider over HTTPS, with one issuer for each test.
//
// On the control port, `POST /NAME` makes or changes an issuer, and returns its state. The body
// may have `client` (its metadata), `groups` (of each account; null removes one) and `fault`.

import crypto from "node:crypto";
import fs from "node:fs";
import http from "node:http";
import https from "node:https";
import { json, text } from "node:stream/consumers";

import Provider from "oidc-provider";

const [port, controlPort] = process.argv.slice(2).map(Number);
const newKey = () => crypto.generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey;
const [key, otherKey] = [newKey(), newKey()];
const issuers = new Map();

const LOGIN_PAGE = `<!doctype html><html lang="en"><title>Provider</title>
<link rel="icon" href="data:,">
<form method="post"><label>Account <input name="account"></label><button>Continue</button></form>`;

/** Each changes an ID token, which is then signed again. The fault `down` fails every request. */
const FAULTS = {
  none: () => {},
  issuer: (token) => (token.claims.iss += "/other"),
  audience: (token) => (token.claims.aud = "another-client"),
  nonce: (token) => (token.claims.nonce = "another-nonce"),
  expired: (token) => (token.claims.exp = token.claims.iat - 60),
  signature: (token) => (token.key = otherKey),
  unsigned: (token) => Object.assign(token, { header: { alg: "none" }, key: null }),
};

function withFault(jwt, fault) {
  const [header, claims] = jwt.split(".", 2).map((it) => JSON.parse(Buffer.from(it, "base64url")));
  const token = { header, claims, key };
  FAULTS[fault](token);
  const encode = (part) => Buffer.from(JSON.stringify(part)).toString("base64url");
  const signed = `${encode(token.header)}.${encode(token.claims)}`;
  const signature = token.key && crypto.sign("sha256", Buffer.from(signed), token.key);
  return `${signed}.${signature?.toString("base64url") ?? ""}`;
}

function newIssuer(name, client) {
  const state = { url: `https://127.0.0.1:${port}/${name}`, groups: {}, refresh_tokens: [] };
  const provider = new Provider(state.url, {
    clients: [{ grant_types: ["authorization_code", "refresh_token"], ...client }],
    jwks: { keys: [key.export({ format: "jwk" })] },
    cookies: { keys: [crypto.randomUUID()] },
    claims: { profile: ["preferred_username"], groups: ["groups"] },
    features: { devInteractions: { enabled: false } },
    interactions: { url: (_, { uid }) => `/${name}/interaction/${uid}` },
    pkce: { required: () => true },
    // A refresh token that is used twice then revokes its whole grant.
    rotateRefreshToken: true,
    // The accounts `al` and `al#2` are two people who chose the same name.
    findAccount(_, sub) {
      const claims = { sub, preferred_username: sub.split("#")[0], groups: state.groups[sub] };
      return claims.groups ? { accountId: sub, claims: () => claims } : undefined;
    },
  });
  provider.use(async (context, next) => {
    await next();
    const { body } = context;
    if (body?.refresh_token) state.refresh_tokens.push(body.refresh_token);
    if (body?.id_token && state.fault in FAULTS) {
      body.id_token = withFault(body.id_token, state.fault);
    }
  });
  return { state, provider, answer: provider.callback() };
}

async function logIn(provider, request, response) {
  const { params } = await provider.interactionDetails(request, response);
  if (request.method === "GET") {
    return response.setHeader("Content-Type", "text/html").end(LOGIN_PAGE);
  }
  const accountId = new URLSearchParams(await text(request)).get("account");
  const finish = (result) => provider.interactionFinished(request, response, result);
  if (!accountId) return finish({ error: "access_denied" });
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  return finish({ login: { accountId }, consent: { grantId: await grant.save() } });
}

const tls = { key: fs.readFileSync("key.pem"), cert: fs.readFileSync("certificate.pem") };
https
  .createServer(tls, (request, response) => {
    const [, name, first] = request.url.split("/");
    const issuer = issuers.get(name);
    if (!issuer || issuer.state.fault === "down") return response.writeHead(503).end();
    [request.originalUrl, request.url] = [request.url, request.url.slice(name.length + 1)];
    if (first !== "interaction") return issuer.answer(request, response);
    const fail = (error) => response.writeHead(500).end(String(error));
    return logIn(issuer.provider, request, response).catch(fail);
  })
  .listen(port, "127.0.0.1");

http
  .createServer(async (request, response) => {
    if (request.method !== "POST") return response.end();
    const [name, { client, groups, ...rest }] = [request.url.slice(1), await json(request)];
    if (client) issuers.set(name, newIssuer(name, client));
    const { state } = issuers.get(name);
    Object.assign(state, rest, { groups: { ...state.groups, ...groups } });
    return response.end(JSON.stringify(state));
  })
  .listen(controlPort, "127.0.0.1");
