// nginx as a TLS proxy, which serves a service under a path prefix and has nothing else.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import net from "node:net";
import os from "node:os";
import path from "node:path";

import { eventually } from "./site.js";

const PREFIX = "/tools/landfall";
const NEW_CERTIFICATE = `req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2
  -subj /CN=proxy -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out chain.pem`;

export class Proxy {
  folder = fs.mkdtempSync(path.join(os.tmpdir(), "landfall-proxy-"));

  /** The service must know its public address before it starts. */
  async reserve() {
    this.holder = net.createServer();
    await once(this.holder.listen(0, "127.0.0.1"), "listening");
    this.port = this.holder.address().port;
    this.url = `https://127.0.0.1:${this.port}${PREFIX}`;
  }

  async start(upstream) {
    execFileSync("openssl", NEW_CERTIFICATE.split(/\s+/), { cwd: this.folder, stdio: "pipe" });
    const kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
    const settings = `
      daemon off; master_process off; pid nginx.pid; events {}
      http {
        access_log off; ${kinds.map((kind) => `${kind}_temp_path ${kind};`).join(" ")}
        server {
          listen 127.0.0.1:${this.port} ssl;
          ssl_certificate chain.pem; ssl_certificate_key key.pem;
          location / { return 404; }
          location ${PREFIX}/ {
            proxy_pass ${upstream};
            proxy_set_header X-Forwarded-For $remote_addr;
          }
        }
      }`;
    fs.writeFileSync(path.join(this.folder, "nginx.conf"), settings);
    await once(this.holder.close(), "close");
    const words = ["-p", this.folder, "-c", "nginx.conf", "-e", "stderr"];
    this.nginx = spawn("nginx", words, { stdio: ["ignore", "ignore", "inherit"] });
    await eventually("a proxy", () => fs.existsSync(path.join(this.folder, "nginx.pid")));
  }

  async stop() {
    this.holder?.close();
    if (this.nginx?.kill("SIGTERM")) await once(this.nginx, "exit");
    fs.rmSync(this.folder, { recursive: true });
  }
}
